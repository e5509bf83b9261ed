//! Why a load balancer has no address. Controllers say so in one of three places.

use std::collections::BTreeSet;

use super::trace::Trace;
use crate::model::{
    finding::{Cause, Named},
    phrases::words,
    service::Service,
    verdict::{Blocker, snapshot::Reader},
};

pub fn trace(service: &Service, blocker: &mut Blocker, reader: &mut Reader) -> Trace {
    let refusals = service.status.conditions.iter().filter(|condition| condition.is_bad());
    let mut said: Vec<String> = refusals.map(|condition| words(&condition.to_string(), 400)).collect();
    let events = reader.service_warnings(service);
    if let Some(events) = &events {
        let mut seen = BTreeSet::new();
        said.extend(
            events
                .iter()
                .filter(|event| !event.is_about_endpoints() && seen.insert(&event.message))
                .map(ToString::to_string),
        );
    }
    said.truncate(3);

    // The verdict has already put a port's error in the message.
    let mut trace = Trace::default();
    if !said.is_empty() || service.status.failed_ports().next().is_some() {
        said.insert(0, std::mem::take(&mut blocker.message));
        trace.add(Cause::LoadBalancerRefused.about(format!("Service/{}", service.metadata.name), said.join("; ")));
    } else if events.is_some() {
        let controller = match &service.spec.load_balancer_class {
            None => "a load balancer controller".into(),
            Some(class) => format!("a controller for the class {class}"),
        };
        trace.notes.push(format!(
            "no Warning event says why, so check that the cluster runs {controller}, or do not wait for its address"
        ));
    }
    trace
}
