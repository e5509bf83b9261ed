//! Bounded reads of Pods, Events and Nodes.

use k8s_openapi::api::core::v1 as core;
use serde::{Deserialize, de::DeserializeOwned};

use super::{
    CORE,
    replies::List,
    request::{Request, Verb},
    transport::Transport,
};
use crate::{
    cluster::{Call, Paging, Reply},
    model::{
        addresses::Node,
        explain::{Event, Pod, Pods, Trouble},
        names::Namespace,
        near_miss::Census,
        phrases,
        service::{Labels, Service, family_of},
    },
};

const PODS: usize = 200;
const CENSUS_PAGE: usize = 1_000;
const CENSUS_PAGES: usize = 5;
const EVENTS: usize = 100;
const NODES_PAGE: usize = 50;
const NODES_PAGES: usize = 10;

async fn page<T: DeserializeOwned>(
    transport: &Transport,
    call: &Call,
    request: &Request,
    limit: usize,
    token: &str,
) -> Reply<List<T>> {
    transport.send(call, &request.clone().page(Paging { limit: Some(limit), token })).await?.json()
}

pub async fn pods(transport: &Transport, call: &Call, service: &Service) -> Reply<Pods> {
    let request = Request::new(Verb::List, CORE, Some(service.key().namespace()), "pods")
        .query("labelSelector", &phrases::selector(&service.selector()));
    let list: List<core::Pod> = page(transport, call, &request, PODS, "").await?;
    Ok(Pods { items: list.items.iter().map(summarize).collect(), truncated: !list.metadata.next.is_empty() })
}

pub async fn census(transport: &Transport, call: &Call, namespace: &Namespace) -> Reply<Census> {
    #[derive(Deserialize)]
    struct Item {
        metadata: OnlyLabels,
    }
    #[derive(Deserialize)]
    struct OnlyLabels {
        #[serde(default)]
        labels: Labels,
    }
    let request = Request::new(Verb::List, CORE, Some(namespace), "pods").metadata_only();
    let (mut pods, mut token) = (Vec::new(), String::new());
    for _ in 0..CENSUS_PAGES {
        let list: List<Item> = page(transport, call, &request, CENSUS_PAGE, &token).await?;
        pods.extend(list.items.into_iter().map(|item| item.metadata.labels));
        token = list.metadata.next;
        if token.is_empty() {
            break;
        }
    }
    Ok(Census { pods, truncated: !token.is_empty() })
}

pub async fn warnings(transport: &Transport, call: &Call, service: &Service) -> Reply<Vec<Event>> {
    let request = Request::new(Verb::List, CORE, Some(service.key().namespace()), "events")
        .query("fieldSelector", &format!("involvedObject.uid={},type=Warning", service.metadata.uid));
    let mut events: Vec<core::Event> = page(transport, call, &request, EVENTS, "").await?.items;
    events.sort_by_key(|event| {
        let in_series = event.series.as_ref().and_then(|series| series.last_observed_time.as_ref()).map(|time| time.0);
        let last = in_series
            .or(event.last_timestamp.as_ref().map(|time| time.0))
            .or(event.event_time.as_ref().map(|time| time.0));
        std::cmp::Reverse(last.or(event.metadata.creation_timestamp.as_ref().map(|time| time.0)))
    });
    Ok(events
        .into_iter()
        .map(|e| Event { reason: e.reason.unwrap_or_default(), message: e.message.unwrap_or_default() })
        .collect())
}

pub async fn nodes(transport: &Transport, call: &Call) -> Reply<Vec<Node>> {
    let request = Request::new(Verb::List, CORE, None, "nodes");
    let mut token = String::new();
    for _ in 0..NODES_PAGES {
        let list: List<core::Node> = page(transport, call, &request, NODES_PAGE, &token).await?;
        let ready: Vec<Node> = list.items.into_iter().filter_map(|node| ready_node(node.status?)).collect();
        token = list.metadata.next;
        if !ready.is_empty() || token.is_empty() {
            return Ok(ready);
        }
    }
    Ok(Vec::new())
}

fn ready_node(status: core::NodeStatus) -> Option<Node> {
    status.conditions?.iter().find(|condition| condition.type_ == "Ready" && condition.status == "True")?;
    let addresses = status.addresses?;
    let of = |kind: &str| {
        addresses.iter().filter(|address| address.type_ == kind).map(|address| address.address.clone()).collect()
    };
    Some(Node { external_ips: of("ExternalIP"), internal_ips: of("InternalIP") })
}

