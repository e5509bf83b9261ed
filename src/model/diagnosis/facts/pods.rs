//! A Pod, and the earliest step of its life at which it is stuck.

use std::collections::BTreeMap;

use k8s_openapi::{api::core::v1 as core, jiff::Timestamp};

use super::ObjectName;
use crate::model::{
    names::Labels,
    phrases::words,
    service::{IpFamily, Protocol},
};

/// Proxies that a mesh injects. They declare ports of their own, which say nothing about the application's.
const INJECTED: [&str; 5] = ["istio-proxy", "linkerd-proxy", "kuma-sidecar", "consul-dataplane", "daprd"];
const PULL_FAILURES: [&str; 7] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "ErrImageNeverPull",
    "ImageInspectError",
    "RegistryUnavailable",
    "SignatureValidationFailed",
];
const CONFIG_FAILURES: [&str; 3] = ["CreateContainerConfigError", "CreateContainerError", "RunContainerError"];

#[derive(Clone, Debug)]
pub struct Pod {
    pub name: String,
    pub uid: String,
    pub labels: Labels,
    /// The workload or other controller that made it.
    pub owner: Option<ObjectName>,
    pub created: Option<Timestamp>,
    pub node: Option<String>,
    pub uses_host_network: bool,
    /// The families of its IPs.
    pub families: Vec<IpFamily>,
    pub ports: Vec<ContainerPort>,
    /// The names of its PersistentVolumeClaims.
    pub claims: Vec<String>,
    /// `None` if the Pod is ready.
    pub trouble: Option<Trouble>,
}

#[derive(Clone, Debug)]
pub struct ContainerPort {
    pub name: Option<String>,
    pub number: i32,
    pub protocol: Protocol,
    pub is_injected: bool,
}

#[derive(Clone, Debug)]
pub struct Container {
    pub name: String,
    pub is_init: bool,
}

#[derive(Clone, Debug)]
pub enum Trouble {
    /// It is being deleted, or has finished.
    Leaving {
        state: String,
    },
    /// `words` are the scheduler's, if it has tried.
    Unscheduled {
        words: Option<String>,
    },
    /// It has a Node, and no container has started.
    Starting,
    ImagePull {
        container: Container,
        image: String,
        words: String,
    },
    Config {
        container: Container,
        words: String,
    },
    Crashing(Crash),
    Initializing {
        container: Container,
    },
    /// The container runs, and has not passed its probe.
    NotReady {
        container: Container,
    },
    ReadinessGate {
        gate: String,
        words: String,
    },
    Other {
        state: String,
    },
}

#[derive(Clone, Debug)]
pub struct Crash {
    pub container: Container,
    /// Such as "CrashLoopBackOff: exited with code 137, OOMKilled".
    pub exit: String,
    pub restarts: i32,
    /// What the container wrote as its termination message.
    pub message: String,
    /// Whether a later run has been started or scheduled, so that the crash's log is the previous one.
    pub is_over: bool,
    pub running_since: Option<Timestamp>,
}

/// The labels of a namespace's Pods.
#[derive(Clone, Debug, Default)]
pub struct PodLabels {
    /// How many Pods have each set of labels.
    pub sets: BTreeMap<Labels, usize>,
    /// The namespace has more Pods than these.
    pub truncated: bool,
}

impl PodLabels {
    pub fn new(pods: impl IntoIterator<Item = Labels>, truncated: bool) -> Self {
        let mut sets = BTreeMap::new();
        for labels in pods {
            *sets.entry(labels).or_default() += 1;
        }
        Self { sets, truncated }
    }
}

impl std::fmt::Display for Container {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}container {}", if self.is_init { "init " } else { "" }, self.name)
    }
}

/// Whether a Service that selects the Pod would send it traffic.
pub fn is_ready(pod: &core::Pod) -> bool {
    trouble(pod).is_none()
}

