//! A Pod.

use std::{collections::BTreeMap, net::IpAddr};

use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::util::intstr::IntOrString, jiff::Timestamp};

use super::{
    Container, Crash, ObjectName, Trouble,
    trouble::{restarts, sidecars, starting, trouble},
};
use crate::model::{
    names::Labels,
    service::{IpFamily, Port, Protocol},
};

/// Proxies that a mesh injects. They declare ports of their own, which say nothing about the application's.
const INJECTED: [&str; 5] = ["istio-proxy", "linkerd-proxy", "kuma-sidecar", "consul-dataplane", "daprd"];
/// Of those, and of proxies that charts add, the ones that take all connections and answer for the app when it is down.
const MESH_PROXIES: [&str; 6] =
    ["istio-proxy", "linkerd-proxy", "kuma-sidecar", "consul-dataplane", "envoy", "envoy-sidecar"];
/// Istio's ambient mode does the same with no container.
const AMBIENT_ANNOTATION: &str = "ambient.istio.io/redirection";
const REVISION_LABELS: [&str; 3] = ["pod-template-hash", "rollouts-pod-template-hash", "controller-revision-hash"];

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
    pub ips: Vec<IpAddr>,
    pub ports: Vec<ContainerPort>,
    /// The numbers of the ports that its readiness and startup probes connect to.
    pub probed_ports: Vec<i32>,
    /// Those that keep running, but for a mesh's.
    pub servers: Vec<Server>,
    pub is_in_a_mesh: bool,
    /// The probes that run a command: the container's name, and `Readiness`, `Liveness` or `Startup`.
    pub exec_probes: Vec<(String, &'static str)>,
    /// The names of its PersistentVolumeClaims.
    pub claims: Vec<String>,
    /// `None` if the Pod is ready.
    pub trouble: Option<Trouble>,
    /// When it last became ready or unready, or else was created.
    pub since: Option<Timestamp>,
    /// The last failed run of each container or sidecar that is ready again.
    pub restarts: Vec<Crash>,
    /// How often its containers have been started again, all together.
    pub restart_count: i32,
    /// A container that has never failed, and is not ready yet.
    pub starting: Option<Container>,
}

#[derive(Clone, Debug)]
pub struct ContainerPort {
    pub name: Option<String>,
    pub number: i32,
    pub protocol: Protocol,
    pub is_injected: bool,
    pub container: String,
}

/// A container that may listen on a port.
#[derive(Clone, Debug)]
pub struct Server {
    name: String,
    pub has_readiness_probe: bool,
    /// Its image is Redis or Valkey.
    pub is_redis: bool,
}

/// The labels of a namespace's Pods.
#[derive(Clone, Debug, Default)]
pub struct PodLabels {
    /// How many Pods have each set of labels.
    pub sets: BTreeMap<Labels, usize>,
}

impl PodLabels {
    pub fn new(pods: impl IntoIterator<Item = Labels>) -> Self {
        let mut sets = BTreeMap::new();
        for labels in pods {
            *sets.entry(labels).or_default() += 1;
        }
        Self { sets }
    }
}

impl Pod {
    pub fn object(&self) -> ObjectName {
        ObjectName::new("Pod", &self.name)
    }

    /// Its owner, or the Pod itself if it has none.
    pub fn workload(&self) -> ObjectName {
        self.owner.clone().unwrap_or_else(|| self.object())
    }

    /// The hash of the version of its workload's template that it was made from.
    pub fn revision(&self) -> Option<&str> {
        REVISION_LABELS.iter().find_map(|&label| self.labels.get(label)).map(String::as_str)
    }

    /// Its ports that have the name which `port` targets. The first one gets the traffic.
    pub fn ports_named_by(&self, port: &Port) -> impl Iterator<Item = &ContainerPort> {
        self.ports.iter().filter(|own| {
            own.name.is_some() && own.name.as_deref() == port.target_name() && own.protocol == port.protocol
        })
    }

    /// The number of its port that `port` leads to.
    pub fn target_of(&self, port: &Port) -> Option<i32> {
        port.target_number().or_else(|| Some(self.ports_named_by(port).next()?.number))
    }

    /// The container that declares the port, or if none does, all that may be the one.
    pub fn servers_of(&self, number: i32) -> impl Iterator<Item = &Server> {
        let declaring = self.ports.iter().find(|port| port.number == number).map(|port| &port.container);
        self.servers.iter().filter(move |server| declaring.is_none_or(|name| *name == server.name))
    }

    /// Its IP in the first of these families in which it has one.
    pub fn ip_among(&self, families: &[IpFamily]) -> Option<IpAddr> {
        families.iter().find_map(|family| self.ips.iter().copied().find(|&ip| IpFamily::from(ip) == *family))
    }

    /// Whether it has IPs, and none that a Service of these families could use.
    pub fn is_outside(&self, families: &[IpFamily]) -> bool {
        !self.ips.is_empty() && !families.is_empty() && self.ip_among(families).is_none()
    }

    /// Whether it has neither finished nor been deleted.
    pub fn is_alive(&self) -> bool {
        !matches!(self.trouble, Some(Trouble::Terminating { .. } | Trouble::Finished { .. }))
    }
}

