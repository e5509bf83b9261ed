//! The verdict for a caller who sets nothing.

use std::time::Duration;

use super::{
    check,
    rig::Row,
    trial::{Trial, time},
};
use crate::model::verdict::{Outcome, Policy};

const ROWS: &str = r#"
- {case: it has run for long, service: &web {spec: {ports: [{name: http, port: 80, targetPort: 8080}]}}, pods: [&app {spec: {containers: [{name: app}]}}], probes: &up {8080: answered}}
- {case: no selector and no endpoints, service: {spec: {selector: null}}, slices: [], pods: [], blockers: [NO_ENDPOINTS]}
- {case: the same but headless, service: {spec: {selector: null, clusterIP: None}}, slices: [], pods: [], warnings: [NO_ENDPOINTS]}
- {case: an ExternalName with a target, service: {spec: {type: ExternalName, externalName: db.example, selector: null, ports: [{port: 80, targetPort: 8080}]}}, slices: [], warnings: [EXTERNAL_NAME_PORT_UNMAPPED]}

- {case: just ready, at: 9, service: *web, pods: [&fresh {<<: *app, status: {conditions: [{type: Ready, status: "True", lastTransitionTime: 0}]}}], probes: *up, blockers: [SETTLING]}
- {case: ready for long enough, at: 11, service: *web, pods: [*fresh], probes: *up}
- {case: a Deployment that has gained a Pod, at: 1, service: *web, pods: [*fresh, &old {<<: *app, status: {conditions: [{type: Ready, status: "True", lastTransitionTime: -60}]}}], probes: *up}
- case: a StatefulSet that has
  at: 1
  service: *web
  pods: [{<<: *fresh, metadata: &member {ownerReferences: [{kind: StatefulSet, name: web, controller: true}]}}, {<<: *old, metadata: *member}]
  workloads: {StatefulSet: {}}
  probes: *up
  blockers: [SETTLING]

- {case: a refusal, service: *web, pods: [*app], probes: &refused {8080: refused}, blockers: [NOT_LISTENING], causes: [NOT_LISTENING], says: correct its targetPort}
- {case: the kubelet connects there itself, service: *web, pods: [{spec: {containers: [{name: app, readinessProbe: {tcpSocket: {port: 8080}}}]}}]}
- {case: a 500, service: *web, pods: [*app], probes: &failing {8080: "500"}, blockers: [SERVER_ERROR], causes: [SERVER_ERROR]}
- {case: a 500 beside a readiness probe, service: *web, pods: [{spec: {containers: [{name: app, readinessProbe: {exec: {command: [ok]}}}]}}], probes: *failing, warnings: [SERVER_ERROR]}
- case: a second port refuses
  service: &two {spec: {ports: [{name: http, port: 80, targetPort: 8080}, {name: https, port: 443, targetPort: 8443}]}}
  slices: &both [{ports: [{name: http, port: 8080}, {name: https, port: 8443}]}]
  pods: [*app]
  probes: &second {8080: answered, 8443: refused}
  warnings: [NOT_LISTENING]
