//! The statuses that a scheduler and a kubelet give a Pod in trouble.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::cluster::memory::scenario::State;

/// What every simulated container has written.
pub const LOG: &str = "starting app 2.4.1\nreading the configuration\nfatal: DATABASE_URL is not set\n";

pub fn ago(seconds: i64) -> String {
    (Timestamp::now() - SignedDuration::from_secs(seconds)).strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

fn container(name: &str, state: Value) -> Value {
    json!([{"name": name, "state": state}])
}

fn waiting(reason: &str, message: &str) -> Value {
    container("app", json!({"waiting": {"reason": reason, "message": message}}))
}

fn after_failed_runs(mut statuses: Value, code: i32, lasted: i64) -> Value {
    // A simulated container is never tried again. With no time for the start of its run, a wait does not hold out for that.
    let started = (lasted > 0).then(|| ago(lasted + 1));
    let run = json!({"exitCode": code, "reason": "Error", "startedAt": started, "finishedAt": ago(1)});
    statuses[0]["lastState"] = json!({"terminated": run});
    statuses[0]["restartCount"] = 3.into();
    statuses
}

/// Returns the reason and message of an event about it.
pub fn put_in(state: State, pod: &mut Value, claim: &str) -> Option<(&'static str, &'static str)> {
    let backing_off = || waiting("CrashLoopBackOff", "back-off 40s restarting failed container");
    let running = |name| container(name, json!({"running": {"startedAt": ago(0)}}));
    let status = &mut pod["status"];
    match state {
        State::ImagePull | State::StalePod => {
            let message = "Back-off pulling image \"app:missing\": ErrImagePull: app:missing: not found";
            status["containerStatuses"] = waiting("ImagePullBackOff", message)
        }
        State::ConfigError => {
            status["containerStatuses"] = waiting("CreateContainerConfigError", "secret \"database\" not found")
        }
        State::Initializing => status["initContainerStatuses"] = running("migrate"),
        State::ProbeFailing => {
            status["containerStatuses"] = running("app");
            return Some(("Unhealthy", "Readiness probe failed: HTTP probe failed with statuscode: 503"));
        }
        State::MountFailed => {
            status["phase"] = "Pending".into();
            return Some((
                "FailedMount",
                "MountVolume.SetUp failed for volume \"config\" : configmap \"settings\" not found",
            ));
        }
        State::ReadinessGate => pod["spec"]["readinessGates"] = json!([{"conditionType": "example.com/registered"}]),
        State::Unschedulable | State::VolumePending => {
            let message = "0/2 nodes are available: 2 Insufficient cpu";
            status["conditions"] =
                json!([{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}]);
            pod["spec"]["nodeName"] = Value::Null;
            if state == State::VolumePending {
                pod["spec"]["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]);
            }
        }
        State::Evicted => {
            let message = "Pod ephemeral local storage usage exceeds the total limit of containers 1Mi. ";
            *status = json!({"phase": "Failed", "reason": "Evicted", "message": message});
        }
        State::JobFailed => {
            let ended =
                json!({"terminated": {"exitCode": 1, "reason": "Error", "startedAt": ago(1), "finishedAt": ago(0)}});
            *status = json!({"phase": "Failed", "containerStatuses": container("app", ended)});
            pod["spec"]["restartPolicy"] = "Never".into();
        }
        State::HookFailed => {
            status["containerStatuses"] = after_failed_runs(backing_off(), 137, 0);
            pod["spec"]["containers"][0]["lifecycle"] = json!({"postStart": {"exec": {"command": ["/register"]}}});
            return Some(("FailedPostStartHook", "PostStartHook failed"));
        }
        State::NodeLost | State::Restarting => {
            let mut statuses = running("app");
            statuses[0]["ready"] = true.into();
            status["containerStatuses"] =
                if state == State::Restarting { after_failed_runs(statuses, 1, 20) } else { statuses };
        }
        _ => status["containerStatuses"] = after_failed_runs(backing_off(), 1, 0),
    }
    None
}
