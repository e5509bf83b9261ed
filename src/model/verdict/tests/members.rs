//! Who is a member of a set, as objects come and go during a wait.

use std::collections::BTreeSet;

use super::{rig::Row, trial::Trial};
use crate::model::{
    app::Group,
    finding::Warning,
    names::Labels,
    verdict::{MemberKind, Outcome, Policy, ServiceSet, Set, Wanted},
};

const HISTORIES: &str = r#"
- case: a crashing Deployment and a complete Job, and then all are deleted
  looks:
    - &crashing
      slices: [{endpoints: []}]
      pods: [{status: {conditions: [], containerStatuses: [{name: app, state: {terminated: {exitCode: 1}}}]}}]
      workloads: {Deployment: &unready {status: {availableReplicas: 0}}, Job: &complete {status: {succeeded: 1, conditions: [{type: Complete, status: "True"}]}}}
    - &nothing {has_no_service: true, pods: []}
  members: [web SERVICE_NOT_FOUND, Deployment/web OBJECT_NOT_FOUND, Job/web]
- case: and then they are made again, and work
  looks: [*crashing, *nothing, &healthy {pods: [{}], workloads: {Deployment: {}}}]
  members: [web, Deployment/web, Job/web]
- case: a Service that was ready may leave
  looks: [{pods: [{}], workloads: {Deployment: *unready}}, {has_no_service: true, pods: [{}], workloads: {Deployment: {}}}]
  only_restarts_block: true
  members: [Deployment/web]
- case: a Service that was being deleted before the wait is no member
  looks: [{<<: *healthy, service: &leaving {metadata: {deletionTimestamp: now, finalizers: [a/b]}}}]
  members: [Deployment/web]
- case: one that is deleted later blocks until it has gone
  looks: [*healthy, {<<: *healthy, service: *leaving}]
  members: [web SERVICE_TERMINATING, Deployment/web]
- case: a worker that is never ready is scaled to 0
  looks:
    - &worker {has_no_service: true, pods: [{status: {conditions: []}}], workloads: {Deployment: *unready}}
    - &scaled {has_no_service: true, pods: [], workloads: {Deployment: {spec: {replicas: 0}, status: {replicas: 0, updatedReplicas: 0}}}}
    - *scaled
  members: [Deployment/web ROLLOUT_INCOMPLETE]
- {case: the same where it may be idle, looks: [*worker, *scaled], idle: [Deployment/web], members: [Deployment/web]}
- {case: one that never had replicas, looks: [*scaled], members: [Deployment/web]}
- case: a Job at work is deleted, and nothing says how it ended
  looks: [{has_no_service: true, pods: [], workloads: {Job: {}}}, {<<: *nothing, are_events_down: true}]
  members: [Job/web OBJECT_NOT_FOUND]
"#;

#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct History {
    case: String,
    looks: Vec<Row>,
    idle: BTreeSet<String>,
    only_restarts_block: bool,
    /// After the last look, each with its blockers.
    members: Vec<String>,
}

#[test]
fn a_member_that_goes_while_it_blocks_has_not_become_ready() {
    for history in serde_saphyr::from_str::<Vec<History>>(HISTORIES).unwrap() {
        let all = |kind| Wanted { kind: MemberKind::named(kind).unwrap(), name: None, is_optional: false };
        let services = ServiceSet::Group(Group::Selector(Labels::new()));
        let set =
            Set { services, objects: ["Deployment", "Job"].map(all).into(), idle: history.idle, ..Set::named([]) };
        let blocking = if history.only_restarts_block { Warning::Restarting } else { Warning::RolloutIncomplete };
        let mut trial = Trial::new([set], Policy { block_on: [blocking].into(), ..Policy::default() });
        let looks = history.looks.iter().zip(0..).map(|(look, second)| trial.look(&[look], second, second).unwrap());
        let last = looks.collect::<Vec<_>>().pop().unwrap();
        let spell = |verdict: &crate::model::verdict::Readiness| {
            verdict.blockers.iter().fold(verdict.label(), |all, blocker| format!("{all} {}", blocker.reason.name()))
        };
        assert_eq!(Vec::from_iter(last.verdicts.iter().map(spell)), history.members, "{}", history.case);
        let is_ready = history.members.iter().all(|member| !member.contains(' '));
        assert_eq!(last.outcome == Outcome::Ready, is_ready, "{}", history.case);
    }
}
