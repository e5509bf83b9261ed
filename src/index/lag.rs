//! Notices an index that has fallen behind, by comparing it with the live reads that calls make anyway.

use std::time::Duration;

use tokio::time::Instant;

/// A watch that delivers nothing for this long, though there is something to deliver, is lost.
const STILL: Duration = Duration::from_secs(5);
/// So is one that delivers, but is this far behind.
const BEHIND: Duration = Duration::from_secs(30);

#[derive(Debug, Default, PartialEq)]
pub enum Lag {
    #[default]
    None,
    /// A live read has shown `version`, which the index has yet to see.
    Behind { version: u64, since: Instant, index_version: u64, last_moved: Instant },
    /// A live read has shown an older version than the index has, as after etcd is restored from a backup.
    Backwards,
}

impl Lag {
    pub fn note_read(&mut self, version: u64, index_version: u64) {
        if *self == Self::None && version > index_version {
            let now = Instant::now();
            *self = Self::Behind { version, since: now, index_version, last_moved: now };
        }
    }

    /// Why the watches must start over, if they must. To be asked about once a second.
    pub fn judge(&mut self, now_at: u64) -> Option<&'static str> {
        match self {
            Self::None => None,
            Self::Backwards => Some("the cluster's resourceVersions have gone backwards"),
            Self::Behind { version, .. } if now_at >= *version => {
                *self = Self::None;
                None
            }
            Self::Behind { since, index_version, last_moved, .. } => {
                if std::mem::replace(index_version, now_at) != now_at {
                    *last_moved = Instant::now();
                }
                (last_moved.elapsed() >= STILL || since.elapsed() >= BEHIND).then_some("live reads stay ahead of it")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After how many seconds the watches start over, given the index's version in each.
    async fn given_up_after(index_version: impl Fn(u64) -> u64) -> Option<u64> {
        let mut lag = Lag::default();
        lag.note_read(100, 0);
        for second in 1..60 {
            tokio::time::advance(Duration::from_secs(1)).await;
            if lag.judge(index_version(second)).is_some() {
                return Some(second);
            }
        }
        None
    }

    #[tokio::test(start_paused = true)]
    async fn a_watch_that_stands_still_is_given_up_sooner_than_one_that_is_catching_up() {
        assert_eq!(given_up_after(|_| 0).await, Some(5));
        assert_eq!(given_up_after(|second| second).await, Some(30));
        assert_eq!(given_up_after(|second| second * 10).await, None);
    }
}
