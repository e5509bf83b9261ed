//! Whether ready Pods listen where the Service sends its traffic. A port passes only on evidence, and fails only on evidence.

use std::{cmp::Reverse, collections::BTreeMap};

use k8s_openapi::jiff::SignedDuration;

use super::{found::Found, inspection::Inspection};
use crate::model::{
    error::Result,
    finding::{Cause, Evidence, Finding, Named, Warning},
    phrases::some_of,
    service::{Port, Protocol, Scheme, Service},
    verdict::{
        rules::{
            causes::{Trace, unready_pods::bystanders_among},
            signs::{Fault, Outlook, Tries},
        },
        snapshot::{BackendPort, ObjectName, Pod, Probe, Probed, Reader},
    },
};

const MOST_PODS: usize = 10;
const MOST_PORTS: usize = 10;
/// A container that has run for longer than this is not starting any more.
const LONGEST_START: SignedDuration = SignedDuration::from_mins(10);

/// Why a port has not passed.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Miss {
    Refused,
    ServerError(u16),
    /// With the end of a sentence that begins with the port.
    NotProbed(String),
}

/// The Pods of one workload that have missed in the same way at one port.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Group {
    /// If not, the port need not answer, or its container's readiness probe has the last word.
    is_required: bool,
    miss: Miss,
    workload: ObjectName,
    port_index: usize,
    number: i32,
}

pub fn add(service: &Service, in_use: &[&BackendPort], inspection: &mut Inspection, reader: &mut Reader) -> Result<()> {
    let Some(selected) = reader.pods() else {
        return inspection.add(Warning::NotListening, Vec::new(), reader.take_gaps(), true);
    };
    if reader.has_more_to_read() {
        return Ok(());
    }
    let mut pods: Vec<&Pod> = selected.ready().collect();
    pods.sort_by_key(|pod| Reverse(pod.created));
    pods.truncate(MOST_PODS);
    let ports = ports_to_probe(service, in_use, &pods, reader);
    let mut groups: BTreeMap<Group, Vec<&Pod>> = BTreeMap::new();
    for (port_index, &(port, must_answer)) in ports.iter().enumerate() {
        let mut refusals = 0;
        for &pod in &pods {
            let Some(number) = pod.target_of(port).filter(|number| !pod.probed_ports.contains(number)) else {
                continue;
            };
            let Some(miss) = ask(pod, port, number, reader) else { continue };
            refusals += usize::from(miss == Miss::Refused);
            let is_required =
                must_answer && !(matches!(miss, Miss::ServerError(_)) && has_readiness_probe(pod, number));
            groups
                .entry(Group { is_required, miss, workload: pod.workload(), port_index, number })
                .or_default()
                .push(pod);
        }
        if refusals == pods.iter().filter(|pod| pod.target_of(port).is_some()).count() {
            inspection.refused_ports.push(port.name.clone());
        }
    }

    let mut found: BTreeMap<Warning, Vec<Found>> = [(Warning::NotListening, Vec::new())].into();
    for (group, members) in groups {
        let (port, warning) = (ports[group.port_index].0, group.miss.warning());
        let blocks = reader.target.policy.blocks_on(warning) || (group.is_required && warning != Warning::NotProbed);
        if group.miss == Miss::Refused && !blocks {
            inspection.readiness.dead_ports.push(port.name.clone());
        }
        let one = match group.miss {
            // That a port which need not answer was not probed is nothing to act on.
            Miss::NotProbed(_) if !group.is_required => continue,
            Miss::Refused | Miss::ServerError(_) if blocks => {
                Found::new(&group.workload, String::new()).traced(trace(&group, port, &members, &pods, reader))
            }
            _ => Found { may_block: blocks, ..Found::new(&group.workload, remark(&group, port)) },
        };
        found.entry(warning).or_default().push(one);
    }
    found.into_iter().try_for_each(|(warning, found)| inspection.add(warning, found, reader.take_gaps(), true))
}

/// Each with whether it must answer. Of the others, only those that speak HTTP are worth a line in the app's log.
fn ports_to_probe<'a>(
    service: &'a Service,
    in_use: &[&BackendPort],
    pods: &[&Pod],
    reader: &Reader,
) -> Vec<(&'a Port, bool)> {
    let policy = reader.target.policy;
    let has_target =
        |port: &&Port| port.protocol == Protocol::Tcp && pods.iter().any(|pod| pod.target_of(port).is_some());
    let tcp: Vec<&Port> = policy.ports(service).filter(has_target).collect();
    let first = tcp.iter().position(|port| !port.is_for_metrics() || !policy.optional_metrics);
    let must_answer = |(place, port): (usize, &'a Port)| {
        let is_named = policy.port_names.contains(&port.name) || in_use.iter().any(|named| named.is(port));
        (port, Some(place) == first || is_named)
    };
    let mut ports: Vec<_> = tcp.into_iter().enumerate().map(must_answer).collect();
    ports.retain(|(port, must_answer)| *must_answer || port.scheme().is_some());
    ports.sort_by_key(|(_, must_answer)| !must_answer);
    ports.truncate(MOST_PORTS);
    ports
}

fn has_readiness_probe(pod: &Pod, number: i32) -> bool {
    pod.servers_of(number).any(|server| server.has_readiness_probe)
}

