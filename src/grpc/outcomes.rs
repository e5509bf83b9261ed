//! Finds what a response says was done to Services, for the metrics.

use crate::pb;

/// A request that writes Services, unless it is a dry run, and whose response has their results.
pub trait Writes<Response> {
    fn is_dry_run(&self) -> bool;
    fn results(response: &Response) -> impl Iterator<Item = &pb::ServiceResult>;
}

macro_rules! writes {
    ($($request:ident => $response:ident, |$r:ident| $results:expr;)*) => {$(
        impl Writes<pb::$response> for pb::$request {
            fn is_dry_run(&self) -> bool {
                self.dry_run
            }

            fn results($r: &pb::$response) -> impl Iterator<Item = &pb::ServiceResult> {
                $results
            }
        }
    )*};
}

writes! {
    EnsureServiceRequest => EnsureServiceResponse, |r| r.result.iter();
    DeleteServiceRequest => DeleteServiceResponse, |r| r.result.iter();
    EnsureAppServicesRequest => EnsureAppServicesResponse, |r| r.results.iter();
    DeleteAppServicesRequest => DeleteAppServicesResponse, |r| r.results.iter();
    SyncMemberServicesRequest => SyncMemberServicesResponse, |r| r.headless.iter().chain(r.members.values()).chain(&r.pruned);
    SyncLoadBalancerRequest => SyncLoadBalancerResponse, |r| r.result.iter();
}