impl From<core::Pod> for Pod {
    fn from(pod: core::Pod) -> Self {
        let trouble = trouble(&pod);
        let owner = owner(&pod);
        let spec = pod.spec.unwrap_or_default();
        let name = pod.metadata.name.unwrap_or_default();
        let ips = pod.status.iter().flat_map(|status| status.pod_ips.iter().flatten());
        Self {
            uid: pod.metadata.uid.unwrap_or_default(),
            labels: pod.metadata.labels.unwrap_or_default(),
            owner,
            created: pod.metadata.creation_timestamp.map(|time| time.0),
            uses_host_network: spec.host_network == Some(true),
            families: ips.map(|ip| IpFamily::of(&ip.ip)).collect(),
            ports: ports(&spec),
            claims: claims(&name, &spec),
            node: spec.node_name,
            name,
            trouble,
        }
    }
}

/// A Deployment or an Argo Rollout names each ReplicaSet after itself and a hash, which the Pods have as a label. That
/// saves reading the ReplicaSets.
fn owner(pod: &core::Pod) -> Option<ObjectName> {
    let owner = pod.metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))?;
    if owner.kind == "ReplicaSet" {
        for (kind, label) in [("Deployment", "pod-template-hash"), ("Rollout", "rollouts-pod-template-hash")] {
            let hash = pod.metadata.labels.as_ref().and_then(|labels| labels.get(label));
            if let Some(name) = hash.and_then(|hash| owner.name.strip_suffix(hash)?.strip_suffix('-')) {
                return Some(ObjectName::new(kind, name));
            }
        }
    }
    Some(ObjectName::new(&owner.kind, &owner.name))
}

/// A sidecar is an init container that keeps running.
fn sidecars(spec: &core::PodSpec) -> impl Iterator<Item = &core::Container> {
    spec.init_containers.iter().flatten().filter(|init| init.restart_policy.as_deref() == Some("Always"))
}

fn ports(spec: &core::PodSpec) -> Vec<ContainerPort> {
    let of_container = |container: &core::Container| -> Vec<ContainerPort> {
        let port = |port: &core::ContainerPort| ContainerPort {
            name: port.name.clone(),
            number: port.container_port,
            protocol: port.protocol.clone().map(Protocol::from).unwrap_or_default(),
            is_injected: INJECTED.contains(&container.name.as_str()),
        };
        container.ports.iter().flatten().map(port).collect()
    };
    spec.containers.iter().chain(sidecars(spec)).flat_map(of_container).collect()
}

fn claims(pod: &str, spec: &core::PodSpec) -> Vec<String> {
    let claim = |volume: &core::Volume| match (&volume.persistent_volume_claim, &volume.ephemeral) {
        (Some(claim), _) => Some(claim.claim_name.clone()),
        (None, Some(_)) => Some(format!("{pod}-{}", volume.name)),
        (None, None) => None,
    };
    spec.volumes.iter().flatten().filter_map(claim).collect()
}

/// "Reason: message", or whichever of the two there is.
fn said(reason: Option<&str>, message: Option<&str>) -> String {
    let parts: Vec<&str> = [reason, message].into_iter().flatten().filter(|part| !part.is_empty()).collect();
    words(&parts.join(": "), 400)
}

fn trouble(pod: &core::Pod) -> Option<Trouble> {
    let (no_spec, no_status) = Default::default();
    let spec = pod.spec.as_ref().unwrap_or(&no_spec);
    let status = pod.status.as_ref().unwrap_or(&no_status);
    let condition = |kind: &str| status.conditions.iter().flatten().find(|condition| condition.type_ == kind);
    let words_of = |condition: &core::PodCondition| said(condition.reason.as_deref(), condition.message.as_deref());

    if pod.metadata.deletion_timestamp.is_some() {
        return Some(Trouble::Leaving { state: "Terminating".into() });
    }
    if let Some(phase @ ("Succeeded" | "Failed")) = status.phase.as_deref() {
        return Some(Trouble::Leaving {
            state: said(status.reason.as_deref().or(Some(phase)), status.message.as_deref()),
        });
    }
    if condition("Ready").is_some_and(|ready| ready.status == "True") {
        return None;
    }
    if spec.node_name.is_none() {
        let refusal = condition("PodScheduled").filter(|scheduled| scheduled.status == "False");
        return Some(Trouble::Unscheduled { words: refusal.map(words_of) });
    }
    if let Some(trouble) = containers_trouble(spec, status) {
        return Some(trouble);
    }
    let has_started = status.phase.as_deref() == Some("Running");
    if !has_started {
        return Some(Trouble::Starting);
    }
    for gate in spec.readiness_gates.iter().flatten().map(|gate| &gate.condition_type) {
        let words = match condition(gate) {
            Some(condition) if condition.status == "True" => continue,
            Some(condition) => said(Some(&condition.status), Some(&words_of(condition))),
            None => "nothing has set its condition".into(),
        };
        return Some(Trouble::ReadinessGate { gate: gate.clone(), words });
    }
    let state = condition("Ready").map(words_of).filter(|state| !state.is_empty());
    // When a Node stops reporting, its Pods are marked as not ready, and their containers stay as they last were.
    let has_ready_containers = status.container_statuses.iter().flatten().any(|container| container.ready);
    let state = state.unwrap_or_else(|| match spec.node_name.as_deref().filter(|_| has_ready_containers) {
        Some(node) => format!("NotReady though its containers are ready, so check its Node {}", words(node, 253)),
        None => "NotReady".into(),
    });
    Some(Trouble::Other { state })
}

