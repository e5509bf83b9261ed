//! STUCK is a promise. Each release here looks broken for longer than `fail_fast`, and stands beside one that is.

use std::time::Duration;

use super::{
    rig::Row,
    trial::{Trial, time},
};
use crate::model::{
    finding::Warning,
    verdict::{Outcome, Policy, members, snapshot::Round},
};

const FAIL_FAST: Duration = Duration::from_secs(60);

const HISTORIES: &str = r#"
- case: Pods are refused, and those that were made are up
  looks:
    - &refused
      member: Deployment
      pods: [{}]
      workloads: {Deployment: {spec: {replicas: 3}, status: {conditions: &refusal [{type: ReplicaFailure, status: "True", message: exceeded quota}]}}}
    - {<<: *refused, at: 70}
  is_stuck: true
- case: the same while another member starts, which may be a webhook, or a Job that fills the quota
  looks: [*refused, {<<: *refused, at: 170}]
  others_are_starting: true
- case: but not for ever
  looks: [*refused, {<<: *refused, at: 250}]
  others_are_starting: true
  is_stuck: true
- case: an older revision is refused, and a Pod of the fix is starting
  looks:
    - &fixed
      member: Deployment
      pods: [&starting {status: {phase: Pending, conditions: []}}]
      workloads: {Deployment: {spec: {replicas: 3}, status: {availableReplicas: 0, conditions: *refusal}}}
    - {<<: *fixed, at: 70}
  is_starting: true
- case: the same with no older revision, so the refusal is its own
  looks:
    - &first
      member: Deployment
      pods: [*starting]
      workloads: {Deployment: {metadata: {annotations: {deployment.kubernetes.io/revision: "1"}}, spec: {replicas: 3}, status: {availableReplicas: 0, conditions: *refusal}}}
    - {<<: *first, at: 70}
  is_stuck: true

- case: a Pod of no workload has failed, and there is no other
  looks:
    - &alone
      slices: &none [{endpoints: []}]
      pods: [&test {metadata: {ownerReferences: null}, spec: {restartPolicy: Never}, status: &failed {phase: Failed, conditions: [], containerStatuses: [{name: app, state: {terminated: {exitCode: 1, startedAt: -3, finishedAt: -2}}}]}}]
    - {<<: *alone, at: 70}
  is_stuck: true
- case: it is a test that was left beside a workload that has no Pod for now
  looks: [&between {<<: *alone, workloads: {Deployment: {}}}, {<<: *between, at: 70}]
  is_starting: true
- case: it is a test that was left beside a slow start
  looks: [&left {slices: *none, pods: [*test, *starting]}, {<<: *left, at: 70}]
  is_starting: true
- case: a Job that shares the labels crashes beside a slow start
  looks:
    - &shared
      slices: *none
      pods:
        - *starting
        - &looping
          metadata: &of-job {ownerReferences: [{kind: Job, name: web, controller: true}]}
          status: {conditions: [], containerStatuses: [{name: app, restartCount: 2, state: {waiting: {reason: CrashLoopBackOff}}, lastState: {terminated: {exitCode: 1}}}]}
    - {<<: *shared, at: 70}
  is_starting: true
- case: the same, seen while it runs
  looks:
    - slices: *none
      pods: [*starting, {metadata: *of-job, status: {containerStatuses: [{name: app, ready: true, restartCount: 2, state: {running: {startedAt: 0}}, lastState: {terminated: {exitCode: 1, startedAt: -15, finishedAt: -10}}}]}}]
    - at: 70
      slices: *none
      pods: [*starting, {metadata: *of-job, status: {containerStatuses: [{name: app, ready: true, restartCount: 4, state: {running: {startedAt: 70}}, lastState: {terminated: {exitCode: 1, startedAt: 25, finishedAt: 30}}}]}}]
  is_starting: true

- case: a Job fails again and again
  looks:
    - {member: Job, pods: [&try {metadata: *of-job, spec: {restartPolicy: Never}, status: *failed}], workloads: {Job: {status: {failed: 2}}}}
    - {at: 70, member: Job, pods: [*try], workloads: {Job: {status: {failed: 3}}}}
  is_stuck: true
- case: a few of its many Pods fail
  looks:
    - {member: Job, pods: [*try, &working {metadata: *of-job}], workloads: {Job: {spec: {completions: 50}, status: {succeeded: 4, failed: 2}}}}
    - {at: 70, member: Job, pods: [*try, *working], workloads: {Job: {spec: {completions: 50}, status: {succeeded: 30, failed: 3}}}}
  is_starting: true
- case: the same where containers are restarted
  looks: [&many {member: Job, pods: [*looping], workloads: {Job: {spec: {completions: 50}, status: {succeeded: 4}}}}, {<<: *many, at: 70}]
  is_starting: true
