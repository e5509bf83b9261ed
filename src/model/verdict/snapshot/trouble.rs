//! Reads from a Pod's status the earliest step of its life at which it is stuck.

use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::util::intstr::IntOrString, jiff::Timestamp};

use super::{Afterwards, Container, Crash, Role, gist};
use crate::model::phrases::{clip, words};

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
/// The reasons with which a kubelet evicts a Pod or will not admit it, besides `OutOfcpu` and the like.
const REFUSALS: [&str; 11] = [
    "Evicted",
    "Preempting",
    "NodeAffinity",
    "NodeName",
    "NodePorts",
    "TaintToleration",
    "PodOSNotSupported",
    "SysctlForbidden",
    "AppArmor",
    "TopologyAffinityError",
    "UnexpectedAdmissionError",
];

#[derive(Clone, Debug)]
pub enum Trouble {
    /// It has been deleted, and should be gone by `due`.
    Terminating {
        due: Timestamp,
        /// A Job that gives up deletes the Pod that would tell why.
        crash: Option<Box<Crash>>,
    },
    Finished {
        state: String,
        /// Its kubelet evicted or rejected it.
        is_refused: bool,
        has_succeeded: bool,
        /// The run that ended it, if one failed.
        crash: Option<Box<Crash>>,
    },
    Gated {
        gates: Vec<String>,
    },
    /// `words` are the scheduler's, if it has tried.
    Unscheduled {
        scheduler: String,
        words: Option<String>,
    },
    /// It has a Node, and its containers have not all started.
    Starting {
        /// Its kubelet has written a status.
        is_taken_up: bool,
        /// The postStart hooks of those that have not.
        hooks: Vec<(Container, String)>,
    },
    ImagePull {
        container: Container,
        image: String,
        /// It is that of an image volume, and not the container's own.
        is_volume: bool,
        reason: String,
        why: String,
    },
    Config {
        container: Container,
        words: String,
    },
    Crashing(Box<Crash>),
    Initializing {
        container: Container,
    },
    /// The container runs, and has not passed its probe.
    NotReady {
        container: Container,
        since: Option<Timestamp>,
    },
    ReadinessGate {
        gate: String,
        words: String,
    },
    /// When a Node stops reporting, its Pods are marked as not ready, and their containers stay as they last were.
    NodeLost,
    Other {
        state: String,
    },
}

impl Trouble {
    pub fn container(&self) -> Option<&Container> {
        match self {
            Self::ImagePull { container, .. }
            | Self::Config { container, .. }
            | Self::Initializing { container }
            | Self::NotReady { container, .. } => Some(container),
            Self::Crashing(crash) => Some(&crash.container),
            _ => None,
        }
    }
}

/// Whether a Service that selects the Pod would send it traffic.
pub fn is_ready(pod: &core::Pod) -> bool {
    trouble(pod).is_none()
}

/// Whether the reason of a Pod's status or event says that its kubelet evicted or rejected it.
pub fn is_refusal(reason: &str) -> bool {
    reason.starts_with("OutOf") || REFUSALS.contains(&reason)
}

/// A sidecar is an init container that keeps running.
pub(super) fn sidecars(spec: &core::PodSpec) -> impl Iterator<Item = &core::Container> {
    spec.init_containers.iter().flatten().filter(|init| init.restart_policy.as_deref() == Some("Always"))
}

/// "Reason: message", or whichever of the two there is.
fn said(reason: Option<&str>, message: Option<&str>) -> String {
    let parts: Vec<&str> = [reason, message].into_iter().flatten().filter(|part| !part.is_empty()).collect();
    words(&parts.join(": "), 400)
}

/// How a hook ended, and the rest of the kubelet's error, which quotes what the hook printed.
fn split_hook_error(error: &str) -> (String, &str) {
    // It names the hook twice, and the Pod, before it gets to how the hook ended.
    let Some((_, rest)) = error.split_once("' exited with ") else {
        return (String::new(), error.split_once("error: ").map_or(error, |(_, rest)| rest));
    };
    let (code, output) = rest.split_once(':').unwrap_or((rest, ""));
    (code.parse().map(|code: i32| format!("exited with {code}")).unwrap_or_default(), output.trim())
}

