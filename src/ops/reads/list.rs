//! One list that calls with the same credentials share, and the watch that keeps it current.
//!
//! It lists only when a wait asks. It does not even start over after a failure: the judge says when that is due.

use std::{
    collections::BTreeSet,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::{TryStreamExt, future::try_join_all};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    contents::{Contents, Identity},
    room::{Room, no_room},
};
use crate::{
    call::Call,
    cluster::{Cluster, Page, Paging, Query, WatchEvent},
    model::{
        error::{Error, Result},
        names::Labels,
        verdict::snapshot::{Fact, Need},
    },
    ops::{base::persistently, callers::RIGHTS_LAST},
};

/// A shared list cannot have one caller's deadline. It ends after this, or as soon as nobody waits for it.
const LONGEST_LIST: Duration = Duration::from_secs(120);
/// For how long a cluster that throttles is asked again for a watch, or for one object.
const LONGEST_REQUEST: Duration = Duration::from_secs(10);
/// A server that ends each watch at once is not asked for another any sooner.
const SHORTEST_WATCH: Duration = Duration::from_millis(200);
/// A watch outlives its last wait by this, as another often follows.
const LINGER: Duration = Duration::from_secs(5);
/// Reading a few objects by name is worth it if that spares a list of many.
const FEW_NAMES: usize = 8;
const MANY_OBJECTS: usize = 20;

pub struct List {
    cluster: Arc<dyn Cluster>,
    room: Arc<Room>,
    /// That of the first wait which wanted it.
    call: Call,
    need: Need,
    query: Query,
    is_to_watch: bool,
    state: Mutex<State>,
    wanted: Notify,
    /// Held while the caller's right is confirmed, so that one request serves all waits.
    confirming: tokio::sync::Mutex<()>,
}

struct State {
    /// `None` until the first list has ended.
    outcome: Option<Result<Contents>>,
    /// When the last list began, or when it or its watch failed.
    as_of: Instant,
    is_watched: bool,
    /// When the caller was last seen to have the right to list.
    permitted_at: Instant,
    is_wanted: bool,
    /// When the list that is under way began.
    listing_since: Option<Instant>,
    listeners: Vec<Weak<Notify>>,
}

/// A list as it is at one moment.
pub struct ListState {
    pub result: Result<Arc<Fact>>,
    pub as_of: Instant,
    pub is_watched: bool,
}

/// Dropping it ends the list's requests.
pub struct Running {
    list: Arc<List>,
    _task: AbortOnDropHandle<()>,
}

/// One wait's hold on a list.
#[derive(Clone)]
pub struct Listener(Arc<Running>);

impl Running {
    pub fn start(
        cluster: Arc<dyn Cluster>,
        room: Arc<Room>,
        call: Call,
        need: Need,
        query: Query,
        is_to_watch: bool,
    ) -> Arc<Self> {
        let now = Instant::now();
        let state = Mutex::new(State {
            outcome: None,
            as_of: now,
            is_watched: false,
            permitted_at: now,
            is_wanted: false,
            listing_since: None,
            listeners: Vec::new(),
        });
        let (wanted, confirming) = Default::default();
        let list = Arc::new(List { cluster, room, call, need, query, is_to_watch, state, wanted, confirming });
        Arc::new(Self { _task: AbortOnDropHandle::new(tokio::spawn(list.clone().run())), list })
    }

    /// `wake` is notified of each change, for as long as it lives.
    pub fn listen(self: Arc<Self>, wake: &Arc<Notify>) -> Listener {
        let mut state = self.list.state.lock();
        if state.listeners.len() == state.listeners.capacity() {
            state.listeners.retain(|listener| listener.strong_count() > 0);
        }
        state.listeners.push(Arc::downgrade(wake));
        drop(state);
        Listener(self)
    }
}

