//! Plays the kubelet for one namespace: each scheduled Pod gets the status and events that a real one would give it,
//! and deleted Pods go away.
//!
//! A container's image says how it behaves; any image not named here runs and is ready. A Secret or ConfigMap that a
//! Pod needs must exist before the Pod does, as each Pod is looked at once.

use std::collections::HashSet;

use futures::StreamExt;
use k8s_openapi::{
    api::core::v1::Pod,
    jiff::{SignedDuration, Timestamp},
};
use kube::{
    Api,
    runtime::{WatchStreamExt, watcher},
};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::{World, plane::Plane, pods::next_pod_ips};

/// Is in CrashLoopBackOff after 4 restarts. It exits with code 3, and writes [`LAST_WORDS`] as its termination message, as
/// there is no log to read.
pub const CRASHES: &str = "crashes";
/// The same, but seen while it runs between two crashes.
pub const BETWEEN_CRASHES: &str = "between-crashes";
/// Runs in the namespace's first Pod that has it, and crashes in all others.
pub const RUNS_ONCE: &str = "runs-once";
/// Is not in the registry.
pub const NO_SUCH_IMAGE: &str = "registry.example.com/app:typo";
/// Runs, but its readiness probe gets a 503.
pub const UNHEALTHY: &str = "unhealthy";
/// As an init container, never ends.
pub const NEVER_ENDS: &str = "never-ends";
/// Its Pod gets no network.
pub const NO_SANDBOX: &str = "no-sandbox";

pub const HOW_IT_EXITS: &str = "exited with code 3";
pub const LAST_WORDS: &str = "DATABASE_URL is not set";

/// Runs Pods until it is dropped.
#[must_use]
pub struct Kubelet {
    _task: AbortOnDropHandle<()>,
}

impl World {
    pub fn kubelet(&self) -> Kubelet {
        let runner = Runner {
            plane: self.plane().clone(),
            core_api: self.path(""),
            started: HashSet::new(),
            has_run_once: false,
        };
        let pods = Api::namespaced(self.plane().client(), &self.ns);
        Kubelet { _task: AbortOnDropHandle::new(tokio::spawn(runner.run(pods))) }
    }
}

struct Runner {
    plane: Plane,
    /// The path of the namespace in the core API.
    core_api: String,
    /// The UIDs of the Pods that have their status.
    started: HashSet<String>,
    has_run_once: bool,
}