/// A container that has failed comes before one that merely takes its time.
fn containers_trouble(spec: &core::PodSpec, status: &core::PodStatus) -> Option<Trouble> {
    let inits = status.init_container_statuses.iter().flatten().map(|status| (status, true));
    let all = inits.chain(status.container_statuses.iter().flatten().map(|status| (status, false)));
    let unready = || all.clone().filter(|(status, _)| !status.ready);
    let container = |status: &core::ContainerStatus, is_init| Container { name: status.name.clone(), is_init };

    if let Some(failure) = unready().find_map(|(status, is_init)| failure(spec, status, container(status, is_init))) {
        return Some(failure);
    }
    let (running, is_init) =
        unready().find(|(status, _)| status.state.as_ref().is_some_and(|state| state.running.is_some()))?;
    let is_sidecar = sidecars(spec).any(|sidecar| sidecar.name == running.name);
    let container = container(running, is_init);
    Some(if is_init && !is_sidecar { Trouble::Initializing { container } } else { Trouble::NotReady { container } })
}

fn failure(spec: &core::PodSpec, status: &core::ContainerStatus, container: Container) -> Option<Trouble> {
    let state = status.state.as_ref()?;
    let reason = state.waiting.as_ref().and_then(|waiting| waiting.reason.as_deref());
    let waiting_words = || said(reason, state.waiting.as_ref().and_then(|waiting| waiting.message.as_deref()));
    match reason {
        Some(reason) if PULL_FAILURES.contains(&reason) => {
            let wanted =
                spec.containers.iter().chain(spec.init_containers.iter().flatten()).find(|c| c.name == status.name);
            let image = words(wanted.and_then(|wanted| wanted.image.as_deref()).unwrap_or(&status.image), 200);
            return Some(Trouble::ImagePull { container, image, words: waiting_words() });
        }
        Some(reason) if CONFIG_FAILURES.contains(&reason) => {
            return Some(Trouble::Config { container, words: waiting_words() });
        }
        _ => {}
    }

    let is_looping = reason == Some("CrashLoopBackOff");
    let last = status.last_state.as_ref().and_then(|last| last.terminated.as_ref());
    let ended = match &state.terminated {
        // An init container is meant to end, and so is a Job's.
        Some(ended) if ended.exit_code == 0 && (container.is_init || last.is_none()) => return None,
        Some(ended) => Some(ended),
        None if is_looping => last,
        // Between two crashes the container runs, and looks like one that is slow to pass its probe.
        None if state.running.is_some() => Some(last.filter(|last| last.exit_code != 0 || !container.is_init)?),
        None => return None,
    };
    let exit = ended.map(|ended| {
        let reason = ended.reason.as_ref().map(|reason| format!(", {reason}")).unwrap_or_default();
        format!("exited with code {}{reason}", ended.exit_code)
    });
    Some(Trouble::Crashing(Crash {
        container,
        exit: said(reason.filter(|_| is_looping), exit.as_deref()),
        restarts: status.restart_count,
        message: words(ended.and_then(|ended| ended.message.as_deref()).unwrap_or_default(), 240),
        is_over: state.terminated.is_none(),
        running_since: state.running.as_ref().and_then(|running| running.started_at.as_ref()).map(|time| time.0),
    }))
}
