//! One log line for each failed call, up to a rate. Each reason has its own allowance, so that a flood of one does not
//! hide a rare other.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    time::{Instant, sleep_until},
};
use tonic::Code;
use tracing::{Level, Span};

use super::subject::Subject;
use crate::{
    grpc::status::code_name,
    model::{error::Reason, finding::Named, phrases::words},
};

const WINDOW: Duration = Duration::from_secs(5);
const LINES_PER_WINDOW: u32 = 50;

pub struct Failure<'a> {
    pub rpc: &'static str,
    pub caller: &'a str,
    pub subject: &'a Subject,
    pub code: Code,
    /// `None` if the caller left.
    pub reason: Option<Reason>,
    pub message: &'a str,
    pub took: Duration,
}

#[derive(Default)]
pub struct FailureLog {
    by_reason: Mutex<HashMap<&'static str, Allowance>>,
}

struct Allowance {
    window_ends: Instant,
    written: u32,
    /// Lines that were left out, and that the log has not yet owned up to.
    suppressed: u64,
}

impl FailureLog {
    pub fn write(self: &Arc<Self>, span: &Span, failure: &Failure<'_>) {
        let reason = failure.reason.map_or(code_name(failure.code), Reason::name);
        if !self.admits(reason) {
            return;
        }
        // Such a message quotes the request, and a manifest may hold Secrets.
        let error = (failure.code != Code::InvalidArgument).then(|| words(failure.message, 500));
        macro_rules! line {
            ($level:expr, $message:literal) => {
                tracing::event!(
                    target: "svcops::failure",
                    parent: span,
                    $level,
                    rpc = failure.rpc,
                    caller = failure.caller,
                    namespace = failure.subject.namespace.as_deref(),
                    name = failure.subject.name.as_deref(),
                    app = failure.subject.app.as_deref(),
                    code = code_name(failure.code),
                    reason,
                    error,
                    seconds = failure.took.as_secs_f64(),
                    $message
                )
            };
        }
        match failure.code {
            Code::Internal => line!(Level::ERROR, "a call failed unexpectedly"),
            Code::Unavailable => line!(Level::WARN, "a call failed"),
            _ => line!(Level::INFO, "a call failed"),
        }
    }

    fn admits(self: &Arc<Self>, reason: &'static str) -> bool {
        let now = Instant::now();
        let mut by_reason = self.by_reason.lock();
        let allowance = by_reason.entry(reason).or_insert(Allowance { window_ends: now, written: 0, suppressed: 0 });
        if now >= allowance.window_ends {
            allowance.window_ends = now + WINDOW;
            allowance.written = 0;
        }
        if allowance.written < LINES_PER_WINDOW {
            allowance.written += 1;
            return true;
        }
        allowance.suppressed += 1;
        // On a timer, as there may be no later failure to carry the count.
        if allowance.suppressed == 1
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(self.clone().report_suppressed(reason, allowance.window_ends));
        }
        false
    }

    async fn report_suppressed(self: Arc<Self>, reason: &'static str, when: Instant) {
        sleep_until(when).await;
        let suppressed = self.by_reason.lock().get_mut(reason).map(|counts| std::mem::take(&mut counts.suppressed));
        tracing::warn!(target: "svcops::failure", reason, suppressed, "more calls failed than were logged");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn each_reason_has_its_own_allowance_which_comes_back() {
        let log = Arc::<FailureLog>::default();
        let admitted = |reason| (0..80).filter(|_| log.admits(reason)).count();
        assert_eq!([admitted("FORBIDDEN"), admitted("FORBIDDEN"), admitted("NOT_OWNED")], [50, 0, 50]);
        tokio::time::advance(WINDOW).await;
        assert_eq!(admitted("FORBIDDEN"), 50);
    }
}
