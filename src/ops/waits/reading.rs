//! What one wait has read in one namespace besides its Services, and the reads that it has under way.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use tokio::{
    sync::{Notify, oneshot},
    time::Instant,
};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{clearance::Clearance, tools::Waits};
use crate::{
    call::Call,
    model::{
        error::{Error, Reason, Result},
        names::Namespace,
        reach::AttemptPace,
        verdict::{
            Policy, ReadRequest,
            snapshot::{Fact, Need, Read, Reliance, View},
        },
    },
    ops::reads::{ListState, Listener},
};

/// How many results of single reads are kept that no rule asks for any more. One may be asked for again.
const UNASKED_KEPT: usize = 256;

/// What every read of one wait is made with.
pub struct Context {
    pub waits: Arc<Waits>,
    pub call: Call,
    pub policy: Arc<Policy>,
    pub started: Instant,
    /// What has not been read by then counts as failed.
    pub last_moment: Instant,
    pub watches: bool,
    pub is_check: bool,
    /// Notified when a read has ended, or a watch has news.
    pub wake: Arc<Notify>,
}

#[derive(Default)]
pub struct Reading {
    entries: BTreeMap<Need, Entry>,
}

#[derive(Default)]
struct Entry {
    list: Option<Listener>,
    /// That of a single read.
    result: Option<Result<Arc<Fact>>>,
    /// When that read began, or when a watched list was last found to be current.
    as_of: Option<Instant>,
    task: Option<Task>,
    awaited: Option<Awaited>,
}

/// When a task began, unless it has found out nothing, and the result of a single read.
type Ended = (Option<Instant>, Option<Result<Arc<Fact>>>);

struct Task {
    ended: oneshot::Receiver<Ended>,
    _handle: AbortOnDropHandle<()>,
}

/// A read that the judge cannot end the wait without.
struct Awaited {
    /// `None`: any result will do.
    not_before: Option<Instant>,
    due: Instant,
    is_overdue: bool,
}

impl Reading {
    /// Puts all that has been read into the view. A read that is overdue shows as a failure until it ends.
    pub fn fill(&mut self, view: &mut View, cx: &Context, now: Instant) {
        view.reads.clear();
        for (need, entry) in &mut self.entries {
            let mut state = entry.look(cx.started);
            entry
                .awaited
                .take_if(|awaited| state.as_ref().is_some_and(|state| Some(state.as_of) >= awaited.not_before));
            if let Some(awaited) = entry.awaited.as_mut().filter(|awaited| awaited.due <= now) {
                awaited.is_overdue = true;
                let result = Err(Error::new(Reason::ClusterSlow, "that took too long"));
                state = Some(ListState { result, as_of: now, is_watched: false });
            }
            if let Some(ListState { result, as_of, is_watched }) = state {
                view.reads
                    .insert(need.clone(), Read { result, as_of: as_of.checked_duration_since(cx.started), is_watched });
            }
        }
    }

    /// Starts the reads that the judge asks for, each of which may take `patience`.
    pub fn request(
        &mut self,
        requests: Vec<ReadRequest>,
        view: &View,
        clearance: &Arc<Clearance>,
        cx: &Context,
        patience: Duration,
    ) {
        self.forget_all_but(&requests.iter().map(|request| &request.need).collect());
        for request in requests {
            let Some(not_before) = request.not_before.map(|time| cx.started + time) else { continue };
            let (ReadRequest { namespace, need, .. }, is_first) = (&request, !view.reads.contains_key(&request.need));
            let entry = self.entries.entry(need.clone()).or_insert_with(|| Entry {
                list: cx.waits.reads.list(&cx.call, namespace, need, cx.watches, &cx.wake),
                ..Entry::default()
            });
            if request.is_awaited() {
                let due = cx.last_moment.min(Instant::now() + patience);
                entry.awaited.get_or_insert(Awaited {
                    not_before: (!is_first).then_some(not_before),
                    due,
                    is_overdue: false,
                });
            }
            match (&entry.list, request.reliance) {
                _ if entry.task.is_some() => {}
                // Another wait may have had it read already.
                (Some(list), _) if is_first && look_at(list, cx.started).is_some() => cx.wake.notify_one(),
                (Some(list), _) if is_first => list.want_any(not_before),
                (Some(list), Reliance::Names(names)) if list.is_worth_comparing(&names, not_before) => {
                    entry.task = Some(compare(list.clone(), names, not_before, cx));
                }
                (Some(list), _) => list.want(not_before),
                (None, _) => {
                    let pace = AttemptPace::after(request.failing_for.unwrap_or_default());
                    let patience = if cx.is_check { AttemptPace::LONGEST_PATIENCE } else { pace.patience };
                    entry.task =
                        Some(single(request.namespace, request.need, not_before, view, clearance, patience, cx));
                }
            }
        }
    }