impl Listener {
    pub fn look(&self) -> Option<ListState> {
        let mut state = self.0.list.state.lock();
        let result = state.outcome.as_mut()?.as_mut().map(Contents::fact).map_err(|error| error.clone());
        Some(ListState { result, as_of: state.as_of, is_watched: state.is_watched })
    }

    /// For a wait that has no result yet. A watch is good enough whenever it began, and anything else from `since` on.
    pub fn want_any(&self, since: Instant) {
        let list = &self.0.list;
        let state = list.state.lock();
        let is_enough = state.is_watched || (list.is_to_watch && state.listing_since.is_some());
        drop(state);
        if !is_enough {
            self.want(since);
        }
    }

    /// Has it listed, unless a list has begun since then, or is about to.
    pub fn want(&self, since: Instant) {
        let mut state = self.0.list.state.lock();
        if !state.will_be_as_of(since) {
            state.is_wanted = true;
            self.0.list.wanted.notify_one();
        }
    }

    /// Whether `agrees_on` these names would save a list.
    pub fn is_worth_comparing(&self, names: &BTreeSet<String>, since: Instant) -> bool {
        let state = self.0.list.state.lock();
        let has_many = matches!(&state.outcome, Some(Ok(contents)) if contents.count() > MANY_OBJECTS);
        state.is_watched && has_many && names.len() <= FEW_NAMES && !state.will_be_as_of(since)
    }

    /// Whether the watch has delivered the latest version of each of these objects, and as many objects as there are.
    pub async fn agrees_on(&self, names: &BTreeSet<String>) -> Result<bool> {
        let list = &self.0.list;
        let version = async |name: &String| {
            let page = list.first_of(list.query.clone().named(name)).await?;
            Ok::<_, Error>(page.items.first().map(Identity::version))
        };
        let (page, versions) =
            futures::try_join!(list.first_of(list.query.clone()), try_join_all(names.iter().map(version)))?;
        let count = page.remaining.or(page.next.is_empty().then_some(0)).map(|rest| page.items.len() + rest);
        let state = list.state.lock();
        let Some(Ok(contents)) = &state.outcome else { return Ok(false) };
        Ok(count == Some(contents.count()) && names.iter().map(|name| contents.version_of(name)).eq(versions))
    }

    /// An open watch outlives the right that it was opened with.
    pub fn may_have_outlived_its_right(&self) -> bool {
        let state = self.0.list.state.lock();
        self.0.list.call.token.is_some() && state.is_watched && state.permitted_at.elapsed() >= RIGHTS_LAST
    }

    /// If the caller can no longer list, the watch ends, and the list has that failure in place of its contents.
    pub async fn confirm_right(&self) {
        let list = &self.0.list;
        let _turn = list.confirming.lock().await;
        if self.may_have_outlived_its_right() {
            // Rights know no labels, and with none the first object ends the search.
            if let Err(error) = list.first_of(list.query.clone().labelled(Labels::new())).await {
                list.fail(error);
                list.wanted.notify_one();
            }
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if Arc::strong_count(&self.0) == 1
            && self.0.list.state.lock().is_watched
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let running = self.0.clone();
            runtime.spawn(async move {
                sleep(LINGER).await;
                drop(running);
            });
        }
    }
}

impl State {
    fn will_be_as_of(&self, since: Instant) -> bool {
        self.is_wanted || self.listing_since >= Some(since) || (self.outcome.is_some() && self.as_of >= since)
    }

    fn begin_listing(&mut self) {
        (self.is_wanted, self.listing_since) = (false, Some(Instant::now()));
    }

    fn contents(&mut self) -> Option<&mut Contents> {
        self.outcome.as_mut()?.as_mut().ok()
    }

    fn wake_listeners(&mut self) {
        self.listeners.retain(|listener| listener.upgrade().inspect(|wake| wake.notify_one()).is_some());
    }
}

impl List {
    async fn run(self: Arc<Self>) {
        loop {
            while !self.state.lock().is_wanted {
                self.wanted.notified().await;
            }
            if let Err(error) = self.list_and_watch().await {
                self.fail(error);
            }
        }
    }