fn summarize(pod: &core::Pod) -> Pod {
    // A sidecar is an init container that keeps running, and its ports count.
    let containers = pod.spec.iter().flat_map(|spec| {
        let sidecars =
            spec.init_containers.iter().flatten().filter(|init| init.restart_policy.as_deref() == Some("Always"));
        spec.containers.iter().chain(sidecars)
    });
    let ports = containers.flat_map(|container| container.ports.iter().flatten());
    Pod {
        name: pod.metadata.name.clone().unwrap_or_default(),
        trouble: trouble(pod),
        families: pod
            .status
            .iter()
            .flat_map(|status| status.pod_ips.iter().flatten())
            .map(|ip| family_of(&ip.ip))
            .collect(),
        ports: ports
            .filter_map(|port| Some((port.name.clone()?, port.protocol.clone().unwrap_or("TCP".into()))))
            .collect(),
    }
}

/// The earliest step of the Pod's life at which it is stuck.
fn trouble(pod: &core::Pod) -> Option<Trouble> {
    let because = |reason: &str, detail: Option<&str>| {
        Some(Trouble { reason: reason.into(), detail: detail.unwrap_or_default().into() })
    };
    let no_status = core::PodStatus::default();
    let status = pod.status.as_ref().unwrap_or(&no_status);
    let condition = |kind: &str| status.conditions.iter().flatten().find(|condition| condition.type_ == kind);

    if pod.metadata.deletion_timestamp.is_some() {
        return because("Terminating", None);
    }
    if let Some(phase @ ("Succeeded" | "Failed")) = status.phase.as_deref() {
        return because(status.reason.as_deref().unwrap_or(phase), status.message.as_deref());
    }
    if condition("Ready").is_some_and(|ready| ready.status == "True") {
        return None;
    }
    if let Some(scheduled) = condition("PodScheduled").filter(|scheduled| scheduled.status == "False") {
        return because(scheduled.reason.as_deref().unwrap_or("Unschedulable"), scheduled.message.as_deref());
    }
    if pod.spec.as_ref().is_none_or(|spec| spec.node_name.is_none()) {
        return because("Pending", Some("not scheduled to a Node yet"));
    }
    let containers = || [&status.init_container_statuses, &status.container_statuses].into_iter().flatten().flatten();
    if let Some(trouble) = containers().find_map(container_trouble) {
        return Some(trouble);
    }
    if let Some(container) =
        containers().find(|c| !c.ready && c.state.as_ref().is_some_and(|state| state.running.is_some()))
    {
        return because(
            "NotReady",
            Some(&format!("container {} is running but not ready; see its readiness probe", container.name)),
        );
    }
    let ready = condition("Ready");
    let reason =
        ready.and_then(|ready| ready.reason.as_deref()).or(status.phase.as_deref().filter(|&phase| phase == "Pending"));
    because(reason.unwrap_or("NotReady"), ready.and_then(|ready| ready.message.as_deref()))
}

fn container_trouble(container: &core::ContainerStatus) -> Option<Trouble> {
    let state = container.state.as_ref()?;
    let exit = |ended: &core::ContainerStateTerminated| {
        let reason = ended.reason.as_ref().map(|reason| format!(", {reason}")).unwrap_or_default();
        format!("exited with code {}{reason}", ended.exit_code)
    };
    let (reason, detail) = match (&state.waiting, &state.terminated) {
        (Some(waiting), _) => {
            // The main containers say this while an init container is the one in trouble.
            let reason = waiting.reason.clone().filter(|reason| reason != "PodInitializing")?;
            let last = container.last_state.as_ref().and_then(|last| last.terminated.as_ref());
            (
                reason,
                last.filter(|_| waiting.reason.as_deref() == Some("CrashLoopBackOff"))
                    .map(exit)
                    .or(waiting.message.clone()),
            )
        }
        (_, Some(ended)) if ended.exit_code != 0 => (ended.reason.clone().unwrap_or("Error".into()), Some(exit(ended))),
        _ => return None,
    };
    Some(Trouble {
        reason,
        detail: format!("container {}{}", container.name, detail.map(|d| format!(": {d}")).unwrap_or_default()),
    })
}