/// A container's status, beside what its Pod's spec says.
#[derive(Clone, Copy)]
struct Reported<'a> {
    pod: &'a core::PodSpec,
    status: &'a core::ContainerStatus,
    is_init: bool,
}

fn containers<'a>(pod: &'a core::PodSpec, status: &'a core::PodStatus) -> impl Iterator<Item = Reported<'a>> + Clone {
    let inits = status.init_container_statuses.iter().flatten().map(|status| (status, true));
    let all = inits.chain(status.container_statuses.iter().flatten().map(|status| (status, false)));
    all.map(move |(status, is_init)| Reported { pod, status, is_init })
}

pub(super) fn restarts(pod: &core::Pod) -> Vec<Crash> {
    let (Some(spec), Some(status)) = (&pod.spec, &pod.status) else { return Vec::new() };
    let ready = containers(spec, status).filter(|container| container.status.ready && container.keeps_running());
    ready.filter_map(Reported::crash).filter(Crash::is_running).collect()
}

/// A container that is on its first run, and not ready yet.
pub(super) fn starting(pod: &core::Pod) -> Option<Container> {
    let is_starting = |c: &Reported| !c.status.ready && c.running().is_some() && c.status.restart_count == 0;
    containers(pod.spec.as_ref()?, pod.status.as_ref()?).find(is_starting).map(Reported::container)
}

pub(super) fn trouble(pod: &core::Pod) -> Option<Trouble> {
    let (no_spec, no_status) = (core::PodSpec::default(), core::PodStatus::default());
    let spec = pod.spec.as_ref().unwrap_or(&no_spec);
    let status = pod.status.as_ref().unwrap_or(&no_status);
    let condition = |kind: &str| status.conditions.iter().flatten().find(|condition| condition.type_ == kind);
    let words_of = |condition: &core::PodCondition| said(condition.reason.as_deref(), condition.message.as_deref());

    let failed_runs = || containers(spec, status).filter_map(Reported::crash).filter(|crash| crash.code != 0);
    let failed_run = || failed_runs().min_by_key(is_a_stopped_sidecar);
    if let Some(due) = &pod.metadata.deletion_timestamp {
        return Some(Trouble::Terminating { due: due.0, crash: failed_run().map(Box::new) });
    }
    if let Some(phase @ ("Succeeded" | "Failed")) = status.phase.as_deref() {
        return Some(Trouble::Finished {
            state: said(status.reason.as_deref().or(Some(phase)), status.message.as_deref()),
            has_succeeded: phase == "Succeeded",
            is_refused: status.reason.as_deref().is_some_and(is_refusal),
            crash: failed_run().filter(|_| phase == "Failed").map(Box::new),
        });
    }
    if condition("Ready").is_some_and(|ready| ready.status == "True") {
        return None;
    }
    if spec.node_name.is_none() {
        let gates: Vec<String> = spec.scheduling_gates.iter().flatten().map(|gate| gate.name.clone()).collect();
        if !gates.is_empty() {
            return Some(Trouble::Gated { gates });
        }
        let refusal = condition("PodScheduled").filter(|scheduled| scheduled.status == "False");
        let scheduler = words(spec.scheduler_name.as_deref().unwrap_or("default-scheduler"), 253);
        return Some(Trouble::Unscheduled { scheduler, words: refusal.map(words_of) });
    }
    if let Some(trouble) = containers_trouble(spec, status) {
        return Some(trouble);
    }
    if let Some(trouble) = held_open(spec, status) {
        return Some(trouble);
    }
    let waiting: Vec<Reported> = containers(spec, status).filter(|container| container.waiting().is_some()).collect();
    if status.phase.as_deref() != Some("Running") || !waiting.is_empty() {
        let hooks = waiting.iter().filter_map(|waiting| Some((waiting.container(), waiting.hook()?))).collect();
        return Some(Trouble::Starting { is_taken_up: status.container_statuses.is_some(), hooks });
    }
    for gate in spec.readiness_gates.iter().flatten().map(|gate| &gate.condition_type) {
        let words = match condition(gate) {
            Some(condition) if condition.status == "True" => continue,
            Some(condition) => said(Some(&condition.status), Some(&words_of(condition))),
            None => "nothing has set its condition".into(),
        };
        return Some(Trouble::ReadinessGate { gate: gate.clone(), words });
    }
    Some(match condition("Ready").map(words_of).filter(|state| !state.is_empty()) {
        Some(state) => Trouble::Other { state },
        None if containers(spec, status).any(|container| container.status.ready) => Trouble::NodeLost,
        None => Trouble::Other { state: "NotReady".into() },
    })
}

