//! Requests about readiness.

use std::{collections::BTreeSet, time::Duration};

use super::{duration, given, key, sets};
use crate::{
    model::{
        error::{Error, Result},
        finding::Warning,
        limits,
        names::{self, Namespace},
        reach::{HttpPath, Reach},
        service::addresses::AddressKind,
        verdict::{Policy, Set},
    },
    ops::waits::{Scope, WaitRequest},
    pb,
};

/// The warnings that only a probe finds.
const OF_PROBES: [Warning; 3] = [Warning::NotListening, Warning::ServerError, Warning::NotProbed];

pub fn one(namespace: String, name: String, rules: Option<pb::ReadinessPolicy>) -> Result<(Scope, Policy)> {
    Ok((Scope::One(key(namespace, name)?), policy(rules)?))
}

pub fn set(
    namespace: String,
    set: Option<pb::ServiceSet>,
    rules: Option<pb::ReadinessPolicy>,
) -> Result<(Scope, Policy)> {
    let (set, mut policy) = (set.unwrap_or_default(), policy(rules)?);
    let scope = match set.manifest.is_empty() {
        true => Scope::Set(Namespace::new(namespace)?, Box::new(sets::set(set, &mut policy)?)),
        false => sets::manifest(given(namespace).map(Namespace::new).transpose()?, set, &mut policy)?,
    };
    Ok((scope, policy))
}

pub fn everywhere(request: pb::CheckAllReadinessRequest) -> Result<(Set, Policy)> {
    let set = request.services.unwrap_or_default();
    let has_names =
        !set.names.is_empty() || !set.manifest.is_empty() || set.objects.iter().any(|object| object.contains('/'));
    if !request.namespace.is_empty() || has_names {
        return Err(Error::invalid("all_namespaces", "cannot be given together with a namespace, names or a manifest"));
    }
    let mut policy = policy(request.policy)?;
    Ok((sets::set(set, &mut policy)?, policy))
}

pub fn wait((scope, policy): (Scope, Policy), timeout: Option<prost_types::Duration>) -> Result<WaitRequest> {
    Ok(WaitRequest { scope, timeout: duration("timeout", timeout)?, policy })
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
        allow_idle,
        optional_metrics,
        probe,
        reach,
        routes,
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
    let usual = if inspect == Some(false) { Policy::default() } else { Policy::usual() };
    // To `duration`, zero is unset. Here it means no time at all.
    let settle = if settle.is_some() { Some(duration("policy.settle", settle)?.unwrap_or_default()) } else { None };
    let waits_for_proxies = (usual.waits_for_proxies || reach.is_some()) && settle != Some(Duration::ZERO);
    let block_on = blocking(&block_on, probe)?;
    let probe = probe.unwrap_or(usual.probe || block_on.iter().any(|warning| OF_PROBES.contains(warning)));
    let fail_fast = duration("policy.fail_fast", fail_fast)?;
    let log_lines = usize::try_from(log_lines).ok().filter(|&lines| lines <= limits::LOG_LINES);
    let log_lines = log_lines
        .ok_or_else(|| Error::invalid("policy.log_lines", format!("must be from 0 to {}", limits::LOG_LINES)))?;
    if allow_idle.len() > limits::SERVICES_PER_CALL {
        return Err(limits::exceeded(format_args!("policy.allow_idle may hold at most {}", limits::SERVICES_PER_CALL)));
    }
    let idle = |(i, entry): (usize, String)| match entry.as_str() {
        "*" => Ok(entry),
        _ => sets::object(&format!("policy.allow_idle[{i}]"), &entry).map(|object| object.to_string()),
    };
    let allow_idle = allow_idle.into_iter().enumerate().map(idle).collect::<Result<_>>()?;
    Ok(Policy {
        min_ready,
        skip_load_balancer,
        settle: settle.unwrap_or(usual.settle),
        waits_for_proxies,
        port_names,
        inspect: usual.inspect,
        probe,
        block_on,
        fail_fast,
        log_lines,
        allow_idle,
        optional_metrics: optional_metrics.unwrap_or(true),
        reach: reach.map(self::reach).transpose()?,
        routes,
        ..Policy::default()
    })
}

fn blocking(names: &[String], probe: Option<bool>) -> Result<BTreeSet<Warning>> {
    let warnings: BTreeSet<Warning> = names::all_named("policy.block_on", names)?;
    let refusal = |warning: &Warning| match warning {
        _ if !warning.may_block() => Some(format!("cannot name {warning}; name the warnings that must be ruled out")),
        _ if probe == Some(false) && OF_PROBES.contains(warning) => {
            Some(format!("cannot name {warning} while probe is false"))
        }
        _ => None,
    };
    warnings
        .iter()
        .find_map(refusal)
        .map_or(Ok(warnings.clone()), |problem| Err(Error::invalid("policy.block_on", problem)))
}

fn reach(pb::Reach { kind, http_path }: pb::Reach) -> Result<Reach> {
    let kind = match pb::AddressKind::try_from(kind) {
        Ok(pb::AddressKind::Unspecified) => None,
        Ok(pb::AddressKind::ClusterDns) => Some(AddressKind::ClusterDns),
        Ok(pb::AddressKind::ClusterIp) => Some(AddressKind::ClusterIp),
        Ok(pb::AddressKind::NodePort) => Some(AddressKind::NodePort),
        Ok(pb::AddressKind::LoadBalancer) => Some(AddressKind::LoadBalancer),
        Ok(pb::AddressKind::ExternalIp) => Some(AddressKind::ExternalIp),
        Ok(pb::AddressKind::ExternalName) => Some(AddressKind::ExternalName),
        Err(_) => return Err(Error::invalid("policy.reach.kind", format!("{kind} is not a known kind of address"))),
    };
    let http_path = given(http_path).map(|path| HttpPath::new(&path)).transpose();
    Ok(Reach { kind, http_path: http_path.map_err(|problem| Error::invalid("policy.reach.http_path", problem))? })
}
