//! For tests: holds, fails or loses the reply to chosen requests, so that a race is tested by order and not by luck.
//!
//! Choose the requests, then say what happens to them:
//!
//! ```
//! # use svcops::internal::{MemoryCluster, Verb};
//! # async fn race(cluster: MemoryCluster) {
//! let deletion = cluster.intercept(Verb::Delete).named("b").hold();
//! // Start a call that deletes b.
//! deletion.reached().await;
//! // Do what must happen between its read and its deletion.
//! deletion.release();
//! # }
//! ```
//!
//! Interceptions count their requests independently, and several may choose the same one: it can be held, then fail.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{
    cluster::Reply,
    model::error::{Error, Reason},
};

/// What a request asks for. The first five are about Services.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Get,
    List,
    Create,
    Patch,
    Delete,
    /// The creation, patch or deletion of an EndpointSlice.
    WriteSlice,
    GetExport,
    CreateExport,
    DeleteExport,
    /// The check of a caller's rights.
    Authorize,
    /// A list of another kind. Its name is the resource, such as `pods`.
    LookUp,
    /// The opening of a caller's watch, named as a list is.
    Watch,
    /// One event of such a watch, named likewise. Holding it makes the watch lag, and failing it cuts the watch.
    WatchEvent,
}

impl Verb {
    fn is_write(self) -> bool {
        matches!(
            self,
            Self::Create | Self::Patch | Self::Delete | Self::WriteSlice | Self::CreateExport | Self::DeleteExport
        )
    }

    /// A request that names no object.
    pub(super) fn unnamed(self) -> Request<'static> {
        self.of("")
    }

    pub(super) fn of(self, name: &str) -> Request<'_> {
        Request { verb: self, name, dry_run: false }
    }
}

/// As much of a request as a test can choose it by.
#[derive(Clone, Copy)]
pub(super) struct Request<'a> {
    verb: Verb,
    name: &'a str,
    dry_run: bool,
}

impl Request<'_> {
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    pub fn is_real_write(self) -> bool {
        self.verb.is_write() && !self.dry_run
    }
}

pub(super) enum Verbs {
    One(Verb),
    Writes,
    Any,
}

/// Which of the matching requests are chosen, counting from 1.
enum Turn {
    Nth(usize),
    Every(usize),
}

struct Filter {
    verbs: Verbs,
    name: Option<String>,
    /// `None` matches both dry runs and real requests.
    dry_run: Option<bool>,
    turn: Turn,
}

impl Filter {
    fn matches(&self, request: Request<'_>) -> bool {
        let has_verb = match self.verbs {
            Verbs::One(verb) => verb == request.verb,
            Verbs::Writes => request.verb.is_write(),
            Verbs::Any => true,
        };
        has_verb
            && self.name.as_ref().is_none_or(|name| name == request.name)
            && self.dry_run.is_none_or(|dry_run| dry_run == request.dry_run)
    }
}

/// A choice of future requests.
#[must_use = "nothing is intercepted until it is said what happens to the requests"]
pub struct Choice {
    rules: Rules,
    filter: Filter,
}

impl Choice {
    /// Only requests for the object of this name, in any namespace. A list of Services has no name.
    pub fn named(mut self, name: &str) -> Self {
        self.filter.name = Some(name.into());
        self
    }

    /// Dry runs instead of real requests.
    pub fn dry_runs(mut self) -> Self {
        self.filter.dry_run = Some(true);
        self
    }

    /// Dry runs as well as real requests.
    pub fn dry_runs_too(mut self) -> Self {
        self.filter.dry_run = None;
        self
    }

    /// Only the `n`th of the matching requests. The next one is the first.
    pub fn nth(mut self, n: usize) -> Self {
        assert!(n > 0, "requests are counted from 1");
        self.filter.turn = Turn::Nth(n);
        self
    }

    /// Every `n`th of the matching requests; `every(1)` is all of them.
    pub fn every(mut self, n: usize) -> Self {
        assert!(n > 0, "requests are counted from 1");
        self.filter.turn = Turn::Every(n);
        self
    }

    /// Holds the request before it takes effect. If svcops drops it meanwhile, it never does.
    pub fn hold(self) -> Hold {
        Hold(self.install(Action::Hold))
    }

    /// Lets the request take effect, and holds its reply, which may be out of date by the time it is released.
    pub fn hold_reply(self) -> Hold {
        Hold(self.install(Action::HoldReply))
    }

    /// Refuses the request, as an admission webhook would.
    pub fn refuse(self) -> Interception {
        self.install(Action::Refuse)
    }

    /// Refuses the request, as RBAC would.
    pub fn forbid(self) -> Interception {
        self.install(Action::Forbid)
    }

    /// The request never gets to the cluster.
    pub fn fail(self) -> Interception {
        self.install(Action::Fail)
    }

