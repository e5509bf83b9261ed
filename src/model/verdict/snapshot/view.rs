//! All that is known of one namespace at one moment.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{Need, Objects, Probed};
use crate::model::{endpoints::Tally, error::Error, names::Labels, service::Service};

/// A view of each of the question's namespaces, in their order.
pub type Snapshot = Box<[View]>;

#[derive(Debug, Default)]
pub struct View {
    /// The cluster cannot be seen right now, so all the rest is out of date.
    pub is_blind: bool,
    /// Those that exist, of the Services that are or were in the set.
    pub services: BTreeMap<String, SeenService>,
    /// A need that is not here has yet to be read.
    pub reads: BTreeMap<Need, Read>,
}

#[derive(Clone, Debug)]
pub struct SeenService {
    pub service: Arc<Service>,
    pub tally: Arc<Tally>,
    /// The labels by which the cluster picks its Pods, if those are not its selector.
    pub other_pod_selector: Option<Labels>,
}

#[derive(Clone, Debug)]
pub struct Read {
    pub result: Result<Arc<Fact>, Error>,
    /// When it was last asked for, counted from the start of the wait. `None`: before that, by another wait.
    pub as_of: Option<Duration>,
    /// A watch keeps it up to date, though perhaps with a delay.
    pub is_watched: bool,
}

#[derive(Debug)]
pub enum Fact {
    Objects(Objects),
    Namespaces(Vec<String>),
    /// `None` if the kubelet did not give it.
    Log(Option<Vec<String>>),
    Probed(Probed),
    Reached(Reached),
}

/// How one attempt at a Service's address went.
#[derive(Clone, Debug, PartialEq)]
pub enum Reached {
    Answered,
    /// With what happened instead.
    Failed(String),
    /// There is nothing to connect to.
    NoTcpPort,
}

impl View {
    /// How many Services and other objects it has.
    pub fn size(&self) -> usize {
        let size =
            |read: &Read| if let Ok(Fact::Objects(objects)) = read.result.as_deref() { objects.len() } else { 1 };
        self.services.len() + self.reads.values().map(size).sum::<usize>()
    }
}

impl SeenService {
    pub fn pod_selector(&self) -> &Labels {
        self.other_pod_selector.as_ref().unwrap_or(&self.service.spec.selector)
    }
}