/// `None` if it has passed, or has yet to answer.
fn ask(pod: &Pod, port: &Port, number: i32, reader: &mut Reader) -> Option<Miss> {
    let not_probed = |why: &str| Some(Miss::NotProbed(why.into()));
    if pod.is_in_a_mesh {
        return not_probed("was not probed, as a mesh's proxy would answer in its place");
    }
    // Redis logs a GET as an attack, and meets a TLS hello with silence. That hello would tie up other servers for seconds.
    let is_redis =
        port.is_for_redis() || (port.scheme().is_none() && pod.servers_of(number).any(|server| server.is_redis));
    let scheme = if is_redis { Scheme::Https } else { port.scheme().unwrap_or(Scheme::Http) };
    match reader.probe(pod, Probe { pod: pod.name.clone(), port: number, scheme, silence_is_an_answer: is_redis })? {
        Probed::Answered => None,
        // gRPC servers and databases have their own ways to turn a GET down.
        Probed::ServerError(_) if port.speaks_another_protocol() => None,
        Probed::ServerError(status) => Some(Miss::ServerError(status)),
        Probed::Refused if pod.uses_host_network => Some(Miss::Refused),
        // Some networks refuse what a NetworkPolicy does not admit.
        Probed::Refused => match reader.aside().network_policies() {
            Some(policies) if !policies.iter().any(|policy| policy.isolates(pod)) => Some(Miss::Refused),
            Some(_) => not_probed("refused the API server, but that may be a NetworkPolicy's doing"),
            None => not_probed("refused the API server, and the NetworkPolicies that may do so could not be read"),
        },
        Probed::Forbidden => not_probed("was not probed, as that takes get on pods/proxy"),
        Probed::TimedOut => {
            not_probed("gave the API server no answer in time; it is slow, or a firewall is between them")
        }
        Probed::NoRoute => not_probed("was not probed, as the API server cannot connect to the Pod"),
        Probed::Intercepted(429) => not_probed("was not probed, as the request was throttled with 429"),
        Probed::Intercepted(status) => {
            not_probed(&format!("was not probed, as a proxy before the API server answered {status}"))
        }
        Probed::TunnelFailed => {
            not_probed("was not reached by the cluster's tunnel, which answered 502; probably nothing listens there")
        }
        Probed::ByAProxy => {
            not_probed("was answered with an error by a proxy in its Pod, so whether the app listens is not known")
        }
    }
}

impl Miss {
    fn warning(&self) -> Warning {
        match self {
            Self::Refused => Warning::NotListening,
            Self::ServerError(_) => Warning::ServerError,
            Self::NotProbed(_) => Warning::NotProbed,
        }
    }
}

/// For what is no more than a warning.
fn remark(group: &Group, port: &Port) -> String {
    let what = format!("port {} of {}", group.number, group.workload);
    match &group.miss {
        Miss::Refused if port.is_for_metrics() => {
            format!("nothing listens on {what}, so {} serves no metrics", port.label())
        }
        Miss::Refused => format!("nothing listens on {what}, so the Service's port {} does not answer", port.label()),
        Miss::ServerError(status) => format!("{what} answers GET / with {status}"),
        Miss::NotProbed(why) => format!("{what} {why}"),
    }
}

/// `members` are the group's Pods, and `all` are those that were probed.
fn trace(group: &Group, port: &Port, members: &[&Pod], all: &[&Pod], reader: &Reader) -> Trace {
    let (Group { workload, number, .. }, pod) = (group, members[0]);
    let others = if members.len() > 1 { format!(" and {} more", members.len() - 1) } else { String::new() };
    let place = format!("port {number} in Pod {}{others}", pod.name);
    let has_probe = has_readiness_probe(pod, *number);
    let (cause, what, remedy) = match group.miss {
        Miss::ServerError(status) => (
            Cause::ServerError,
            format!("{place} answers GET / with {status}"),
            format!(
                "give it a readiness probe if that is meant, or read its log:\n  kubectl -n {} logs {}",
                reader.namespace(),
                pod.name
            ),
        ),
        _ => (
            Cause::NotListening,
            format!("nothing listens on {place}"),
            remedy_for_a_refusal(group, port, has_probe, all),
        ),
    };
    let container = pod.ports.iter().find(|own| own.number == *number).map(|own| own.container.clone());
    let evidence = Evidence { pod: pod.name.clone(), container: container.unwrap_or_default(), ..Evidence::default() };
    let mut trace = Trace::default();
    let finding = cause.about(workload.to_string(), format!("{workload}: {what}\n{remedy}"));
    trace.causes.push(Finding { evidence: Some(evidence.into()), ..finding });
    // A Job's Pod that shares the labels takes its share of the traffic only until it has finished.
    if !bystanders_among(all)(pod) {
        let is_young = pod.since.is_some_and(|since| reader.now().duration_since(since) < LONGEST_START);
        let fault =
            Fault { object: workload.to_string(), revision: pod.revision().map(String::from), cause: Some(cause) };
        trace.signs.add(fault, Outlook::Failing, Tries { may_be_starting: !has_probe && is_young, ..Tries::default() });
    }
    trace
}

fn remedy_for_a_refusal(group: &Group, port: &Port, has_probe: bool, all: &[&Pod]) -> String {
    let declares_it = |pod: &&&Pod| pod.ports.iter().any(|own| own.number == group.number);
    let (own, others): (Vec<&Pod>, Vec<&Pod>) = all.iter().partition(|pod| pod.workload() == group.workload);
    let mut meant: Vec<ObjectName> = others.iter().map(|pod| pod.workload()).collect();
    meant.sort();
    meant.dedup();
    if !meant.is_empty() && !own.iter().any(|pod| declares_it(&pod)) {
        return format!(
            "the selector matches {} as well as {}, and each gets a share of the traffic; select by a label that only the right one has",
            group.workload,
            some_of(meant, 3)
        );
    }
    let if_slow = if has_probe { "" } else { "; if it is only slow to start, give it a readiness probe" };
    format!(
        "the Service's port {} leads there; correct its targetPort, or have the server listen on all addresses, not on 127.0.0.1{if_slow}",
        port.label()
    )
}