    /// When the next read will be overdue.
    pub fn next_due(&self) -> Option<Instant> {
        let awaited = self.entries.values().filter_map(|entry| entry.awaited.as_ref());
        awaited.filter(|awaited| !awaited.is_overdue).map(|awaited| awaited.due).min()
    }

    pub fn has_fresh_rights(&self) -> bool {
        !self.lists().any(Listener::may_have_outlived_its_right)
    }

    pub async fn confirm_rights(&self) {
        join_all(self.lists().map(Listener::confirm_right)).await;
    }

    fn lists(&self) -> impl Iterator<Item = &Listener> {
        self.entries.values().filter_map(|entry| entry.list.as_ref())
    }

    /// The other kinds of list are few, and a rule that has asked for one is likely to ask again.
    fn forget_all_but(&mut self, asked: &BTreeSet<&Need>) {
        let has_too_many = self.entries.len() > asked.len() + UNASKED_KEPT;
        self.entries.retain(|need, entry| match need {
            _ if asked.contains(need) => true,
            Need::Pods(_) | Need::Reach { .. } => false,
            _ => entry.list.is_some() || !has_too_many,
        });
    }
}

impl Entry {
    fn look(&mut self, started: Instant) -> Option<ListState> {
        if let Some((as_of, result)) = self.task.as_mut().and_then(|task| task.ended.try_recv().ok()) {
            (self.task, self.as_of, self.result) = (None, as_of.or(self.as_of), result);
        }
        let Some(list) = &self.list else {
            return Some(ListState { result: self.result.clone()?, as_of: self.as_of?, is_watched: false });
        };
        let state = look_at(list, started)?;
        let compared = self.as_of.filter(|_| state.is_watched);
        Some(ListState { as_of: state.as_of.max(compared.unwrap_or(state.as_of)), ..state })
    }
}

/// What was read before the wait `started` is of use to it only if a watch has kept it current.
fn look_at(list: &Listener, started: Instant) -> Option<ListState> {
    list.look().filter(|state| state.is_watched || state.as_of >= started)
}

/// Finds out whether a watch is behind on these names, and if so has the list read anew.
fn compare(list: Listener, names: BTreeSet<String>, not_before: Instant, cx: &Context) -> Task {
    spawn(cx, async move {
        let began = Instant::now();
        let agrees = list.agrees_on(&names).await.is_ok_and(|agrees| agrees);
        if !agrees {
            list.want(not_before);
        }
        (agrees.then_some(began), None)
    })
}

fn single(
    namespace: Namespace,
    need: Need,
    not_before: Instant,
    view: &View,
    clearance: &Arc<Clearance>,
    patience: Duration,
    cx: &Context,
) -> Task {
    let (waits, call, policy, clearance) = (cx.waits.clone(), cx.call.clone(), cx.policy.clone(), clearance.clone());
    let to_reach = match &need {
        Need::Reach { service, dead_ports, .. } => {
            view.services.get(service).map(|seen| (seen.service.clone(), dead_ports.clone()))
        }
        _ => None,
    };
    spawn(cx, async move {
        let (began, result) = match to_reach {
            Some((service, dead_ports)) => {
                let attempt = waits.reacher.attempt(&call, &clearance, &policy, &service, &dead_ports, patience);
                (Instant::now(), attempt.await.map(|reached| Arc::new(Fact::Reached(reached))))
            }
            None => waits.reads.single(&call, &namespace, &need, not_before).await,
        };
        (Some(began), Some(result))
    })
}

/// A read is a task of its own, so that it does not hold its turn while the wait is busy with something else.
fn spawn(cx: &Context, read: impl Future<Output = Ended> + Send + 'static) -> Task {
    let ((sender, ended), wake) = (oneshot::channel(), cx.wake.clone());
    let task = async move {
        let _ = sender.send(read.await);
        wake.notify_one();
    };
    Task { ended, _handle: AbortOnDropHandle::new(tokio::spawn(task.in_current_span())) }
}
