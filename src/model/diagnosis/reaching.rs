//! What a wait knows about whether one Service's address answers. Times are counted from the start of the wait.

use std::time::Duration;

use crate::model::{
    finding::{Named, Warning},
    reach::AttemptPace,
    readiness::{BlockerReason, Readiness},
};

/// How one attempt went.
#[derive(Clone, Debug, PartialEq)]
pub enum Reached {
    Answered,
    /// With what happened instead.
    Failed(String),
    /// There is nothing to connect to.
    NoTcpPort,
}

#[derive(Debug, Default)]
pub struct Reaching {
    /// With the time since when it has gone that way.
    last: Option<(Reached, Duration)>,
    attempt: Attempt,
}

#[derive(Debug, Default, PartialEq)]
enum Attempt {
    #[default]
    None,
    UnderWay,
    /// The Service or its endpoints have changed since it began.
    Outdated,
}

impl Reaching {
    /// An answer from before a change says nothing about what the proxies have made of it.
    pub fn note_change(&mut self) {
        self.last.take_if(|(reached, _)| !matches!(reached, Reached::Failed(_)));
        if self.attempt == Attempt::UnderWay {
            self.attempt = Attempt::Outdated;
        }
    }

    /// The pace of the next attempt, if one is wanted. It then counts as under way.
    pub fn begin(&mut self, now: Duration) -> Option<AttemptPace> {
        if self.attempt != Attempt::None || self.passed_at().is_some() {
            return None;
        }
        self.attempt = Attempt::UnderWay;
        Some(AttemptPace::after(self.last.as_ref().map(|(_, since)| now - *since)))
    }

    pub fn accept(&mut self, reached: Reached, now: Duration) {
        let is_outdated = std::mem::take(&mut self.attempt) == Attempt::Outdated;
        match (reached, &self.last) {
            (failed @ Reached::Failed(_), last) => {
                self.last = Some((failed, last.as_ref().map_or(now, |(_, since)| *since)))
            }
            _ if is_outdated => self.last = None,
            (passed, _) => self.last = Some((passed, now)),
        }
    }

    pub fn passed_at(&self) -> Option<Duration> {
        self.last.as_ref().filter(|(reached, _)| !matches!(reached, Reached::Failed(_))).map(|(_, at)| *at)
    }

    pub fn is_untried(&self) -> bool {
        self.last.is_none()
    }

    pub fn add_to(&self, readiness: &mut Readiness) {
        match self.last.as_ref().map(|(reached, _)| reached) {
            Some(Reached::Failed(what)) => readiness.blockers.push(BlockerReason::Unreachable.because(what)),
            Some(Reached::NoTcpPort) => {
                let warning = Warning::NotReached.about(readiness.object(), "it has no TCP port to connect to");
                readiness.warnings.push(warning);
            }
            None if readiness.is_ready() => {
                readiness
                    .blockers
                    .push(BlockerReason::Unreachable.because("its address has not been tried since it last changed"));
            }
            Some(Reached::Answered) | None => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_counts_only_if_nothing_has_changed_since_its_attempt_began() {
        let (mut reaching, at) = (Reaching::default(), Duration::from_secs);
        assert_eq!(reaching.begin(at(0)).unwrap().pause, Duration::ZERO);
        assert_eq!(reaching.begin(at(0)), None);
        reaching.accept(Reached::Failed("refused".into()), at(1));
        assert_eq!(reaching.begin(at(21)), Some(AttemptPace { pause: at(1), patience: at(2) }));
        reaching.note_change();
        reaching.accept(Reached::Answered, at(22));
        assert_eq!(reaching.passed_at(), None);
        reaching.begin(at(22)).unwrap();
        reaching.accept(Reached::Answered, at(23));
        assert_eq!((reaching.passed_at(), reaching.begin(at(23))), (Some(at(23)), None));
        reaching.note_change();
        assert_eq!(reaching.passed_at(), None);
    }
}
