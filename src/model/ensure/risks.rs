//! What a write may break, and whether the caller accepts that.

use std::collections::{BTreeSet, HashMap, HashSet};

use ipnet::IpNet;

use super::{definition::Definition, providers};
use crate::model::{
    app::{
        record::{LOAD_BALANCER_RECIPE, RECIPE_LABEL, Record},
        tools,
    },
    error::{Error, Reason, Result},
    finding::{Finding, Named, Risk},
    names,
    phrases::{quoted, some_of},
    service::{Port, Service, TrafficPolicy},
};

/// Cloud controllers read this where `loadBalancerSourceRanges` is empty.
const SOURCE_RANGES_ANNOTATION: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";

/// A request's `protect` and `allow`. The default forbids every risk.
#[derive(Clone, Debug, Default)]
pub struct Protection {
    is_off: bool,
    allowed: BTreeSet<Risk>,
}

impl Protection {
    pub fn new(protect: Option<bool>, allow: &[String]) -> Result<Self> {
        Ok(Self { is_off: protect == Some(false), allowed: names::all_named("allow", allow)? })
    }

    pub fn is_on(&self) -> bool {
        !self.is_off
    }

    pub fn forbids(&self, risk: Risk) -> bool {
        self.is_on() && !self.allowed.contains(&risk)
    }

    /// Fails if any of `risks` is forbidden, and names them all.
    pub fn check<'a>(&self, risks: impl IntoIterator<Item = &'a Finding<Risk>>) -> Result<()> {
        let risks: Vec<_> = risks.into_iter().filter(|risk| self.forbids(risk.reason)).cloned().collect();
        if risks.is_empty() {
            return Ok(());
        }
        // The remedy comes first, so that it survives if the message has to be cut.
        let reasons: BTreeSet<Risk> = risks.iter().map(|risk| risk.reason).collect();
        let reasons = some_of(reasons.into_iter().map(Risk::name), Risk::ALL.len());
        let each: Vec<String> = risks.iter().take(20).map(Finding::to_string).collect();
        let message = format!(
            "nothing was written, as the change may disrupt traffic; to go ahead, allow {reasons}. {}",
            each.join(". ")
        );
        Err(Error { risks, ..Error::new(Reason::DisruptiveChange, message) })
    }
}

pub fn about(risk: Risk, service: &Service, message: impl std::fmt::Display) -> Finding<Risk> {
    risk.about(format!("Service/{}", service.metadata.name), format!("Service {} {message}", service.key()))
}

/// The risks of turning `live` into `target`, in place or by re-creating it, that can be told from the two alone.
pub fn of_change(definition: &Definition, live: &Service, target: &Service, recreates: bool) -> Vec<Finding<Risk>> {
    let mut risks = Vec::new();
    risks.extend(load_balancer_replaced(live, target, recreates));
    risks.extend(made_public(live, target));
    risks.extend(source_ranges_removed(live, target));
    if !recipe_owns_ports(definition, live) {
        risks.extend(ports_removed(live, target));
    }
    risks.extend(selector_removed(live, target, recreates));
    risks.extend(stale_copy(definition, live));
    risks.extend(still_managed(live, target));
    risks
}

/// The risks that the change has only while traffic flows. `is_served` says whether a port of `live` has ready endpoints.
pub fn under_traffic(
    definition: &Definition,
    live: &Service,
    target: &Service,
    is_served: impl Fn(&Port) -> bool,
) -> Vec<Finding<Risk>> {
    let mut risks = Vec::new();
    if live.spec.is_external_name() || target.spec.is_external_name() {
        return risks;
    }
    if live.spec.ports.iter().any(&is_served) {
        risks.extend(traffic_policies_changed(live, target));
    }
    if !recipe_owns_ports(definition, live) {
        risks.extend(ports_renamed(live, target, is_served));
    }
    risks
}

/// SyncLoadBalancer exists to add and drop the ports of a Service that it has made.
pub fn recipe_owns_ports(definition: &Definition, live: &Service) -> bool {
    [&definition.service, live]
        .iter()
        .all(|service| service.metadata.labels.get(RECIPE_LABEL).is_some_and(|recipe| recipe == LOAD_BALANCER_RECIPE))
}