    async fn list_and_watch(&self) -> Result<()> {
        let contents = self.list().await?;
        let mut version = contents.version;
        let lacks_its_crd = self.query.is_of_an_extension() && version == 0;
        if !self.is_to_watch || lacks_its_crd {
            self.accept(contents, false);
            return Ok(());
        }
        let _place = self.room.watches.try_take(&self.call.tenant, 1).map_err(no_room)?;
        // The list counts only once its watch is open, so that a caller who may not watch always finds that out.
        let mut listed = Some(contents);
        loop {
            let opened = Instant::now();
            let mut events = self.cluster.follow(&self.call.renewed(LONGEST_REQUEST), &self.query, version).await?;
            if let Some(contents) = listed.take() {
                self.accept(contents, true);
            }
            loop {
                tokio::select! {
                    event = events.try_next() => match event? {
                        Some(event) => version = self.apply(event)?,
                        None => break,
                    },
                    () = self.wanted.notified() => {}
                }
                // The caller has lost their right.
                if !self.state.lock().is_watched {
                    return Ok(());
                }
                // No event is taken in meanwhile, so the list is never older than what it replaces.
                if self.state.lock().is_wanted {
                    let contents = self.list().await?;
                    self.accept(contents, true);
                }
            }
            sleep_until(opened + SHORTEST_WATCH).await;
        }
    }

    /// All who ask while it waits for its turn share the one list.
    async fn list(&self) -> Result<Contents> {
        let turn = self.room.lists.take(&self.call.tenant, None).await;
        self.state.lock().begin_listing();
        let _turn = turn.map_err(no_room)?;
        let (call, mut contents) = (self.call.renewed(LONGEST_LIST), Contents::new(self.room.charge(&self.call, 0)));
        let take = |json: &_| {
            let object: Identity = self.query.parse(json)?;
            let unchanged = self.state.lock().contents().and_then(|earlier| earlier.unchanged(&object));
            match unchanged {
                Some(stored) => contents.put_unchanged(object, stored),
                None => drop(contents.put(&self.need, &self.query, object, json)?),
            }
            Ok(())
        };
        contents.version = self.room.list(&call, &self.query, take).await?;
        Ok(contents)
    }

    fn accept(&self, mut contents: Contents, is_watched: bool) {
        let mut state = self.state.lock();
        if let Some(earlier) = state.contents() {
            contents.inherit_deletions(earlier);
        }
        contents.charge = self.room.charge(&self.call, contents.bytes());
        let began = state.listing_since.take().unwrap_or(state.as_of);
        (state.outcome, state.is_watched) = (Some(Ok(contents)), is_watched);
        (state.as_of, state.permitted_at) = (began, began);
        state.wake_listeners();
    }

    /// Returns the event's version.
    fn apply(&self, WatchEvent { kind, object: json }: WatchEvent) -> Result<u64> {
        let object: Identity = self.query.parse(&json)?;
        let (version, mut state) = (object.version(), self.state.lock());
        if let Some(contents) = state.contents()
            && contents.apply(&self.need, &self.query, kind, object, &json)?
        {
            state.wake_listeners();
        }
        Ok(version)
    }

    fn fail(&self, error: Error) {
        let mut state = self.state.lock();
        (state.outcome, state.is_watched) = (Some(Err(error)), false);
        (state.as_of, state.listing_since) = (Instant::now(), None);
        state.wake_listeners();
    }

    /// A page with the name and version of one object at most. It also confirms the caller's right.
    async fn first_of(&self, query: Query) -> Result<Page<Identity>> {
        let (call, query, asked) = (self.call.renewed(LONGEST_REQUEST), query.metadata_only(), Instant::now());
        let page =
            persistently(&call, || query.page(&*self.cluster, &call, Paging { limit: Some(1), token: "" })).await?;
        self.state.lock().permitted_at = asked;
        Ok(page)
    }
}
