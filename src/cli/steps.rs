//! Says which step a cutover is in. The call itself answers only at its end, so this asks with dry runs meanwhile.

use std::{convert::Infallible, time::Duration};

use tokio::time::{Instant, sleep};

use super::{
    connect::{ANSWER_TIME, Client},
    render::{
        line::{Line, Tone},
        output::Output,
    },
};
use crate::{
    model::phrases::some_of,
    pb::{self, ReadinessState},
};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// The pause grows with the wait, since each dry run asks the new Pods whether they listen.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// CI ends jobs that are silent.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

pub struct Steps<'a> {
    client: &'a Client,
    output: &'a Output,
    dry_run: pb::EnsureAppServicesRequest,
    /// The verdicts on the new targets that the cutover waits for.
    awaited: Vec<pb::Readiness>,
    started: Instant,
    last_said: (String, Instant),
}

impl<'a> Steps<'a> {
    /// To be called before the cutover. `None` if it is not going to wait for new targets.
    pub async fn of(request: &pb::EnsureAppServicesRequest, client: &'a Client, output: &'a Output) -> Option<Self> {
        let dry_run = pb::EnsureAppServicesRequest { dry_run: true, prune: false, ..request.clone() };
        let (started, last_said) = (Instant::now(), (String::new(), Instant::now()));
        let mut steps = Self { client, output, dry_run, awaited: Vec::new(), started, last_said };
        steps.awaited = steps.still_awaited().await.filter(|awaited| !awaited.is_empty())?;
        Some(steps)
    }

    pub async fn show(mut self) -> Infallible {
        let names = some_of(self.awaited.iter().map(|verdict| &verdict.name), 5);
        let mut awaited = self.awaited.clone();
        while !awaited.is_empty() {
            self.say(format!("checking the new targets of {names}; nothing is written yet{}", first_blocker(&awaited)));
            self.pause().await;
            awaited = self.still_awaited().await.unwrap_or(awaited);
        }
        let watch = self.revert_within();
        let mut is_ready = false;
        loop {
            self.say(match watch.filter(|_| is_ready) {
                Some(watch) => format!("watching {names} for {watch}, to switch back if the new Pods fail"),
                None => format!("switched {names}; waiting until new connections reach the new Pods"),
            });
            self.pause().await;
            is_ready = is_ready || (watch.is_some() && self.are_ready().await);
        }
    }

    async fn pause(&self) {
        sleep((self.started.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
    }

    fn say(&mut self, step: String) {
        if step != self.last_said.0 || self.last_said.1.elapsed() >= LONGEST_SILENCE {
            self.output.note(Line::of(Tone::Dim, format!("{}s: {step}", self.started.elapsed().as_secs())));
            self.last_said = (step, Instant::now());
        }
    }

    /// `None` if the dry run fails. The cutover itself reports what matters of that.
    async fn still_awaited(&self) -> Option<Vec<pb::Readiness>> {
        let request = || self.dry_run.clone();
        let time =
            ANSWER_TIME + self.revert_within().and_then(|time| Duration::try_from(time).ok()).unwrap_or_default();
        let call = self.client.call(time, request, async |mut api, request| api.ensure_app_services(request).await);
        Some(call.await.ok()?.results.into_iter().filter_map(|result| result.readiness).collect())
    }

    fn revert_within(&self) -> Option<prost_types::Duration> {
        self.dry_run.cutover.as_ref()?.revert_within
    }

    async fn are_ready(&self) -> bool {
        for pb::Readiness { namespace, name, .. } in &self.awaited {
            let policy = self.dry_run.cutover.as_ref().and_then(|cutover| cutover.policy.clone());
            let request = pb::CheckReadinessRequest { namespace: namespace.clone(), name: name.clone(), policy };
            let call = self.client.call(
                ANSWER_TIME,
                || request.clone(),
                async |mut api, request| api.check_readiness(request).await,
            );
            if call
                .await
                .ok()
                .and_then(|answer| answer.readiness)
                .is_none_or(|one| one.state() != ReadinessState::Ready)
            {
                return false;
            }
        }
        true
    }
}

/// Such as " (web: IMAGE_PULL)".
fn first_blocker(verdicts: &[pb::Readiness]) -> String {
    let headline = |verdict: &pb::Readiness| {
        let blocker = verdict.blockers.first()?;
        Some(format!(" ({}: {})", verdict.name, blocker.causes.first().map_or(&blocker.reason, |cause| &cause.reason)))
    };
    verdicts.iter().find_map(headline).unwrap_or_default()
}
