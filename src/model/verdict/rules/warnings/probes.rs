//! Whether ready Pods listen where the Service sends its traffic. Only a refusal says that they do not.

use std::{cmp::Reverse, collections::BTreeMap};

use super::found::Found;
use crate::model::{
    finding::{Cause, Evidence, Finding, Named, Warning},
    phrases::some_of,
    service::{Port, Service},
    verdict::{
        rules::{
            causes::Trace,
            signs::{Fault, Outlook, Tries},
        },
        snapshot::{ObjectName, Pod, Probe, Probed, Reader},
    },
};

const MOST_PODS: usize = 10;
const MOST_PORTS: usize = 10;

/// What keeps a port from passing.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Doubt {
    Refused,
    RefusedMetrics,
    Forbidden,
    Silent,
    /// Some networks refuse what a NetworkPolicy does not admit.
    Isolated,
    MayBeIsolated,
}

/// One port of one Pod, and the Service's port that leads there.
struct Asked<'a> {
    pod: &'a Pod,
    number: i32,
    port: &'a Port,
}

pub fn not_listening(service: &Service, reader: &mut Reader) -> Vec<Found> {
    let Some(selected) = reader.pods().filter(|_| !reader.has_more_to_read()) else { return Vec::new() };
    let mut pods: Vec<&Pod> = selected.ready().collect();
    pods.sort_by_key(|pod| Reverse(pod.created));
    // A GET in another protocol's port would be logged as an attack.
    let web_ports = reader.target.policy.ports(service).filter_map(|port| Some((port, port.scheme()?)));
    let mut doubts: BTreeMap<Doubt, Vec<Asked>> = BTreeMap::new();
    for (port, scheme) in web_ports.take(MOST_PORTS) {
        for &pod in pods.iter().take(MOST_PODS) {
            let Some(number) = pod.target_of(port).filter(|number| !pod.probed_ports.contains(number)) else {
                continue;
            };
            let doubt = match reader.probe(pod, Probe { pod: pod.name.clone(), port: number, scheme }) {
                None | Some(Probed::Answered) => continue,
                Some(Probed::Forbidden) => Doubt::Forbidden,
                Some(Probed::Silent) => Doubt::Silent,
                Some(Probed::Refused) => refusal(pod, port, service, reader),
            };
            doubts.entry(doubt).or_default().push(Asked { pod, number, port });
        }
    }
    doubts.into_iter().filter_map(|(doubt, asked)| found(doubt, &asked)).collect()
}

fn refusal(pod: &Pod, port: &Port, service: &Service, reader: &Reader) -> Doubt {
    let policy = reader.target.policy;
    let is_optional = port.is_for_metrics()
        && !policy.port_names.contains(&port.name)
        && !service.spec.ports.iter().all(Port::is_for_metrics);
    let refused = if is_optional { Doubt::RefusedMetrics } else { Doubt::Refused };
    if pod.uses_host_network {
        return refused;
    }
    match reader.aside().network_policies() {
        Some(policies) if policies.iter().any(|policy| policy.isolates(pod)) => Doubt::Isolated,
        Some(_) => refused,
        None => Doubt::MayBeIsolated,
    }
}

fn found(doubt: Doubt, all: &[Asked]) -> Option<Found> {
    let first = all.first()?;
    let workload = first.pod.workload();
    let mut numbers: Vec<i32> = all.iter().map(|asked| asked.number).collect();
    numbers.dedup();
    let what = format!("port {} of {workload}", some_of(numbers, 5));
    let (warning, statement) = match doubt {
        Doubt::Refused => return Some(Found::new(&workload, String::new()).traced(trace(first, all, &workload))),
        Doubt::RefusedMetrics => {
            (Warning::NotListening, format!("nothing listens on {what}, so {} serves no metrics", first.port.label()))
        }
        Doubt::Forbidden => (Warning::NotProbed, format!("{what} was not probed, as that takes get on pods/proxy")),
        Doubt::Silent => {
            (Warning::NotProbed, format!("{what} gave the API server no answer; a firewall may be between them"))
        }
        Doubt::Isolated => {
            (Warning::NotProbed, format!("{what} refused the API server, but that may be a NetworkPolicy's doing"))
        }
        Doubt::MayBeIsolated => (
            Warning::NotProbed,
            format!("{what} refused the API server, and the NetworkPolicies that may do so could not be read"),
        ),
    };
    Some(Found { may_block: false, instead: Some(warning), ..Found::new(workload, statement) })
}

fn trace(Asked { pod, number, port }: &Asked, all: &[Asked], workload: &ObjectName) -> Trace {
    let others = all.iter().filter(|asked| asked.number == *number).count() - 1;
    let others = if others > 0 { format!(" and {others} more") } else { String::new() };
    let message = format!(
        "{workload}: nothing listens on port {number} in Pod {}{others}\nthe Service's port {} leads there; correct its targetPort, or have the server listen on all addresses, not on 127.0.0.1; if it is only slow to start, give it a readiness probe",
        pod.name,
        port.label()
    );
    let container = pod.ports.iter().find(|own| own.number == *number).map(|own| own.container.clone());
    let evidence = Evidence { pod: pod.name.clone(), container: container.unwrap_or_default(), ..Evidence::default() };
    let mut trace = Trace::default();
    trace
        .causes
        .push(Finding { evidence: Some(evidence.into()), ..Cause::NotListening.about(workload.to_string(), message) });
    let fault = Fault {
        object: workload.to_string(),
        revision: pod.revision().map(String::from),
        cause: Some(Cause::NotListening),
    };
    trace.signs.add(fault, Outlook::Failing, Tries::default());
    trace
}
