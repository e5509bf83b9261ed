//! What a Pod's status says about why it is not ready.

use k8s_openapi::api::core::v1 as core;

use crate::model::service::IpFamily;

#[derive(Clone, Debug, Default)]
pub struct Pod {
    pub name: String,
    /// `None` if the Pod is ready.
    pub trouble: Option<Trouble>,
    /// The families of its IPs.
    pub families: Vec<IpFamily>,
    /// Each named container port and its protocol.
    pub ports: Vec<(String, String)>,
}

#[derive(Clone, Debug)]
pub struct Trouble {
    /// Such as "CrashLoopBackOff".
    pub reason: String,
    pub detail: String,
}

/// Whether a Service that selects the Pod would send it traffic.
pub fn is_ready(pod: &core::Pod) -> bool {
    trouble(pod).is_none()
}

pub fn summarize(pod: &core::Pod) -> Pod {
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
            .map(|ip| IpFamily::of(&ip.ip))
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