- {case: and the caller names it, service: *two, slices: *both, ports: [https], pods: [*app], probes: *second, blockers: [NOT_LISTENING], causes: [NOT_LISTENING]}
- {case: a throttled probe, service: *web, pods: [*app], probes: &throttled {8080: "429"}, warnings: [NOT_PROBED], says: "429"}
- {case: which the caller will not accept, service: *web, pods: [*app], probes: *throttled, block_on: [NOT_PROBED], blockers: [NOT_PROBED]}
- {case: a tunnel's 502, service: *web, pods: [*app], probes: {8080: tunnel}, warnings: [NOT_PROBED], says: probably nothing listens}
- {case: no right to probe, service: *web, pods: [*app], probes: {8080: forbidden}, warnings: [NOT_PROBED], says: pods/proxy}
- {case: a mesh, service: *web, pods: [{spec: {containers: [{name: app}, {name: istio-proxy}]}}], warnings: [NOT_PROBED], says: mesh's proxy}

- case: a Pod that the slices and the Deployment still take for ready
  service: *web
  pods: [&lapsed {spec: {containers: [{name: app}]}, status: {conditions: [{type: Ready, status: "False"}], containerStatuses: [{name: app, state: {running: {}}}]}}]
  blockers: [SETTLING]
- {case: the same for the Deployment, member: Deployment, workloads: {Deployment: {}}, pods: [*lapsed], blockers: [SETTLING]}
- case: an eviction that the slices and the Deployment have yet to show
  service: *web
  pods: [{status: {phase: Failed, reason: Evicted, message: disk, conditions: []}}]
  blockers: [RESTARTING]
  causes: [EVICTED]

- {case: metrics of nothing, service: &metrics {spec: {clusterIP: None, ports: [{name: http-metrics, port: 10259}]}}, slices: &none [{endpoints: []}], pods: [], warnings: [NO_MATCHING_PODS]}
- {case: the same when it is asked about alone, is_one_service: true, service: *metrics, slices: *none, pods: [], blockers: [NO_MATCHING_PODS]}
- case: a headless Service with a port that no container has
  service: {spec: {clusterIP: None, ports: [{name: http, port: 80, targetPort: 8080}, {name: rpc, port: 81, targetPort: rpc}]}}
  pods: [*app]
  probes: *up
  warnings: [TARGET_PORT_UNRESOLVED]

- {case: another tag, member: Deployment, images: {app: "shop:2"}, pods: [], workloads: &one {Deployment: {spec: {template: {spec: {containers: [{name: app, image: "mirror.example/shop:1"}]}}}}}, blockers: [NOT_APPLIED], says: "shop:2"}
- {case: another registry, member: Deployment, images: {app: "shop:1"}, pods: [{}], workloads: *one}
- case: a paused canary whose new Pod is not ready
  member: Rollout
  pods: [{metadata: {labels: {pod-template-hash: null, rollouts-pod-template-hash: h}}, status: {conditions: [], containerStatuses: [{name: app, state: {running: {}}}]}}]
  workloads: {Rollout: {spec: {strategy: {canary: {steps: [{pause: {}}]}}}, status: {phase: Paused, currentPodHash: h, currentStepIndex: 0, pauseConditions: [{reason: CanaryPauseStep}]}}}
  blockers: [ROLLOUT_INCOMPLETE]
  causes: [PROBE_FAILING]
"#;

#[test]
fn ready_means_that_it_works() {
    check(ROWS, Row::usual_policy);
}

/// Each look is at its row's second. The wait begins with the first, and gives up after 60 s of one fault.
const WAITS: &str = r#"
- case: an answer that says nothing does not clear a refusal
  looks:
    - &refused {service: {spec: {ports: [{name: http, port: 80, targetPort: 8080}]}}, pods: [{spec: {containers: [{name: app}]}}], probes: {8080: refused}}
    - {<<: *refused, at: 5, probes: {8080: "429"}}
  ends: Waiting
- {case: an answer does, looks: [*refused, {<<: *refused, at: 5, probes: {8080: answered}}], ends: Ready}
- case: with no readiness probe, it may be slow to start
  looks:
    - &slow {<<: *refused, pods: [{spec: {containers: [{name: app}]}, status: &since-0 {conditions: [{type: Ready, status: "True", lastTransitionTime: 0}]}}]}
    - {<<: *slow, at: 75}
  ends: Waiting
- case: with one, it has started
  looks:
    - &started {<<: *refused, pods: [{spec: {containers: [{name: app, readinessProbe: {exec: {command: [ok]}}}]}, status: *since-0}]}
    - {<<: *started, at: 75}
  ends: Stuck
- case: a back-off that began before the wait
  looks:
    - &backing-off
      slices: &none [{endpoints: []}]
      pods: [{status: {conditions: [], containerStatuses: [{name: app, restartCount: 5, state: &waits {waiting: {reason: CrashLoopBackOff}}, lastState: {terminated: {exitCode: 1, startedAt: -9, finishedAt: -8}}}]}}]
    - {<<: *backing-off, at: 100}
  ends: Waiting
- case: and the next try fails too
  looks:
    - *backing-off
    - {at: 160, slices: *none, pods: [{status: {conditions: [], containerStatuses: [{name: app, restartCount: 6, state: *waits, lastState: {terminated: {exitCode: 1, startedAt: 152, finishedAt: 153}}}]}}]}
  ends: Stuck
- case: a Deployment is left paused
  looks: [&paused {member: Deployment, pods: [{}], workloads: {Deployment: {spec: {paused: true}, status: {updatedReplicas: 0}}}}, {<<: *paused, at: 70}]
  ends: Stuck
- case: a claim's StorageClass does not exist
  looks:
    - &no-class
      slices: *none
      claims: [data]
      pods: [{spec: {nodeName: null, volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]}, status: {phase: Pending, conditions: [{type: PodScheduled, status: "False", reason: Unschedulable, message: pod has unbound immediate PersistentVolumeClaims}]}}]
      events: [[PersistentVolumeClaim/data, ProvisioningFailed, 'storageclass.storage.k8s.io "fast" not found']]
    - {<<: *no-class, at: 70}
  ends: Stuck
- case: an analysis is inconclusive
  looks:
    - &inconclusive {member: Rollout, pods: [], workloads: {Rollout: {status: {phase: Paused, pauseConditions: [{reason: InconclusiveAnalysisRun}]}}}}
    - {<<: *inconclusive, at: 70}
  ends: Stuck
- case: a Rollout that borrows its selector has no Pods yet
  looks:
    - &borrowing
      slices: *none
      pods: []
      workloads:
        Deployment: {spec: {replicas: 0, selector: {matchLabels: {app: wbe}}}, status: {replicas: 0, updatedReplicas: 0}}
        Rollout: {spec: {selector: null, workloadRef: {kind: Deployment, name: web}}, status: {phase: Progressing, workloadObservedGeneration: "1"}}
    - {<<: *borrowing, at: 70}
  ends: Waiting
"#;

#[test]
fn a_wait_gives_up_only_on_what_has_failed_while_it_looked() {
    #[derive(serde::Deserialize)]
    struct Wait {
        case: String,
        looks: Vec<Row>,
        ends: String,
    }
    for Wait { case, looks, ends } in serde_saphyr::from_str::<Vec<Wait>>(WAITS).unwrap() {
        let mut trial = Trial::new(
            [looks[0].set()],
            Policy { fail_fast: Some(Duration::from_secs(60)), ..looks[0].usual_policy() },
        );
        let mut judgements: Vec<_> = looks.iter().map(|look| trial.look(&[look], look.at, look.at).unwrap()).collect();
        let last = judgements.pop().unwrap();
        assert_eq!(format!("{:?}", last.outcome), ends, "{case}: {}", last.verdicts[0].summary());
    }
}

#[test]
fn a_pod_that_is_ready_for_nine_seconds_in_sixteen_never_passes_even_if_one_spell_is_longer() {
    let mut trial = Trial::new([Row::default().set()], Policy { probe: false, ..Row::default().usual_policy() });
    for second in 0..100 {
        let (since, is_ready) = (second / 16 * 16, second % 16 < if second / 16 == 2 { 12 } else { 9 });
        let condition = serde_json::json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }, "lastTransitionTime": since});
        let pods = Some(vec![serde_json::json!({"status": {"conditions": [condition]}})]);
        let row = Row { pods, slices: (!is_ready).then(Vec::new), ..Row::default() };
        assert_ne!(trial.look(&[&row], second, second).unwrap().outcome, Outcome::Ready, "at {second}");
    }
}

#[test]
fn the_proxies_get_two_seconds_from_the_last_write_or_from_when_the_rest_held() {
    for (written_at, ready_at) in [(Some(-60), 0), (Some(-2), 1), (Some(0), 2), (None, 2)] {
        let written = serde_json::json!({"metadata": {"managedFields": [{"time": written_at.map(time)}]}});
        let row = Row { slices: Some(vec![written]), pods: Some(vec![serde_json::json!({})]), ..Row::default() };
        let mut trial = Trial::new([row.set()], Policy { probe: false, ..Policy::usual() });
        let is_ready = |&second: &i64| trial.look(&[&row], second, second).unwrap().outcome == Outcome::Ready;
        assert_eq!((0..9).find(is_ready), Some(ready_at), "written at {written_at:?}");
    }
}
