//! When a wait goes on after STUCK. A server sees one namespace at a time, so only the command line can tell that a container
//! may be crashing for want of a member in another.

use std::collections::BTreeMap;

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use crate::{
    model::{
        finding::{Cause, Named},
        names::Namespace,
    },
    pb::{self, ReadinessState},
};

/// Each lasts as long as `--fail-fast`.
const MOST_PARDONS: u32 = 3;
/// The kubelet's first pause is 10 s. The rest is for its own delay and the proxies'.
const FIRST_PAUSE: SignedDuration = SignedDuration::from_secs(20);

#[derive(Default)]
pub struct Pardons(BTreeMap<Namespace, Seen>);

#[derive(Default)]
struct Seen {
    laggards: usize,
    /// A laggard has no cause that needs a person.
    is_starting: bool,
    /// When a laggard last became ready.
    came_up: Option<Timestamp>,
    /// Set if crashes are all that needs a person.
    crashing_since: Option<Timestamp>,
    granted: u32,
}

impl Pardons {
    /// Takes in all of a namespace's verdicts.
    pub fn observe<'a>(
        &mut self,
        namespace: &Namespace,
        verdicts: impl IntoIterator<Item = &'a pb::Readiness>,
        now: Timestamp,
    ) {
        let laggards = verdicts.into_iter().filter(|verdict| verdict.state() == ReadinessState::NotReady);
        let faults: Vec<Vec<&pb::Finding>> = laggards.map(needing_a_person).collect();
        let seen = self.0.entry(namespace.clone()).or_default();
        if faults.len() < seen.laggards {
            seen.came_up = Some(now);
        }
        seen.laggards = faults.len();
        seen.is_starting = faults.iter().any(Vec::is_empty);

        let only_crashes = faults.iter().flatten().all(|fault| fault.reason == Cause::Crashing.name());
        let since = |fault: &&pb::Finding| fault.since.and_then(|since| Timestamp::from_second(since.seconds).ok());
        let earliest = faults.iter().flatten().map(|fault| since(fault).unwrap_or(now)).min();
        seen.crashing_since = earliest.filter(|_| only_crashes);
    }

    /// Whether to wait again for a namespace that is STUCK.
    pub fn grant(&mut self, namespace: &Namespace, now: Timestamp) -> bool {
        let Some(crashing_since) = self.0.get(namespace).and_then(|own| own.crashing_since) else { return false };
        // The kubelet doubles its pause each time, so a pause is about as long as all those before it.
        let may_not_have_tried =
            |up: Timestamp| now.duration_since(up) < up.duration_since(crashing_since) + FIRST_PAUSE;
        let mut others = self.0.iter().filter(|(other, _)| *other != namespace).map(|(_, seen)| seen);
        let is_excused = others.any(|other| other.is_starting || other.came_up.is_some_and(may_not_have_tried));

        let own = self.0.entry(namespace.clone()).or_default();
        own.granted += 1;
        is_excused && own.granted <= MOST_PARDONS
    }
}

fn needing_a_person(verdict: &pb::Readiness) -> Vec<&pb::Finding> {
    let causes = verdict.blockers.iter().flat_map(|blocker| &blocker.causes);
    causes.filter(|cause| Cause::named(&cause.reason).is_some_and(Cause::needs_a_person)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn laggard(cause: Cause) -> pb::Readiness {
        let since = Some(prost_types::Timestamp::default());
        let causes = vec![pb::Finding { reason: cause.name().into(), since, ..Default::default() }];
        let blockers = vec![pb::Blocker { causes, ..Default::default() }];
        pb::Readiness { state: ReadinessState::NotReady.into(), blockers, ..Default::default() }
    }

    /// When a wait with a `--fail-fast` of 60 s gives up on `web`, which has had its fault from the start.
    fn given_up_at(web_has: Cause, db_has: Cause, db_is_up_at: i64) -> i64 {
        let [web, db] = ["web", "db"].map(|name| Namespace::new(name).unwrap());
        let mut pardons = Pardons::default();
        let gives_up = |second: &i64| {
            let now = Timestamp::from_second(*second).unwrap();
            let ready = pb::Readiness { state: ReadinessState::Ready.into(), ..Default::default() };
            pardons.observe(&db, [&if *second < db_is_up_at { laggard(db_has) } else { ready }], now);
            pardons.observe(&web, [&laggard(web_has)], now);
            *second > 0 && second % 60 == 0 && !pardons.grant(&web, now)
        };
        (0..1000).find(gives_up).unwrap()
    }

    #[test]
    fn a_crash_gets_one_more_try_after_another_namespace_is_up() {
        use Cause::{Crashing, ImagePull, ProbeFailing};
        // The kubelet tries at about 0, 10, 30, 70 and 150 s.
        for (why, web_has, db_has, db_is_up_at, expected) in [
            ("up before the wait", Crashing, ProbeFailing, 0, 60),
            ("tried twice since", Crashing, ProbeFailing, 8, 60),
            ("up just before the clock ran out", Crashing, ProbeFailing, 59, 180),
            ("up just after a try", Crashing, ProbeFailing, 32, 120),
            ("up after crashes of its own", Crashing, Crashing, 32, 120),
            ("never up", Crashing, ProbeFailing, 1000, 240),
            ("stuck too", Crashing, Crashing, 1000, 60),
            ("no crash", ImagePull, ProbeFailing, 1000, 60),
        ] {
            assert_eq!(given_up_at(web_has, db_has, db_is_up_at), expected, "{why}");
        }
    }
}
