//! The fail-fast clocks of one member of a wait. Times are counted from the start of the wait.
//!
//! A crashing container passes through half a dozen states on each round, and is ready in one of them. So a clock starts
//! when its fault is first seen, and runs until the workload is sound, whatever is seen in between. But STUCK is a promise:
//! a clock goes back to zero for as long as there is reason to hope, and only a failure can end a wait.

use std::time::Duration;

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use crate::model::{
    finding::Cause,
    verdict::rules::signs::{Outlook, Sign, Signs},
};

/// For how many times `fail_fast` a crash or a refusal is put down to something that is still starting.
const MOST_EXCUSED: u32 = 3;
/// A Pod that has become ready gets no traffic until the proxies have caught up.
const PROXY_LAG: SignedDuration = SignedDuration::from_secs(3);

/// What the other members of a wait are doing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Others {
    pub are_starting: bool,
    /// A workload that the set names does not exist yet.
    pub lack_a_workload: bool,
    /// When the last of those that are ready became so.
    pub ready_since: Option<Timestamp>,
}

#[derive(Debug, Default)]
pub struct Clocks(Vec<Clock>);

#[derive(Debug)]
struct Clock {
    /// The latest.
    sign: Sign,
    is_in_sight: bool,
    first_seen: Duration,
    running_since: Duration,
    /// The last look, whether or not it was in sight.
    looked_at: Duration,
    /// The last look at which it was failing, or had failed since the look before.
    failed_at: Option<Duration>,
    /// How many tries had failed when it was first seen.
    failed_before: i64,
    /// How many of the container's runs began while another member was still starting.
    excused_runs: Option<i64>,
}

impl Clocks {
    /// Takes in a look, and starts a clock for each fault that is new, such as `CRASHING`. A look that has gaps
    /// cannot show that a workload is sound.
    pub fn observe(&mut self, signs: &Signs, has_gaps: bool, now: Duration) {
        self.0.retain(|clock| has_gaps || signs.unsound.contains(&clock.sign.fault.object));
        self.0.iter_mut().for_each(|clock| clock.advance_to(now));
        for sign in &signs.faults {
            match self.0.iter_mut().find(|clock| clock.sign.fault == sign.fault) {
                Some(clock) => clock.observe(sign, now),
                None => self.0.push(Clock::start(sign, now)),
            }
        }
    }

    /// Resets the clocks of what another member may be the reason for.
    pub fn excuse(&mut self, others: Others, fail_fast: Duration, now: Duration) {
        for clock in &mut self.0 {
            let is_excused = match clock.sign.fault.cause {
                Some(Cause::Crashing) => clock.excuses_crash(others),
                Some(Cause::NotListening | Cause::ServerError) => clock.sign.tries.may_be_starting,
                // A webhook refuses Pods until its own are up, and a quota until a Job is done.
                Some(Cause::PodsNotCreated) => others.are_starting,
                // It may bring the very Pods, and the wait cannot pass without it, so this excuse has no limit.
                Some(Cause::SelectorNearMiss | Cause::PodsInOtherNamespace) if others.lack_a_workload => {
                    clock.running_since = now;
                    continue;
                }
                _ => false,
            };
            if is_excused {
                let latest = clock.first_seen + fail_fast * MOST_EXCUSED;
                clock.running_since = clock.running_since.max(now.min(latest));
            }
        }
    }

    /// Whether any is running, and not just being reset.
    pub fn are_running(&self) -> bool {
        self.0.iter().any(|clock| clock.is_in_sight && clock.sign.outlook != Outlook::Mending)
    }

    /// The same, leaving out those whose latest try looks like the one that works.
    pub fn show_a_failure(&self) -> bool {
        let is_hopeful = |sign: &Sign| {
            sign.outlook == Outlook::Mending
                || sign.tries.may_be_starting
                || (sign.outlook == Outlook::Trying && sign.tries.is_promising)
        };
        self.0.iter().any(|clock| clock.is_in_sight && !is_hopeful(&clock.sign))
    }

    pub fn has_run_out(&self, fail_fast: Duration, wait_began: Timestamp) -> bool {
        let is_over = |clock: &Clock| {
            let has_lasted = clock.failed_at >= Some(clock.running_since + fail_fast);
            clock.sign.outlook == Outlook::Final || (has_lasted && clock.has_been_tried_since(wait_began))
        };
        self.0.iter().any(|clock| clock.is_in_sight && is_over(clock))
    }
}

impl Clock {
    fn start(sign: &Sign, now: Duration) -> Self {
        Self {
            sign: sign.clone(),
            is_in_sight: true,
            first_seen: now,
            running_since: now,
            looked_at: now,
            failed_at: (sign.outlook == Outlook::Failing).then_some(now),
            failed_before: sign.tries.failed,
            excused_runs: None,
        }
    }

    /// A back-off that began before the wait proves nothing: the next try may read a mended ConfigMap.
    fn has_been_tried_since(&self, wait_began: Timestamp) -> bool {
        let tries = self.sign.tries;
        tries.failed > self.failed_before || tries.last.is_none_or(|last| last >= wait_began)
    }

    /// A container may crash until its database is up, and the kubelet may then take minutes to try it again.
    fn excuses_crash(&mut self, others: Others) -> bool {
        let tries = self.sign.tries;
        if others.are_starting || tries.has_starting_neighbour {
            self.excused_runs = Some(tries.begun);
        } else if tries
            .last
            .zip(others.ready_since.max(tries.peers_ready_since))
            .is_some_and(|(last, ready)| last.duration_since(ready) < PROXY_LAG)
        {
            // That may have been before the wait began.
            self.excused_runs = self.excused_runs.max(Some(tries.failed));
        }
        self.excused_runs.is_some_and(|runs| tries.failed <= runs)
    }

    /// A crash loop is out of sight for a part of each round. Any other fault that is out of sight may have passed, so
    /// its clock stands still: two short ones, far apart in a long rollout, are not one long one.
    fn advance_to(&mut self, now: Duration) {
        let comes_in_rounds =
            matches!(self.sign.fault.cause, Some(Cause::Crashing | Cause::HookFailed | Cause::Evicted));
        if !self.is_in_sight && !comes_in_rounds {
            self.running_since += now.saturating_sub(self.looked_at);
        }
        (self.looked_at, self.is_in_sight) = (now, false);
    }

    fn observe(&mut self, sign: &Sign, now: Duration) {
        // A container that its liveness probe kills is started again at once, and is never seen down.
        if sign.outlook == Outlook::Failing || sign.tries.failed > self.sign.tries.failed {
            self.failed_at = Some(now);
        }
        if sign.outlook == Outlook::Mending || self.sign.outlook == Outlook::Mending {
            self.running_since = now;
        }
        self.sign = sign.clone();
        self.is_in_sight = true;
    }
}