    /// Lets the request take effect, but answers as [`Self::fail`] does, so that svcops cannot tell the two apart.
    pub fn lose_reply(self) -> Interception {
        self.install(Action::LoseReply)
    }

    fn install(self, action: Action) -> Interception {
        let interception = Interception { caught: watch::Sender::new(0), stopped: CancellationToken::new() };
        self.rules.0.lock().push(Rule { filter: self.filter, matched: 0, action, interception: interception.clone() });
        interception
    }
}

/// Tells whether the chosen requests have come. Dropping it changes nothing.
#[derive(Clone)]
pub struct Interception {
    caught: watch::Sender<usize>,
    stopped: CancellationToken,
}

impl Interception {
    /// How many requests it has caught.
    pub fn count(&self) -> usize {
        *self.caught.borrow()
    }

    /// Waits until it has caught a request.
    pub async fn reached(&self) {
        self.reached_by(1).await;
    }

    /// Waits until it has caught this many requests.
    pub async fn reached_by(&self, requests: usize) {
        // `self` has the sender, so the channel cannot close.
        let _ = self.caught.subscribe().wait_for(|&caught| caught >= requests).await;
    }

    /// Lets later requests pass.
    pub fn stop(&self) {
        self.stopped.cancel();
    }
}

/// Holds requests or replies, even past their deadline, until it is released or dropped.
#[must_use = "dropping it releases the requests"]
pub struct Hold(Interception);

impl Hold {
    /// Waits until a request is held.
    pub async fn reached(&self) {
        self.0.reached().await;
    }

    /// Waits until this many requests have been held.
    pub async fn reached_by(&self, requests: usize) {
        self.0.reached_by(requests).await;
    }

    /// Lets the held requests go on, and later ones pass.
    pub fn release(&self) {
        self.0.stop();
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.release();
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Action {
    Hold,
    Fail,
    Refuse,
    Forbid,
    HoldReply,
    LoseReply,
}

struct Rule {
    filter: Filter,
    /// How many requests have matched the filter.
    matched: usize,
    action: Action,
    interception: Interception,
}

/// A cluster's interceptions. Clones share them.
#[derive(Clone, Default)]
pub(super) struct Rules(Arc<Mutex<Vec<Rule>>>);

impl Rules {
    /// The next request with one of these verbs, dry runs aside.
    pub fn choose(&self, verbs: Verbs) -> Choice {
        let filter = Filter { verbs, name: None, dry_run: Some(false), turn: Turn::Nth(1) };
        Choice { rules: self.clone(), filter }
    }

    /// Runs `effect`, which carries out `request`, subject to the rules that choose the request.
    pub async fn apply<T>(&self, request: Request<'_>, effect: impl FnOnce() -> Reply<T>) -> Reply<T> {
        let chosen = self.choosing(request);
        chosen.wait(Action::Hold).await;
        if chosen.trigger(Action::Fail) {
            return Err(unreachable().into());
        }
        let reply = if chosen.trigger(Action::Refuse) {
            Err(Error::new(Reason::AdmissionDenied, "an injected fault denied the request").into())
        } else if chosen.trigger(Action::Forbid) {
            Err(Error::new(Reason::Forbidden, "an injected fault forbade the request").into())
        } else {
            effect()
        };
        chosen.wait(Action::HoldReply).await;
        if chosen.trigger(Action::LoseReply) {
            return Err(unreachable().into());
        }
        reply
    }

    fn choosing(&self, request: Request<'_>) -> Chosen {
        let mut rules = self.0.lock();
        rules.retain(|rule| !rule.interception.stopped.is_cancelled());
        let mut chosen = Vec::new();
        for rule in rules.iter_mut().filter(|rule| rule.filter.matches(request)) {
            rule.matched += 1;
            let is_its_turn = match rule.filter.turn {
                Turn::Nth(n) => rule.matched == n,
                Turn::Every(n) => rule.matched.is_multiple_of(n),
            };
            if is_its_turn {
                chosen.push((rule.action, rule.interception.clone()));
            }
        }
        Chosen(chosen)
    }
}

/// What is to happen to one request.
struct Chosen(Vec<(Action, Interception)>);

impl Chosen {
    fn with(&self, action: Action) -> impl Iterator<Item = &Interception> {
        self.0.iter().filter(move |(chosen, _)| *chosen == action).map(|(_, interception)| interception)
    }

    /// Tells the interceptions with this action that they have caught the request. Returns whether there are any.
    fn trigger(&self, action: Action) -> bool {
        for interception in self.with(action) {
            interception.caught.send_modify(|caught| *caught += 1);
        }
        self.with(action).next().is_some()
    }

    async fn wait(&self, hold: Action) {
        self.trigger(hold);
        for interception in self.with(hold) {
            interception.stopped.cancelled().await;
        }
    }
}

fn unreachable() -> Error {
    Error::new(Reason::ClusterUnreachable, "an injected fault left the request unanswered").lost_reply()
}