/// The kubelet stops the sidecars once the other containers have ended, so how those ended comes first.
fn is_a_stopped_sidecar(crash: &Crash) -> bool {
    crash.container.role == Role::Sidecar && crash.may_have_been_stopped()
}

/// A Job's Pod ends only when all of its containers have, so one that is meant as a sidecar holds it open.
fn held_open(spec: &core::PodSpec, status: &core::PodStatus) -> Option<Trouble> {
    let mut main = containers(spec, status).filter(|container| !container.is_init);
    let finished =
        main.clone().find(|container| container.ended().is_some_and(|ended| ended.exit_code == 0))?.container();
    let running = main.find(|container| container.running().is_some())?.container();
    let remedy = "if that is a sidecar, make it an init container with restartPolicy: Always";
    Some(Trouble::Other { state: format!("{running} still runs, though {finished} has finished; {remedy}") })
}

/// A container that has failed comes before one that merely takes its time, and one that is down before one that runs.
fn containers_trouble(spec: &core::PodSpec, status: &core::PodStatus) -> Option<Trouble> {
    let unready = containers(spec, status).filter(|container| !container.status.ready);
    let failures = unready.clone().filter_map(Reported::failure);
    let rank = |failure: &Trouble| match failure {
        Trouble::Crashing(crash) => (crash.is_running(), is_a_stopped_sidecar(crash)),
        _ => (false, false),
    };
    if let Some(failure) = failures.min_by_key(rank) {
        return Some(failure);
    }
    let (running, state) = unready.into_iter().find_map(|container| Some((container, container.running()?)))?;
    let container = running.container();
    Some(match running.keeps_running() {
        true => Trouble::NotReady { container, since: state.started_at.as_ref().map(|time| time.0) },
        false => Trouble::Initializing { container },
    })
}

impl<'a> Reported<'a> {
    fn container(self) -> Container {
        let role = match (self.is_init, self.keeps_running()) {
            (false, _) => Role::Main,
            (true, true) => Role::Sidecar,
            (true, false) => Role::Init,
        };
        Container { name: self.status.name.clone(), role }
    }