- case: its third try has succeeded, and its status does not say so yet
  looks:
    - {member: Job, pods: [*try, *working], workloads: &twice {Job: {status: {failed: 2}}}}
    - {at: 70, member: Job, pods: [*try, {metadata: *of-job, status: {phase: Succeeded}}], workloads: *twice}
  is_starting: true
- case: its third try has only begun
  looks: [{at: 5, member: Job, pods: &third [*try, {metadata: {<<: *of-job, creationTimestamp: 0}}], workloads: *twice}]
- case: its third try has outlived the second, so others may be waiting for it
  looks: [{at: 30, member: Job, pods: *third, workloads: *twice}]
  is_starting: true
- case: so has a container's third run
  looks:
    - at: 30
      slices: *none
      pods: [{status: {conditions: [], containerStatuses: [{name: app, restartCount: 2, state: {running: {startedAt: 0}}, lastState: {terminated: {exitCode: 1, startedAt: -12, finishedAt: -10}}}]}}]
  is_starting: true
- case: a Job that others waited for is complete
  looks: [{at: 30, member: Job, pods: [], workloads: {Job: {status: {succeeded: 1, conditions: [{type: Complete, status: "True", lastTransitionTime: 25}]}}}}]
  ready_since: 25

- case: a Job fails and is deleted between two looks
  looks:
    - &at-work {member: Job, pods: [*working], workloads: {Job: {}}}
    - {at: 3, member: Job, pods: [], events: [&gave-up [Job/web, BackoffLimitExceeded, too many]]}
  is_stuck: true
- case: only an earlier Job of its name has failed
  looks:
    - *at-work
    - at: 3
      member: Job
      pods: []
      events: [[Job/web, BackoffLimitExceeded, too many, {involvedObject: {uid: old}, lastTimestamp: -99}], [Job/web, Completed, done, {type: Normal}]]
- case: a Job that has failed before the wait may be about to be made again
  looks: [{member: Job, pods: [], events: [*gave-up]}]
  is_starting: true

- case: an image cannot be pulled, by one Pod and then by its replacement
  looks:
    - &no-image
      member: Deployment
      pods: [{status: {phase: Pending, conditions: [], containerStatuses: [{name: app, state: {waiting: {reason: ErrImagePull, message: why}}}]}}]
      workloads: &rolling {Deployment: {status: {availableReplicas: 0}}}
    - &pulling {at: 50, member: Deployment, pods: [*starting], workloads: *rolling}
    - {<<: *no-image, at: 55}
    - {<<: *no-image, at: 70}
  is_stuck: true
- case: a pull fails for a moment at each end of a long rollout
  looks: [*no-image, {<<: *pulling, at: 10}, {<<: *no-image, at: 150}]

- case: no template has a label, and neither has the Pod
  looks:
    - &unlabelled {service: {spec: {selector: {role: primary}}}, slices: *none, pods: [{metadata: {labels: {role: leader}}}], refused: [Deployment]}
    - {<<: *unlabelled, at: 70}
  is_stuck: true
- case: the app may yet set it, and its workload cannot be read
  looks: [&unread {<<: *unlabelled, pods: [{}]}, {<<: *unread, at: 70}]
  is_starting: true
"#;

#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct History {
    case: String,
    looks: Vec<Row>,
    others_are_starting: bool,
    is_stuck: bool,
    /// Other members may crash for want of it.
    is_starting: bool,
    ready_since: Option<i64>,
}

impl History {
    /// What is known after the last look.
    fn ending(&self) -> (bool, bool, Option<k8s_openapi::jiff::Timestamp>) {
        let policy = Policy { fail_fast: Some(FAIL_FAST), block_on: [Warning::Restarting].into(), ..Policy::default() };
        let starting = Row { slices: Some(Vec::new()), pods: Some(Vec::new()), ..Row::default() };
        let sets = [self.looks[0].set()].into_iter().chain(self.others_are_starting.then(|| starting.set()));
        let (mut trial, mut outcome, mut now) = (Trial::new(sets, policy), Outcome::Waiting, 0);
        for look in &self.looks {
            (outcome, now) = (trial.look(&[look, &starting], look.at, look.at).unwrap().outcome, look.at);
        }
        let Trial { question, snapshot, mut history } = trial;
        let ((namespace, set), view) = question.sets.iter().zip(&snapshot).next().unwrap();
        let round = Round::new(namespace, view, time(now), true, Default::default());
        let member = members::assess(set, &question.policy, &round, &mut history).unwrap().remove(0);
        let is_starting = history.of(namespace, member.readiness.kind, "web").unwrap().is_starting(&member);
        (outcome == Outcome::Stuck, is_starting, member.ready_since)
    }
}

#[test]
fn only_what_will_not_mend_is_stuck() {
    let histories: Vec<History> = serde_saphyr::from_str(HISTORIES).unwrap();
    let is_wrong =
        |history: &&History| history.ending() != (history.is_stuck, history.is_starting, history.ready_since.map(time));
    let wrong: Vec<_> = histories.iter().filter(is_wrong).map(|history| (&history.case, history.ending())).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}
