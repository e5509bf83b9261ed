//! One namespace of a wait: its Services, what else has been read there, and the caller's right to be told of both.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    clearance::Clearance,
    reading::{Context, Reading},
    source::Source,
};
use crate::model::{error::Result, verdict::snapshot::View};

/// After a read of the Services, or of the right to them, that the cluster has not answered.
const TRY_AGAIN: Duration = Duration::from_millis(500);

pub struct Place {
    pub source: Source,
    pub reading: Reading,
    pub clearance: Arc<Clearance>,
    has_looked: bool,
    read_again_at: Option<Instant>,
    /// The caller's right could not be confirmed, so nothing is shown until it is time to try again.
    blind_until: Option<Instant>,
}

impl Place {
    pub fn new(source: Source, clearance: Arc<Clearance>) -> Self {
        Self {
            source,
            reading: Reading::default(),
            clearance,
            has_looked: false,
            read_again_at: None,
            blind_until: None,
        }
    }

    /// Brings the view's Services up to date.
    pub async fn look(&mut self, view: &mut View, cx: &Context) -> Result<()> {
        let base = &cx.waits.base;
        loop {
            // The first Services come from the read that authorised the caller.
            if self.source.look(base, view)? && self.has_looked {
                self.clearance.note_new_service();
            }
            (self.has_looked, self.read_again_at) = (true, None);
            let Some(uid) = self.source.needs_live_read() else { break };
            let time = cx.last_moment.saturating_duration_since(Instant::now());
            if !Box::pin(self.source.read_again(base, &cx.call, uid, time)).await? {
                self.read_again_at = Some(Instant::now() + TRY_AGAIN);
                break;
            }
        }
        self.blind_until.take_if(|until| *until <= Instant::now());
        view.is_blind |= self.blind_until.is_some();
        Ok(())
    }

    /// A view that is blind tells nothing, and there is then nobody to ask.
    pub fn has_fresh_rights(&self, view: &View, cx: &Context) -> bool {
        view.is_blind || (self.clearance.is_fresh(&cx.call) && self.reading.has_fresh_rights())
    }

    /// Fails if the caller has lost the right to the Services. What has become of other rights shows in the next view.
    pub async fn confirm_rights(&mut self, cx: &Context) -> Result<()> {
        match tokio::join!(self.clearance.confirm(&cx.call), self.reading.confirm_rights()).0 {
            Err(error) if error.is_transient() => self.blind_until = Some(Instant::now() + TRY_AGAIN),
            confirmed => confirmed?,
        }
        Ok(())
    }

    /// When the view may change though nothing else has.
    pub fn next_timer(&self) -> Option<Instant> {
        [self.read_again_at, self.blind_until, self.reading.next_due()].into_iter().flatten().min()
    }
}