pub fn of_prune(live: &Service) -> Vec<Finding<Risk>> {
    // Only a recipe prunes a recipe's Service, and that is what it exists to do.
    let is_released = live.spec.is_load_balancer()
        && !live.metadata.is_terminating()
        && !live.metadata.labels.contains_key(RECIPE_LABEL);
    is_released.then(|| load_balancer_released(live, "is pruned")).into_iter().collect()
}

fn load_balancer_replaced(live: &Service, target: &Service, recreates: bool) -> Option<Finding<Risk>> {
    let how = if !live.spec.is_load_balancer() {
        return None;
    } else if !target.spec.is_load_balancer() {
        format!("changes its type to {}", target.spec.kind)
    } else if recreates {
        "is re-created".into()
    } else {
        // A load balancer that has no address yet has none to lose.
        live.status.hosts().next()?;
        providers::asks_for_another(live, target)?
    };
    Some(load_balancer_released(live, how))
}

fn made_public(live: &Service, target: &Service) -> Option<Finding<Risk>> {
    if !live.spec.is_load_balancer() || !target.spec.is_load_balancer() {
        return None;
    }
    let how = providers::stops_being_internal(live, target)?;
    let message = format_args!("{how}, so its internal load balancer may give way to a public one, at another address");
    Some(about(Risk::MadePublic, live, message))
}

fn traffic_policies_changed(live: &Service, target: &Service) -> Vec<Finding<Risk>> {
    use TrafficPolicy::{Cluster, Local};
    let (old, new) = (&live.spec, &target.spec);
    let external = match (&old.external_traffic_policy, &new.external_traffic_policy) {
        (Some(Cluster), Some(Local)) => {
            Some("externalTrafficPolicy becomes Local, so Nodes with none of its ready Pods stop answering")
        }
        (Some(Local), Some(Cluster)) if old.is_load_balancer() && new.is_load_balancer() => Some(
            "externalTrafficPolicy stops being Local, so its load balancer's health check port closes, and its Pods no \
             longer see clients' addresses",
        ),
        _ => None,
    };
    let is_proxied = !old.is_headless() && !new.is_headless();
    let internal = (is_proxied
        && old.internal_traffic_policy != Some(Local)
        && new.internal_traffic_policy == Some(Local))
    .then_some("internalTrafficPolicy becomes Local, so clients on Nodes with none of its ready Pods get no answer");
    let risk = |change| about(Risk::TrafficPolicyChanged, live, format_args!("has ready endpoints, and its {change}"));
    external.into_iter().chain(internal).map(risk).collect()
}

fn ports_renamed(live: &Service, target: &Service, is_served: impl Fn(&Port) -> bool) -> Option<Finding<Risk>> {
    let names: HashMap<_, _> = target.spec.ports.iter().map(|port| ((port.port, &port.protocol), &port.name)).collect();
    let renamed = |port: &Port| {
        let name = names.get(&(port.port, &port.protocol)).filter(|name| ***name != port.name && is_served(port))?;
        Some(format!("port {}/{} from {} to {}", port.port, port.protocol, quoted(&port.name), quoted(name)))
    };
    let renamed: Vec<String> = live.spec.ports.iter().filter_map(renamed).collect();
    (!renamed.is_empty()).then(|| {
        let message = format!(
            "renames {}, which has ready endpoints; connections are refused until its EndpointSlices have the new name, \
             and routes or hand-written slices with the old name stay broken",
            some_of(renamed, 10)
        );
        about(Risk::PortRenamed, live, message)
    })
}

fn load_balancer_released(live: &Service, how: impl std::fmt::Display) -> Finding<Risk> {
    let addresses = match some_of(live.status.hosts(), 3) {
        none if none.is_empty() => none,
        hosts => format!(" ({hosts})"),
    };
    let message = format_args!("{how}, which releases its load balancer{addresses}; a new one may get another address");
    about(Risk::LoadBalancerReleased, live, message)
}

/// The ranges that alone may connect. Empty if anyone may.
fn allow_list(service: &Service) -> Vec<&str> {
    let mut ranges: Vec<&str> = service.spec.load_balancer_source_ranges.iter().map(|range| range.trim()).collect();
    if let (true, Some(text)) = (ranges.is_empty(), service.metadata.annotations.get(SOURCE_RANGES_ANNOTATION)) {
        ranges = text.split(',').map(str::trim).filter(|range| !range.is_empty()).collect();
    }
    // "10.0.0.0/0" lets everyone in too, and so do two halves.
    let merged = IpNet::aggregate(&ranges.iter().filter_map(|range| range.parse().ok()).collect());
    let is_open = merged.first().is_some_and(|first| first.prefix_len() == 0);
    if is_open { Vec::new() } else { ranges }
}