    fn spec(self) -> Option<&'a core::Container> {
        self.pod.containers.iter().chain(self.pod.init_containers.iter().flatten()).find(|c| c.name == self.status.name)
    }

    fn keeps_running(self) -> bool {
        !self.is_init || sidecars(self.pod).any(|sidecar| sidecar.name == self.status.name)
    }

    fn waiting(self) -> Option<&'a core::ContainerStateWaiting> {
        self.status.state.as_ref()?.waiting.as_ref()
    }

    fn running(self) -> Option<&'a core::ContainerStateRunning> {
        self.status.state.as_ref()?.running.as_ref()
    }

    fn ended(self) -> Option<&'a core::ContainerStateTerminated> {
        self.status.state.as_ref()?.terminated.as_ref()
    }

    fn last_run(self) -> Option<&'a core::ContainerStateTerminated> {
        self.status.last_state.as_ref()?.terminated.as_ref()
    }

    fn hook(self) -> Option<String> {
        let hook = self.spec()?.lifecycle.as_ref()?.post_start.as_ref()?;
        let what = match (&hook.exec, &hook.http_get, &hook.sleep) {
            (Some(exec), ..) => exec.command.as_deref().unwrap_or_default().join(" "),
            (_, Some(get), _) => {
                let port = match &get.port {
                    IntOrString::Int(number) => number.to_string(),
                    IntOrString::String(name) => name.clone(),
                };
                format!("GET {} on port {port}", get.path.as_deref().unwrap_or("/"))
            }
            (.., Some(sleep)) => format!("sleep {}", sleep.seconds),
            _ => String::new(),
        };
        Some(words(&what, 80))
    }

    fn failure(self) -> Option<Trouble> {
        let container = self.container();
        let reason = self.waiting().and_then(|waiting| waiting.reason.as_deref()).unwrap_or_default();
        let message = self.waiting().and_then(|waiting| waiting.message.as_deref()).unwrap_or_default();
        if PULL_FAILURES.contains(&reason) {
            // Every container reports the failure of an image volume as its own.
            let mut volumes = self.pod.volumes.iter().flatten().filter_map(|v| v.image.as_ref()?.reference.as_deref());
            let volume = volumes.find(|image| message.contains(&format!("{image}\"")));
            let image = volume.or(self.spec().and_then(|spec| spec.image.as_deref())).unwrap_or(&self.status.image);
            let (image, reason, why) = (words(image, 200), reason.into(), gist(message));
            return Some(Trouble::ImagePull { container, image, is_volume: volume.is_some(), reason, why });
        }
        if CONFIG_FAILURES.contains(&reason) {
            return Some(Trouble::Config {
                container,
                words: said(Some(reason), Some(&self.why_it_cannot_start(message))),
            });
        }
        // A command that cannot be run passes through the states of a crash too.
        let ended = self.ended().or(self.last_run());
        if let Some(ended) = ended.filter(|ended| ended.reason.as_deref() == Some("StartError"))
            && self.running().is_none()
        {
            let why = self.why_it_cannot_start(ended.message.as_deref().unwrap_or_default());
            return Some(Trouble::Config { container, words: said(Some("RunContainerError"), Some(&why)) });
        }
        self.crash().map(|crash| Trouble::Crashing(Box::new(crash)))
    }

    /// The runtime quotes the program's name with its variables filled in, and those may come from a Secret.
    fn why_it_cannot_start(self, error: &str) -> String {
        let program = self.spec().and_then(|spec| spec.command.iter().chain(&spec.args).flatten().next());
        match program.filter(|program| program.contains("$(") && error.contains("exec")) {
            Some(program) => format!("the program {} cannot be run", words(program, 200)),
            None => gist(error),
        }
    }

    fn crash(self) -> Option<Crash> {
        let state = self.status.state.as_ref()?;
        let reason = self.waiting().and_then(|waiting| waiting.reason.as_deref());
        let policy = self.pod.restart_policy.as_deref().unwrap_or("Always");
        let (ended, afterwards) = match (&state.terminated, &state.running, reason) {
            (Some(ended), ..) if policy == "Never" => (Some(ended), Afterwards::StaysDown),
            (Some(ended), ..) => (Some(ended), Afterwards::Exited),
            (_, Some(running), _) => {
                (Some(self.last_run()?), Afterwards::Running { since: running.started_at.as_ref().map(|time| time.0) })
            }
            (.., Some("CrashLoopBackOff" | "PostStartHookError")) => (self.last_run(), Afterwards::BackingOff),
            _ => return None,
        };
        // An init container is meant to end, and so is a Job's.
        let is_meant_to_end = if self.is_init { !self.keeps_running() } else { policy != "Always" };
        if is_meant_to_end && ended.is_some_and(|ended| ended.exit_code == 0) {
            return None;
        }
        let exit = ended.map(|ended| {
            let reason = ended.reason.as_ref().map(|reason| format!(", {reason}")).unwrap_or_default();
            format!("exited with code {}{reason}", ended.exit_code)
        });
        let hook_error = self.waiting().filter(|_| reason == Some("PostStartHookError"));
        let hook_error = hook_error.map(|waiting| split_hook_error(waiting.message.as_deref().unwrap_or_default()));
        let last_words = ended.and_then(|ended| ended.message.as_deref()).unwrap_or_default();
        Some(Crash {
            container: self.container(),
            exit: said(reason.filter(|&reason| reason == "CrashLoopBackOff"), exit.as_deref()),
            code: ended.map_or(0, |ended| ended.exit_code),
            restarts: self.status.restart_count,
            output: clip(hook_error.as_ref().map_or(last_words, |(_, output)| output), 4_096),
            hook: self.hook(),
            hook_error: hook_error.map(|(ending, _)| ending),
            started: ended.and_then(|ended| ended.started_at.as_ref()).map(|time| time.0),
            ended: ended.and_then(|ended| ended.finished_at.as_ref()).map(|time| time.0),
            afterwards,
        })
    }
}
