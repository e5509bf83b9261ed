//! Requests about readiness.

use super::{duration, key};
use crate::{
    model::{
        error::{Error, Result},
        limits, names,
        readiness::Policy,
    },
    ops::WaitRequest,
    pb,
};

/// AwaitReady and WatchReadiness have the same fields.
pub fn wait(
    namespace: String,
    name: String,
    timeout: Option<prost_types::Duration>,
    rules: Option<pb::ReadinessPolicy>,
) -> Result<WaitRequest> {
    Ok(WaitRequest { key: key(namespace, name)?, timeout: duration("timeout", timeout)?, policy: policy(rules)? })
}

pub fn policy(policy: Option<pb::ReadinessPolicy>) -> Result<Policy> {
    let pb::ReadinessPolicy { min_ready_endpoints, skip_load_balancer, settle, mut port_names } =
        policy.unwrap_or_default();
    let min_ready = min_ready_endpoints.map(usize::try_from).transpose();
    let min_ready = min_ready.map_err(|_| Error::invalid("policy.min_ready_endpoints", "must not be negative"))?;
    for (i, name) in port_names.iter().enumerate() {
        names::field(&format!("policy.port_names[{i}]"), names::dns_label(name))?;
    }
    port_names.sort();
    port_names.dedup();
    if port_names.len() > limits::PORT_NAMES {
        return Err(limits::exceeded(format_args!("policy.port_names may hold at most {} names", limits::PORT_NAMES)));
    }
    let settle = duration("policy.settle", settle)?.unwrap_or_default();
    Ok(Policy { min_ready, skip_load_balancer, settle, port_names })
}
