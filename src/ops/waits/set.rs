//! Follows a set of Services in the index, starting from one live list, and never shows anything older than that list.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use crate::{
    cluster::Page,
    index::{SetSubscription, Snapshot},
    model::{
        app::Group,
        diagnosis::{MemberKind, facts::ObjectName},
        error::Result,
        limits,
        names::{Labels, Namespace, selects},
        service::Service,
    },
    ops::base::Seen,
};

/// The members of a set, as a request names them.
#[derive(Clone, Debug)]
pub struct Set {
    pub services: ServiceSet,
    pub objects: Vec<Wanted>,
    /// What all objects of a kind must have.
    pub labels: Labels,
    pub skipped: BTreeSet<ObjectName>,
    /// The Services that are left out while they do not exist.
    pub optional: BTreeSet<String>,
}

/// One object, or all of a kind.
#[derive(Clone, Debug)]
pub struct Wanted {
    pub kind: MemberKind,
    pub name: Option<String>,
    pub is_optional: bool,
}

/// Which Services of a namespace.
#[derive(Clone, Debug)]
pub enum ServiceSet {
    /// One that does not exist is waited for.
    Names(BTreeSet<String>),
    /// Services join and leave as their labels change.
    Group(Group),
}

/// What has become of one name.
pub enum Sight {
    /// The cluster cannot be seen.
    Unknown,
    Seen(Seen),
    /// It is no longer in the set.
    Left,
}

pub struct SetFollower {
    subscription: SetSubscription,
    /// `None` for a set of names.
    labels: Option<Labels>,
    members: BTreeSet<String>,
    /// What the list had of the members.
    listed: HashMap<String, Arc<Service>>,
    list_version: u64,
    /// Any list that the index makes after this many is newer than ours.
    listings: u64,
    is_blind: bool,
}

impl Set {
    /// Whether it may turn out to have no member, though none was skipped.
    pub fn may_be_empty(&self) -> bool {
        matches!(self.services, ServiceSet::Group(_)) || self.objects.iter().any(|wanted| wanted.name.is_none())
    }

    pub fn skips(&self, kind: &str, name: &str) -> bool {
        !self.skipped.is_empty() && self.skipped.contains(&ObjectName::new(kind, name))
    }

    pub fn describe_empty(&self, namespace: &Namespace) -> String {
        let what = if self.objects.is_empty() { "Service" } else { "Service or other member" };
        match &self.services {
            ServiceSet::Group(group) if !group.labels().is_empty() => format!("{group} has no {what} in {namespace}"),
            ServiceSet::Group(_) => format!("the namespace {namespace} has no {what}"),
            ServiceSet::Names(_) => format!("the namespace {namespace} has no such object"),
        }
    }
}

impl ServiceSet {
    pub fn is_none(&self) -> bool {
        matches!(self, Self::Names(names) if names.is_empty())
    }

    /// What to list, to find the members.
    pub fn labels(&self) -> Labels {
        match self {
            Self::Names(_) => Labels::new(),
            Self::Group(group) => group.labels(),
        }
    }
}

impl SetFollower {
    /// `subscription` must be from before the list was asked for.
    pub fn new(subscription: SetSubscription, set: &ServiceSet, list: Page<Service>) -> Result<Self> {
        let mut listed: HashMap<_, _> = list
            .items
            .into_iter()
            .map(|service| (service.metadata.name.clone(), Arc::new(service.slimmed())))
            .collect();
        let (labels, members) = match set {
            ServiceSet::Names(names) => (None, names.clone()),
            ServiceSet::Group(group) => (Some(group.labels()), listed.keys().cloned().collect()),
        };
        listed.retain(|name, _| members.contains(name));
        let listings = subscription.listings();
        let follower =
            Self { subscription, labels, members, listed, list_version: list.version, listings, is_blind: false };
        follower.check_size()?;
        Ok(follower)
    }

    /// What has changed since the last look.
    pub fn look(&mut self) -> Result<Vec<(String, Sight)>> {
        let Some(snapshots) = self.subscription.take(&self.members, self.labels.is_some()) else {
            let was_blind = std::mem::replace(&mut self.is_blind, true);
            return Ok(if was_blind {
                Vec::new()
            } else {
                self.members.iter().map(|name| (name.clone(), Sight::Unknown)).collect()
            });
        };
        self.is_blind = false;
        let mut sights = Vec::new();
        for (name, snapshot) in snapshots {
            let seen = self.newest(&name, snapshot);
            let belongs = self.labels.as_ref().is_none_or(|labels| {
                seen.service.as_ref().is_some_and(|service| selects(labels, &service.metadata.labels))
            });
            if belongs {
                self.members.insert(name.clone());
                sights.push((name, Sight::Seen(seen)));
            } else if self.members.remove(&name) {
                sights.push((name, Sight::Left));
            }
        }
        self.check_size()?;
        Ok(sights)
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// Whether the watches were out of sync at the last look.
    pub fn is_blind(&self) -> bool {
        self.is_blind
    }

    /// Returns once there may be something new since the last look.
    pub async fn changed(&self) {
        self.subscription.changed().await;
    }

    /// The index's copy or the list's, whichever is newer.
    fn newest(&self, name: &str, snapshot: Snapshot) -> Seen {
        let has_caught_up_with = |version: u64| snapshot.version >= version || snapshot.listings != self.listings;
        match self.listed.get(name) {
            Some(listed) if !has_caught_up_with(listed.metadata.version()) => {
                Seen::ahead_of(&snapshot, Some(listed.clone()))
            }
            // The list lacks it, so a copy from before the list has since been deleted or relabelled.
            None if !has_caught_up_with(self.list_version) => Seen::ahead_of(&snapshot, None),
            _ => Seen::indexed(snapshot),
        }
    }

    fn check_size(&self) -> Result<()> {
        if self.members.len() > limits::SERVICES_PER_CALL { Err(limits::too_many_services()) } else { Ok(()) }
    }
}
