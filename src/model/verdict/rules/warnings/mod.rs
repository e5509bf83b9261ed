//! What READY would hide. A healthy app gets no warning: one that cries wolf is a fault.
//!
//! A warning that the policy names in `block_on` becomes a blocker with the same reason.

mod found;
mod free;
mod inspection;
mod network;
mod probes;
pub mod restarts;
pub mod rollouts;
mod workloads;

pub use self::{found::Found, free::add_free, inspection::Inspection};
use super::{causes, role::Role};
use crate::model::{error::Result, finding::Warning, service::Service, verdict::snapshot::Reader};

type Rule = fn(&Service, &mut Reader) -> Vec<Found>;

const RULES_FOR_PODS: [(Warning, Rule); 7] = [
    (Warning::RolloutIncomplete, rollouts::of_service),
    (Warning::Restarting, restarts::restarting),
    (Warning::TargetPortUndeclared, network::undeclared_ports),
    (Warning::TargetPortAmbiguous, network::ambiguous_ports),
    (Warning::SeveralWorkloads, workloads::several),
    (Warning::NetworkPolicyDenies, network::denying_policies),
    (Warning::LocalTrafficPolicy, network::nodes_without_pods),
];

/// Whether `inspect` has anything to look at.
pub fn can_inspect(service: &Service) -> bool {
    service.spec.selects_pods() || !service.spec.external_ips.is_empty()
}

/// Adds the warnings that cost requests, and the causes of unready endpoints.
pub fn inspect(service: &Service, role: &Role, inspection: &mut Inspection, reader: &mut Reader) -> Result<()> {
    let has_pods = service.spec.selects_pods();
    let mut warnings = inspection.readiness.warnings.iter_mut();
    if let Some(warning) = warnings.find(|warning| has_pods && warning.reason == Warning::SomePodsNotReady) {
        let found = Found::new(&warning.object, warning.message.clone()).traced(causes::all_unready_pods(reader));
        *warning = found.into_warning(warning.reason, inspection.signs);
    }
    inspection.other_gaps = reader.take_gaps();
    let mut apply = |inspection: &mut Inspection, (warning, rule): (Warning, Rule)| {
        let blocks = reader.target.policy.blocks_on(warning);
        inspection.add(warning, rule(service, reader), reader.take_gaps(), blocks)
    };
    if !service.spec.external_ips.is_empty() {
        apply(inspection, (Warning::ExternalIpShared, network::shared_external_ips))?;
    }
    if has_pods {
        RULES_FOR_PODS.into_iter().try_for_each(|rule| apply(inspection, rule))?;
    }
    // Pods that are about to be replaced, or that crash, are not worth a request each, unless a write depends on them.
    if has_pods && reader.target.policy.probe && (role.is_proposed || inspection.readiness.blockers.is_empty()) {
        probes::add(service, &role.ports_in_use, inspection, reader)?;
    }
    Ok(())
}
