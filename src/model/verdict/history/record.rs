//! The history of a whole wait: its members' pasts, and what has to be known of them together.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use k8s_openapi::jiff::Timestamp;

use super::{clocks::Others, past::Past};
use crate::model::{
    names::Namespace,
    service::Service,
    verdict::{
        policy::{Goal, Policy},
        question::{Question, ServiceSet, Set},
        report::MemberKey,
        rules::Assessment,
        snapshot::{Fact, Need, Probed, Round, View},
    },
};

/// A read that fails again after this long starts with short pauses again.
const FORGIVEN_AFTER: Duration = Duration::from_secs(40);

#[derive(Debug, Default)]
pub struct History {
    // Boxed, as a map's smallest node has room for eleven, and most waits have one member.
    members: BTreeMap<MemberKey, Box<Past>>,
    /// The UIDs of the Services that were being deleted when the wait began. Labels do not choose those.
    leavers: BTreeSet<String>,
    has_begun: bool,
    /// A judgement that lacked nothing has found no end in sight.
    has_waited: bool,
    ending_since: Option<Duration>,
    failed_probes: BTreeMap<Namespace, BTreeMap<Need, Probed>>,
    /// When each read that is repeated was first seen to fail, and when last.
    failing: BTreeMap<(Namespace, Need), (Duration, Duration)>,
}

impl History {
    pub fn of(&self, namespace: &Namespace, kind: &'static str, name: &str) -> Option<&Past> {
        self.members.get(&(namespace.to_string(), kind, name.into())).map(Box::as_ref)
    }

    /// The kinds and names of the last judgement's members.
    pub fn members_in(&self, namespace: &Namespace) -> impl Iterator<Item = (&'static str, &str)> {
        let namespace = namespace.to_string();
        let keys = self.members.range((namespace.clone(), "", String::new())..).map(|(key, _)| key);
        let own = keys.take_while(move |key| key.0 == namespace);
        own.filter(|(.., name)| !name.is_empty()).map(|(_, kind, name)| (*kind, name.as_str()))
    }

    pub fn note_leavers(&mut self, set: &Set, round: &Round) {
        if !self.has_begun && matches!(set.services, ServiceSet::Group(_)) {
            let all = round.view.services.values().map(|seen| &seen.service.metadata);
            self.leavers.extend(all.filter(|metadata| metadata.is_terminating()).map(|metadata| metadata.uid.clone()));
        }
    }

    pub fn was_leaving(&self, service: &Service) -> bool {
        self.leavers.contains(&service.metadata.uid)
    }

    /// Takes in a judgement's members, and forgets all others.
    pub fn observe(&mut self, members: &mut [Assessment], policy: &Policy, now: Duration) {
        self.has_begun = true;
        self.failing.retain(|_, (_, last)| now - *last < FORGIVEN_AFTER);
        let mut earlier = std::mem::take(&mut self.members);
        for member in members.iter_mut() {
            let key = member.readiness.key();
            let mut past = earlier.remove(&key).unwrap_or_default();
            past.observe(member, now);
            self.members.insert(key, past);
        }
        if let Some(fail_fast) = policy.fail_fast {
            self.excuse(members, fail_fast, now);
        }
    }

    /// A member may fail for want of another, in whichever namespace, that is still on its way.
    fn excuse(&mut self, members: &[Assessment], fail_fast: Duration, now: Duration) {
        let starting =
            members.iter().zip(self.members.values()).filter(|(member, past)| past.is_starting(member)).count();
        let ready = members.iter().filter(|member| member.readiness.is_ready());
        let ready_since = ready.filter_map(|member| member.ready_since).max();
        let lack_a_workload = members.iter().any(Assessment::is_a_missing_workload);
        for (member, past) in members.iter().zip(self.members.values_mut()) {
            let are_starting = starting > usize::from(past.is_starting(member));
            past.clocks.excuse(Others { are_starting, lack_a_workload, ready_since }, fail_fast, now);
        }
    }

    /// Blocks a member that is ready but for `settle` or the proxies' time, and says when that will have passed.
    /// `written_ago` is how long it has at least been since a Service or its slices were last written.
    pub fn hold(
        &mut self,
        member: &mut Assessment,
        written_ago: Option<Duration>,
        question: &Question,
        now: Duration,
    ) -> Option<Duration> {
        let past = self.members.get_mut(&member.readiness.key())?;
        past.hold(member, written_ago, &question.policy, question.timing.timeout.is_zero(), now)
    }

    /// Takes in the members' final verdicts.
    pub fn conclude(&mut self, members: &[Assessment]) {
        members.iter().zip(self.members.values_mut()).for_each(|(member, past)| past.conclude(member));
    }

    /// For a wait that a member's failure ends: marks those that have failed, and returns from when the first counts.
    pub fn note_failures(&mut self, members: &mut [Assessment], goal: Goal, now: Duration) -> Option<Duration> {
        let observe = |(member, past): (&mut Assessment, &mut Box<Past>)| {
            let counts_from = past.failures.observe(&member.readiness, goal, now);
            member.readiness.is_failing = counts_from.is_some();
            counts_from
        };
        (goal != Goal::Ready).then(|| members.iter_mut().zip(self.members.values_mut()).filter_map(observe).min())?
    }

    /// The probes whose last answer that said anything about the app was a failure.
    pub fn failed_probes(&mut self, namespace: &Namespace, view: &View) -> BTreeMap<Need, Probed> {
        let mut failed = self.failed_probes.remove(namespace).unwrap_or_default();
        failed.retain(|need, _| view.reads.contains_key(need));
        for (need, read) in &view.reads {
            match read.result.as_deref() {
                Ok(Fact::Probed(Probed::Answered)) => drop(failed.remove(need)),
                Ok(Fact::Probed(probed)) if probed.is_a_failure() => drop(failed.insert(need.clone(), *probed)),
                _ => {}
            }
        }
        self.failed_probes.extend((!failed.is_empty()).then(|| (namespace.clone(), failed.clone())));
        failed
    }

    /// `began` is when the wait did, by the cluster's clock.
    pub fn is_stuck(&self, policy: &Policy, began: Timestamp) -> bool {
        let has_run_out = |fail_fast| self.members.values().any(|past| past.clocks.has_run_out(fail_fast, began));
        policy.fail_fast.is_some_and(has_run_out)
    }

    pub fn has_running_clocks(&self) -> bool {
        self.members.values().any(|past| past.clocks.are_running())
    }

    /// Returns since when the wait has looked ready or stuck. If it did at first sight, that is since its start.
    pub fn note_ending(&mut self, is_ending: bool, is_complete: bool, now: Duration) -> Option<Duration> {
        if !is_ending {
            self.has_waited |= is_complete;
            self.ending_since = None;
        } else if is_complete {
            self.ending_since.get_or_insert(if self.has_waited { now } else { Duration::ZERO });
        }
        self.ending_since
    }

    /// Notes that a read has failed, and returns for how long it has.
    pub fn failing_for(&mut self, namespace: &Namespace, need: &Need, now: Duration) -> Duration {
        let (first, last) = self.failing.entry((namespace.clone(), need.clone())).or_insert((now, now));
        *last = now;
        now - *first
    }
}
