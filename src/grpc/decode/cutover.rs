//! The `cutover` of an ensure.

use super::{duration, readiness, sets};
use crate::{
    model::error::{Error, Result, Violation},
    ops::writes::CutoverRequest,
    pb,
};

const ALL_SERVICES: &str = "Service";

pub fn cutover(cutover: pb::Cutover) -> Result<CutoverRequest> {
    within_cutover(cutover).map_err(|error| match error.violations.is_empty() {
        true => error,
        false => {
            let moved = |bad: Violation| Violation { field: format!("cutover.{}", bad.field), ..bad };
            Error::from_violations(error.reason, error.violations.into_iter().map(moved).collect())
        }
    })
}

fn within_cutover(pb::Cutover { timeout, policy, revert_within, mut skip }: pb::Cutover) -> Result<CutoverRequest> {
    let has_no_time_to_settle = policy.as_ref().and_then(|policy| policy.settle) == Some(Default::default());
    let mut policy = readiness::policy(policy)?;
    // Even by endpoints alone, a cutover is not done while the proxies still send connections to the old Pods.
    policy.waits_for_proxies = !has_no_time_to_settle;
    let skips_all = skip.extract_if(.., |entry| entry == ALL_SERVICES).count() > 0;
    let skips = sets::skips("skip", &skip, &mut policy)?;
    let services = skips.objects.iter().filter(|object| object.kind == ALL_SERVICES);
    Ok(CutoverRequest {
        timeout: duration("timeout", timeout)?,
        revert_within: duration("revert_within", revert_within)?,
        skipped: (!skips_all).then(|| services.map(|service| service.name.clone()).collect()),
        policy,
    })
}