impl From<core::Pod> for Pod {
    fn from(pod: core::Pod) -> Self {
        let trouble = trouble(&pod);
        let restarts = restarts(&pod);
        let starting = starting(&pod);
        let owner = owner(&pod);
        let created = pod.metadata.creation_timestamp.map(|time| time.0);
        let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let ready = conditions.find(|condition| condition.type_ == "Ready");
        let since = ready.and_then(|ready| ready.last_transition_time.as_ref()).map(|time| time.0).or(created);
        let spec = pod.spec.unwrap_or_default();
        let name = pod.metadata.name.unwrap_or_default();
        let statuses =
            pod.status.iter().flat_map(|status| [&status.container_statuses, &status.init_container_statuses]);
        let restart_count = statuses.flatten().flatten().fold(0, |sum: i32, one| sum.saturating_add(one.restart_count));
        let is_ambient = pod
            .metadata
            .annotations
            .is_some_and(|all| all.get(AMBIENT_ANNOTATION).is_some_and(|value| value == "enabled"));
        let running = spec.containers.iter().chain(sidecars(&spec));
        let (proxies, servers): (Vec<_>, Vec<_>) =
            running.partition(|container| MESH_PROXIES.contains(&&*container.name));
        let ips = pod.status.iter().flat_map(|status| status.pod_ips.iter().flatten());
        Self {
            uid: pod.metadata.uid.unwrap_or_default(),
            labels: pod.metadata.labels.unwrap_or_default(),
            owner,
            created,
            since,
            restarts,
            restart_count,
            starting,
            uses_host_network: spec.host_network == Some(true),
            ips: ips.filter_map(|ip| ip.ip.parse().ok()).collect(),
            ports: ports(&spec),
            probed_ports: spec.containers.iter().chain(sidecars(&spec)).flat_map(probed_ports).collect(),
            is_in_a_mesh: is_ambient || (!proxies.is_empty() && !servers.is_empty()),
            servers: servers.into_iter().map(server).collect(),
            exec_probes: spec.containers.iter().chain(sidecars(&spec)).flat_map(exec_probes).collect(),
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

fn ports(spec: &core::PodSpec) -> Vec<ContainerPort> {
    let of_container = |container: &core::Container| -> Vec<ContainerPort> {
        let port = |port: &core::ContainerPort| ContainerPort {
            name: port.name.clone(),
            number: port.container_port,
            protocol: port.protocol.clone().map(Protocol::from).unwrap_or_default(),
            is_injected: INJECTED.contains(&container.name.as_str()),
            container: container.name.clone(),
        };
        container.ports.iter().flatten().map(port).collect()
    };
    spec.containers.iter().chain(sidecars(spec)).flat_map(of_container).collect()
}

fn server(container: &core::Container) -> Server {
    let repository = container.image.as_deref().and_then(|image| image.rsplit('/').next()?.split([':', '@']).next());
    let is_redis = |name: &str| (name.contains("redis") || name.contains("valkey")) && !name.contains("exporter");
    Server {
        name: container.name.clone(),
        has_readiness_probe: container.readiness_probe.is_some(),
        is_redis: repository.is_some_and(is_redis),
    }
}

fn probed_ports(container: &core::Container) -> impl Iterator<Item = i32> {
    [&container.readiness_probe, &container.startup_probe]
        .into_iter()
        .flatten()
        .filter_map(|probe| port_of(probe, container))
}

fn port_of(probe: &core::Probe, container: &core::Container) -> Option<i32> {
    let by_http = probe.http_get.as_ref().map(|get| (&get.host, &get.port));
    let Some((host, port)) = by_http.or(probe.tcp_socket.as_ref().map(|socket| (&socket.host, &socket.port))) else {
        return Some(probe.grpc.as_ref()?.port);
    };
    match port {
        _ if host.is_some() => None,
        IntOrString::Int(number) => Some(*number),
        IntOrString::String(name) => {
            Some(container.ports.iter().flatten().find(|own| own.name.as_ref() == Some(name))?.container_port)
        }
    }
}

fn exec_probes(container: &core::Container) -> impl Iterator<Item = (String, &'static str)> {
    let core::Container { name, readiness_probe, liveness_probe, startup_probe, .. } = container;
    let probes = [("Readiness", readiness_probe), ("Liveness", liveness_probe), ("Startup", startup_probe)];
    let by_exec = probes.into_iter().filter(|(_, probe)| probe.as_ref().is_some_and(|probe| probe.exec.is_some()));
    by_exec.map(|(kind, _)| (name.clone(), kind))
}

fn claims(pod: &str, spec: &core::PodSpec) -> Vec<String> {
    let claim = |volume: &core::Volume| match (&volume.persistent_volume_claim, &volume.ephemeral) {
        (Some(claim), _) => Some(claim.claim_name.clone()),
        (None, Some(_)) => Some(format!("{pod}-{}", volume.name)),
        (None, None) => None,
    };
    spec.volumes.iter().flatten().filter_map(claim).collect()
}
