//! What a request is about, for the log and the span. It is read before the request is validated.

use crate::{model::phrases::words, pb};

/// Each is one short line, whatever the caller sent.
#[derive(Default)]
pub struct Subject {
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub app: Option<String>,
}

pub trait HasSubject: prost::Name {
    fn subject(&self) -> Subject;
}

fn tidy(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| words(text, 256))
}

impl Subject {
    fn new(namespace: &str, name: &str, app: &str) -> Self {
        Self { namespace: tidy(namespace), name: tidy(name), app: tidy(app) }
    }

    fn of_set(namespace: &str, set: Option<&pb::ServiceSet>) -> Self {
        let Some(set) = set else { return Self::new(namespace, "", "") };
        let names: Vec<_> = set.names.iter().take(10).filter_map(|name| tidy(name)).collect();
        Self::new(namespace, &names.join(","), &set.app)
    }
}

macro_rules! subjects {
    ($($($request:ident),+ => |$r:ident| $subject:expr;)*) => {$($(
        impl HasSubject for pb::$request {
            fn subject(&self) -> Subject {
                let $r = self;
                $subject
            }
        }
    )+)*};
}

subjects! {
    GetServiceRequest, AwaitReadyRequest, WatchReadinessRequest, CheckReadinessRequest,
    ExportServiceRequest, GetExportRequest, UnexportServiceRequest
        => |r| Subject::new(&r.namespace, &r.name, "");
    EnsureAppServicesRequest, FindAppServiceRequest, ListAppServicesRequest, DeleteAppServicesRequest,
    SyncMemberServicesRequest
        => |r| Subject::new(&r.namespace, "", &r.app);
    AwaitAllReadyRequest, WatchAllReadinessRequest, CheckAllReadinessRequest
        => |r| Subject::of_set(&r.namespace, r.services.as_ref());
    WatchServicesRequest => |r| Subject::new(&r.namespace, "", "");
    DeleteServiceRequest => |r| Subject::new(&r.namespace, &r.name, &r.app);
    SyncLoadBalancerRequest => |r| Subject::new(&r.namespace, &r.address, &r.app);
    EnsureServiceRequest => |r| match &r.source {
        Some(pb::ensure_service_request::Source::Service(service)) => Subject::new(&r.namespace, &service.name, &r.app),
        _ => Subject::new(&r.namespace, "", &r.app),
    };
}
