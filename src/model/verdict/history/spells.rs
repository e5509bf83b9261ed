//! A member that stops being ready before it has settled may do so again, and one of its ready spells may happen to last for
//! `settle`. So, as after a crash, the next spell has to outlast the failed one by that much.

use std::time::Duration;

use crate::model::verdict::report::Readiness;

#[derive(Debug, Default)]
pub struct Spells {
    current: Option<Spell>,
    /// How long the last spell lasted, if it ended before the member had settled.
    failed: Option<Duration>,
}

#[derive(Debug)]
struct Spell {
    since: Duration,
    /// The member's ready endpoints or Pods. The spell ends when there are fewer.
    ready: usize,
    has_settled: bool,
}

impl Spells {
    /// Takes in a verdict, and returns until when the member has to stay ready because of an earlier spell.
    pub fn observe(
        &mut self,
        verdict: &Readiness,
        is_settled: bool,
        settle: Duration,
        now: Duration,
    ) -> Option<Duration> {
        if !verdict.is_ready() {
            let has_ended = |spell: &mut Spell| !verdict.is_unknown() && verdict.ready < spell.ready;
            if let Some(spell) = self.current.take_if(has_ended) {
                self.failed = (!spell.has_settled).then(|| (now - spell.since).min(settle));
            }
            return None;
        }
        if verdict.is_pending {
            return None;
        }
        let spell = self.current.get_or_insert(Spell { since: now, ready: verdict.ready, has_settled: false });
        let until = self.failed.map(|failed| spell.since + failed + settle).filter(|until| *until > now);
        spell.has_settled |= is_settled && until.is_none();
        until
    }
}
