//! The index of one namespace, or of all.

use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use super::{lag::Lag, state::State};
use crate::model::{app::App, names::Namespace, service::Service};

/// The part of the index that one pair of watches feeds.
pub struct Shard {
    /// `None`: every namespace.
    pub(super) namespace: Option<Namespace>,
    pub(super) state: RwLock<State>,
    pub(super) lag: Mutex<Lag>,
    /// Tells both watches to start over.
    pub(super) restarts: watch::Sender<()>,
}

impl Shard {
    /// The Services that may be the app's main one, by name. `None` if it takes a live read to tell.
    pub fn main_services(&self, namespace: &Namespace, app: &App) -> Option<Vec<Service>> {
        self.state.read().main_services(namespace, app)
    }
}