fn source_ranges_removed(live: &Service, target: &Service) -> Option<Finding<Risk>> {
    let before = allow_list(live);
    let is_opened = live.spec.is_load_balancer()
        && target.spec.is_load_balancer()
        && !before.is_empty()
        && allow_list(target).is_empty();
    is_opened.then(|| {
        let ranges = some_of(before.iter().map(|range| range.escape_debug()), 5);
        about(
            Risk::SourceRangesRemoved,
            live,
            format_args!("loses its allow-list ({ranges}), so any address can connect"),
        )
    })
}

fn ports_removed(live: &Service, target: &Service) -> Option<Finding<Risk>> {
    let by_number: HashMap<_, _> = target.spec.ports.iter().map(|port| ((port.port, &port.protocol), port)).collect();
    let (was_headless, is_headless) = (live.spec.is_headless(), target.spec.is_headless());
    let node_ports: HashSet<_> = target.spec.ports.iter().map(|port| (port.node_port, &port.protocol)).collect();
    let mut lost = Vec::new();
    for port in &live.spec.ports {
        let own = format!("port {}/{}", port.port, port.protocol);
        // No proxy maps a headless Service's ports, so its clients connect to the targets.
        match by_number.get(&(port.port, &port.protocol)) {
            None => lost.push(own),
            Some(kept) if is_headless && !was_headless && kept.target_number() != Some(port.port) => {
                lost.push(format!("{own} (clients of a headless Service must use its target)"));
            }
            Some(_) if was_headless && !is_headless && !target.spec.is_external_name() => match port.target_number() {
                Some(number) if by_number.contains_key(&(number, &port.protocol)) => {}
                Some(number) => lost.push(format!("port {number}/{} (the target of {own})", port.protocol)),
                None => lost.push(format!("the target of {own}")),
            },
            Some(_) => {}
        }
        if let Some(number) = port.node_port.filter(|_| !node_ports.contains(&(port.node_port, &port.protocol))) {
            lost.push(format!("node port {number}/{}", port.protocol));
        }
    }
    (!lost.is_empty())
        .then(|| about(Risk::PortRemoved, live, format_args!("loses {}, which clients may use", some_of(lost, 10))))
}

fn selector_removed(live: &Service, target: &Service, recreates: bool) -> Option<Finding<Risk>> {
    if !live.spec.selects_pods() || target.spec.selects_pods() {
        return None;
    }
    let message = if target.spec.is_external_name() {
        "becomes an alias, so its Pods get no more traffic and any cluster IP is released".into()
    } else if recreates {
        "loses its selector, so it has no endpoints until someone writes them".into()
    } else {
        let remedy = live.commands_to_remove_leftovers();
        format!(
            "loses its selector, and its Pods' present IPs stay published after the Pods have gone; to remove them, run: {remedy}"
        )
    };
    Some(about(Risk::SelectorRemoved, live, message))
}

fn stale_copy(definition: &Definition, live: &Service) -> Option<Finding<Risk>> {
    let copy = definition.copy_of.as_ref()?;
    let now = live.metadata.version();
    (copy.uid == live.metadata.uid && copy.version < now).then(|| {
        let message = format!(
            "has changed since this manifest was copied from it (resourceVersion {}, now {now}), and the write may undo \
             that change; copy it again",
            copy.version
        );
        about(Risk::StaleCopy, live, message)
    })
}

fn still_managed(live: &Service, target: &Service) -> Option<Finding<Risk>> {
    let record = Record::read(&target.metadata).filter(|record| record.adopted)?;
    let mut metadata = target.metadata.clone();
    metadata.managed_fields = live.metadata.managed_fields.clone();
    let tools = tools::tracking(&metadata, &record);
    (!tools.is_empty()).then(|| {
        let message = format!(
            "is still managed by {}, which may revert or delete it; have that let go of it",
            tools.join(" and ")
        );
        about(Risk::StillManaged, live, message)
    })
}