/// One container's status, and the reason and message of the Warning event that goes with it.
struct Outcome {
    status: Value,
    warning: Option<(&'static str, String)>,
}

impl Runner {
    async fn run(mut self, pods: Api<Pod>) {
        let mut changes = watcher(pods, Default::default()).default_backoff().applied_objects().boxed();
        while let Some(change) = changes.next().await {
            let Ok(pod) = change else { continue };
            let pod = serde_json::to_value(pod).unwrap();
            if !pod["spec"]["nodeName"].is_string() {
                continue;
            }
            if pod["metadata"]["deletionTimestamp"].is_string() {
                // A StatefulSet's next Pod has the same name.
                let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}});
                self.write("DELETE", &format!("pods/{}", text(&pod["metadata"]["name"])), options).await;
            } else if self.started.insert(text(&pod["metadata"]["uid"]).into()) {
                self.start(&pod).await;
            }
        }
    }

    /// The Pod may have gone, or been replaced, since it was seen.
    async fn write(&self, method: &str, path: &str, body: Value) {
        if let Err(error) = self.plane.send(method, &format!("{}{path}", self.core_api), &body).await {
            assert!(error.contains("not found") || error.to_lowercase().contains("uid"), "{method} {path}: {error}");
        }
    }

    async fn start(&mut self, pod: &Value) {
        let spec = &pod["spec"];
        let no_sandbox = self.sandbox_failure(spec).await;
        let waits_for = if list(&spec["initContainers"]).is_empty() { "ContainerCreating" } else { "PodInitializing" };

        let mut initialized = true;
        let mut init_statuses = Vec::new();
        for container in list(&spec["initContainers"]) {
            let may_start = initialized && no_sandbox.is_none();
            let outcome = if may_start { self.run_container(container, true).await } else { waiting(waits_for, None) };
            initialized &= outcome.status["ready"] == true;
            init_statuses.push(self.report(pod, "initContainers", container, outcome).await);
        }
        let mut statuses = Vec::new();
        for container in list(&spec["containers"]) {
            let may_start = initialized && no_sandbox.is_none();
            let outcome = if may_start { self.run_container(container, false).await } else { waiting(waits_for, None) };
            statuses.push(self.report(pod, "containers", container, outcome).await);
        }

        let has_started = |status: &Value| status["state"]["running"].is_object() || status["restartCount"] != 0;
        let mut status = json!({
            "phase": if statuses.iter().all(has_started) { "Running" } else { "Pending" },
            "startTime": now(),
            "conditions": conditions(spec, no_sandbox.is_none(), initialized, &statuses),
            "initContainerStatuses": init_statuses,
            "containerStatuses": statuses,
        });
        if let Some((reason, message)) = no_sandbox {
            self.warn(pod, None, reason, &message).await;
        } else {
            let (v4, v6) = next_pod_ips();
            status["podIP"] = json!(v4);
            status["podIPs"] = json!([{"ip": v4}, {"ip": v6}]);
        }
        let patch = json!({"metadata": {"uid": pod["metadata"]["uid"]}, "status": status});
        self.write("PATCH", &format!("pods/{}/status", text(&pod["metadata"]["name"])), patch).await;
    }

    /// What keeps all of the Pod's containers from starting. Only an event tells of it.
    async fn sandbox_failure(&self, spec: &Value) -> Option<(&'static str, String)> {
        for volume in list(&spec["volumes"]) {
            let Some(name) = volume["configMap"]["name"].as_str() else { continue };
            if self.plane.get(&format!("{}configmaps/{name}", self.core_api)).await.is_none() {
                let volume = &volume["name"];
                let message = format!("MountVolume.SetUp failed for volume {volume} : configmap {name:?} not found");
                return Some(("FailedMount", message));
            }
        }
        let message = "Failed to create pod sandbox: rpc error: code = Unknown desc = no IP addresses available";
        let fails = list(&spec["containers"]).iter().any(|container| container["image"] == NO_SANDBOX);
        fails.then(|| ("FailedCreatePodSandBox", message.into()))
    }

    async fn config_error(&self, container: &Value) -> Option<String> {
        for variable in list(&container["env"]) {
            let reference = &variable["valueFrom"]["secretKeyRef"];
            let Some(name) = reference["name"].as_str() else { continue };
            let Some(secret) = self.plane.get(&format!("{}secrets/{name}", self.core_api)).await else {
                return Some(format!("secret {name:?} not found"));
            };
            let key = text(&reference["key"]);
            if secret["data"][key].is_null() {
                return Some(format!(
                    "couldn't find key {key} in Secret {}/{name}",
                    text(&secret["metadata"]["namespace"])
                ));
            }
        }
        None
    }

    async fn run_container(&mut self, container: &Value, is_init: bool) -> Outcome {
        if let Some(error) = self.config_error(container).await {
            let warning = Some(("Failed", format!("Error: {error}")));
            return Outcome { warning, ..waiting("CreateContainerConfigError", Some(error)) };
        }
        let is_sidecar = container["restartPolicy"] == "Always";
        match text(&container["image"]) {
            RUNS_ONCE if !self.has_run_once => {
                self.has_run_once = true;
                running(true)
            }
            CRASHES | RUNS_ONCE => crashed(waiting("CrashLoopBackOff", Some("back-off 1m20s restarting".into()))),
            BETWEEN_CRASHES => crashed(running(false)),
            NO_SUCH_IMAGE => Outcome {
                warning: Some(("Failed", format!("Failed to pull image {NO_SUCH_IMAGE:?}: manifest unknown"))),
                ..waiting("ImagePullBackOff", Some(format!("Back-off pulling image {NO_SUCH_IMAGE:?}")))
            },
            UNHEALTHY => Outcome {
                warning: Some(("Unhealthy", "Readiness probe failed: HTTP probe failed with statuscode: 503".into())),
                ..running(false)
            },
            NEVER_ENDS => running(false),
            _ if is_init && !is_sidecar => {
                let state = json!({"terminated": {"exitCode": 0, "reason": "Completed", "finishedAt": now()}});
                Outcome { status: json!({"state": state, "ready": true, "restartCount": 0}), warning: None }
            }
            _ => running(true),
        }
    }

    /// Writes the outcome's event, and returns the container's whole status.
    async fn report(&self, pod: &Value, field: &str, container: &Value, outcome: Outcome) -> Value {
        if let Some((reason, message)) = outcome.warning {
            let field_path = format!("spec.{field}{{{}}}", text(&container["name"]));
            self.warn(pod, Some(field_path), reason, &message).await;
        }
        let mut status = outcome.status;
        status["name"] = container["name"].clone();
        status["image"] = container["image"].clone();
        status["started"] = json!(status["state"]["running"].is_object());
        status
    }

    async fn warn(&self, pod: &Value, field_path: Option<String>, reason: &str, message: &str) {
        let metadata = &pod["metadata"];
        let event = json!({
            "metadata": {"generateName": format!("{}-", text(&metadata["name"]))},
            "involvedObject": {
                "apiVersion": "v1",
                "kind": "Pod",
                "namespace": metadata["namespace"],
                "name": metadata["name"],
                "uid": metadata["uid"],
                "fieldPath": field_path,
            },
            "source": {"component": "kubelet"},
            "type": "Warning",
            "reason": reason,
            "message": message,
            "count": 5,
            "firstTimestamp": now(),
            "lastTimestamp": now(),
        });
        self.write("POST", "events", event).await;
    }
}

