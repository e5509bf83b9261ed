//! Which verdicts a stream has yet to send.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use crate::model::verdict::{Judgement, MemberKey, Outcome, Readiness};

/// A hash of the last verdict that was sent on each member.
#[derive(Default)]
pub struct Sent(BTreeMap<MemberKey, u64>);

impl Sent {
    /// The verdicts that differ from those sent, by name. The first message has them all.
    pub fn news(&self, judgement: &Judgement) -> Vec<Readiness> {
        let (verdicts, is_first) = (&judgement.verdicts, self.0.is_empty());
        // A reader takes a stream in which all are ready for a success, so that is said only once it is confirmed.
        let is_unconfirmed = judgement.outcome == Outcome::Ready && !judgement.is_final;
        if is_unconfirmed || (is_first && verdicts.iter().any(|verdict| verdict.is_pending && verdict.is_unknown())) {
            return Vec::new();
        }
        let is_news = |verdict: &&Readiness| {
            is_first || (!verdict.is_pending && self.0.get(&verdict.key()) != Some(&fingerprint(verdict)))
        };
        let has_left = |key: &&MemberKey| verdicts.binary_search_by(|verdict| verdict.key().cmp(key)).is_err();
        let mut news: Vec<Readiness> = verdicts.iter().filter(is_news).cloned().collect();
        news.extend(self.0.keys().filter(has_left).cloned().map(Readiness::left));
        news.sort_by_cached_key(Readiness::key);
        news
    }

    pub fn note(&mut self, news: &[Readiness]) {
        for verdict in news {
            match verdict.has_left {
                true => self.0.remove(&verdict.key()),
                false => self.0.insert(verdict.key(), fingerprint(verdict)),
            };
        }
    }
}

fn fingerprint(verdict: &Readiness) -> u64 {
    let version = verdict.service.as_ref().map(|service| service.metadata.version());
    let mut hasher = DefaultHasher::new();
    (verdict.blockers(), &verdict.warnings, &verdict.routes, verdict.ready, verdict.total, version).hash(&mut hasher);
    verdict.endpoints.fingerprint.hash(&mut hasher);
    hasher.finish()
}
