//! Requests about readiness.

use super::{duration, group, key};
use crate::{
    model::{
        app::Group,
        error::{Error, Result},
        finding::Warning,
        limits,
        names::{self, Labels, Namespace},
        readiness::Policy,
    },
    ops::waits::{ServiceSet, Subject, WaitRequest},
    pb,
};

pub fn one(namespace: String, name: String) -> Result<Subject> {
    key(namespace, name).map(Subject::One)
}

pub fn set(namespace: String, services: Option<pb::ServiceSet>) -> Result<Subject> {
    let namespace = Namespace::new(namespace)?;
    let pb::ServiceSet { names, app, label_scheme, selector } = services.unwrap_or_default();
    let is_by_labels = !app.is_empty() || label_scheme != 0 || !selector.is_empty();
    let set = match (names.is_empty(), is_by_labels) {
        (true, false) => ServiceSet::Group(Group::Selector(Labels::new())),
        (true, true) => ServiceSet::Group(group("services.", app, label_scheme, selector)?),
        (false, true) => return Err(Error::invalid("services.names", "cannot be given together with app or selector")),
        (false, false) => {
            for (i, name) in names.iter().enumerate() {
                names::field(&format!("services.names[{i}]"), names::dns_label(name))?;
            }
            ServiceSet::Names(names.into_iter().collect())
        }
    };
    Ok(Subject::Set(namespace, set))
}

pub fn wait(
    subject: Subject,
    timeout: Option<prost_types::Duration>,
    rules: Option<pb::ReadinessPolicy>,
) -> Result<WaitRequest> {
    Ok(WaitRequest { subject, timeout: duration("timeout", timeout)?, policy: policy(rules)? })
}

pub fn policy(policy: Option<pb::ReadinessPolicy>) -> Result<Policy> {
    let pb::ReadinessPolicy {
        min_ready_endpoints,
        skip_load_balancer,
        settle,
        mut port_names,
        inspect,
        block_on,
        fail_fast,
        log_lines,
    } = policy.unwrap_or_default();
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
    let block_on = names::all_named("policy.block_on", &block_on)?;
    if block_on.contains(&Warning::InspectionIncomplete) {
        return Err(Error::invalid(
            "policy.block_on",
            "cannot name INSPECTION_INCOMPLETE; name the warnings that must be ruled out",
        ));
    }
    let fail_fast = duration("policy.fail_fast", fail_fast)?;
    let log_lines = usize::try_from(log_lines).ok().filter(|&lines| lines <= limits::LOG_LINES);
    let log_lines = log_lines
        .ok_or_else(|| Error::invalid("policy.log_lines", format!("must be from 0 to {}", limits::LOG_LINES)))?;
    Ok(Policy { min_ready, skip_load_balancer, settle, port_names, inspect, block_on, fail_fast, log_lines })
}