fn waiting(reason: &str, message: Option<String>) -> Outcome {
    let state = json!({"waiting": {"reason": reason, "message": message}});
    Outcome { status: json!({"state": state, "ready": false, "restartCount": 0}), warning: None }
}

fn running(ready: bool) -> Outcome {
    let state = json!({"running": {"startedAt": now()}});
    Outcome { status: json!({"state": state, "ready": ready, "restartCount": 0}), warning: None }
}

fn crashed(mut outcome: Outcome) -> Outcome {
    // It is never tried again. With no time for the start of its run, a wait does not hold out for that.
    let end = json!({"exitCode": 3, "reason": "Error", "message": LAST_WORDS, "finishedAt": now()});
    outcome.status["lastState"] = json!({"terminated": end});
    outcome.status["restartCount"] = json!(4);
    outcome.warning = Some(("BackOff", "Back-off restarting failed container".into()));
    outcome
}

fn conditions(spec: &Value, has_sandbox: bool, initialized: bool, containers: &[Value]) -> Value {
    let condition = |kind: &str, failure: Option<(&str, String)>| match failure {
        // So that no test has to wait for its Pods to settle.
        None => json!({"type": kind, "status": "True", "lastTransitionTime": ago(60)}),
        Some((reason, message)) => {
            json!({"type": kind, "status": "False", "reason": reason, "message": message, "lastTransitionTime": now()})
        }
    };
    let unready: Vec<&str> = containers.iter().filter(|c| c["ready"] == false).map(|c| text(&c["name"])).collect();
    let unready = (!unready.is_empty())
        .then(|| ("ContainersNotReady", format!("containers with unready status: [{}]", unready.join(" "))));
    let gated = list(&spec["readinessGates"]).first().map(|gate| {
        let message =
            format!("corresponding condition of pod readiness gate {} does not exist.", gate["conditionType"]);
        ("ReadinessGatesNotReady", message)
    });
    json!([
        condition("PodReadyToStartContainers", (!has_sandbox).then(|| ("", String::new()))),
        condition("Initialized", (!initialized).then(|| ("ContainersNotInitialized", String::new()))),
        condition("Ready", unready.clone().or(gated)),
        condition("ContainersReady", unready),
        condition("PodScheduled", None),
    ])
}

fn now() -> String {
    ago(0)
}

fn ago(seconds: i64) -> String {
    (Timestamp::now() - SignedDuration::from_secs(seconds)).strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
