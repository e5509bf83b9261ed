//! Finds the members of a set in one namespace, and applies the rules to each.
//!
//! A member that is deleted while it blocks has not become ready, so it stays a member and goes on blocking.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    history::{History, Past},
    policy::Policy,
    question::{MemberKind, ServiceSet, Set, Wanted},
    report::Readiness,
    rules::{self, Assessment, Object, Role},
    snapshot::{BackendPort, Gap, ObjectName, Reader, Round, SeenService, WorkloadKind},
};
use crate::model::{
    error::Result,
    limits,
    manifest::Hook,
    names::{Labels, selects},
};

struct Members<'a> {
    set: &'a Set,
    round: &'a Round<'a>,
    reader: Reader<'a>,
    history: &'a History,
}

/// The members other than Services, and whether each must exist.
type Objects = BTreeMap<(MemberKind, String), bool>;

/// In the order of their kinds and names.
pub fn assess(set: &Set, policy: &Policy, round: &Round, history: &mut History) -> Result<Vec<Assessment>> {
    history.note_leavers(set, round);
    let members = Members { set, round, reader: Reader::new(round, policy, &set.idle), history };
    let mut all = if round.view.is_blind { members.unknown() } else { members.assess()? };
    if all.is_empty() && set.may_be_empty() {
        // With no verdict at all, it would pass for ready.
        all.extend(members.noting_what_is_pending("", "", || {
            Ok(Some(match round.view.is_blind {
                true => Assessment::new(Readiness::unknown("", "")),
                false => rules::of_empty_set(set.describe_empty(round.namespace), &members.reader),
            }))
        })?);
    }
    if all.len() > limits::SERVICES_PER_CALL {
        return Err(limits::too_many_services());
    }
    all.iter_mut().for_each(|member| member.readiness.namespace = round.namespace.to_string());
    all.sort_by(|a, b| (a.readiness.kind, &a.readiness.name).cmp(&(b.readiness.kind, &b.readiness.name)));
    Ok(all)
}

impl<'a> Members<'a> {
    fn past(&self, kind: &'static str, name: &str) -> Option<&'a Past> {
        self.history.of(self.round.namespace, kind, name)
    }

    fn assess(&self) -> Result<Vec<Assessment>> {
        let (services, mut all) = (self.services(), Vec::new());
        let objects = self.objects(&mut all)?;
        self.choose_pod_labels(&services, &objects);
        let mut routed = self.routed_ports(&objects);
        for (name, seen) in services {
            let (mut ports_in_use, proposal) = (routed.remove(name).unwrap_or_default(), self.set.proposals.get(name));
            ports_in_use.extend(proposal.into_iter().flatten());
            let role = Role { is_in_a_set: !self.set.is_one_service, is_proposed: proposal.is_some(), ports_in_use };
            all.extend(self.noting_what_is_pending("", name, || match seen {
                Some(seen) => rules::of_service(seen, &role, &self.reader).map(Some),
                None if self.may_lack_service(name) => Ok(None),
                None => Ok(self.absent("", name, matches!(self.set.services, ServiceSet::Names(_)))),
            })?);
        }
        for ((kind, name), is_required) in objects {
            all.extend(
                self.noting_what_is_pending(kind.name(), &name, || self.object(kind.name(), &name, is_required))?,
            );
        }
        Ok(all)
    }

    /// The ports that the set's routes name, by Service.
    fn routed_ports(&self, objects: &Objects) -> BTreeMap<&'a str, Vec<&'a BackendPort>> {
        let mut ports: BTreeMap<&str, Vec<&BackendPort>> = BTreeMap::new();
        let routes =
            objects.keys().filter_map(|(kind, name)| self.reader.aside().route(&ObjectName::new(kind.name(), name)));
        for backend in routes.flat_map(|route| &route.backends) {
            ports.entry(&backend.service).or_default().push(&backend.port);
        }
        ports
    }

    /// While the cluster cannot be seen, all that were members stay so.
    fn unknown(&self) -> Vec<Assessment> {
        let services = self.services().into_iter().map(|(name, _)| ("", name));
        let named = self.set.objects.iter().filter(|wanted| !wanted.is_optional);
        let named = named.filter_map(|wanted| Some((wanted.kind.name(), wanted.name.as_deref()?)));
        let named = named.filter(|(kind, name)| !self.set.skips(kind, name));
        let all: BTreeSet<_> = services.chain(named).chain(self.history.members_in(self.round.namespace)).collect();
        all.into_iter().map(|(kind, name)| Assessment::partial(Readiness::unknown(kind, name))).collect()
    }

    /// A member for which something has yet to be read gets a verdict that says so, if the rules gave it none.
    fn noting_what_is_pending(
        &self,
        kind: &'static str,
        name: &str,
        assess: impl FnOnce() -> Result<Option<Assessment>>,
    ) -> Result<Option<Assessment>> {
        self.round.take_is_pending();
        let assessment = assess()?;
        if !self.round.take_is_pending() {
            return Ok(assessment);
        }
        Ok(Some(assessment.unwrap_or_else(|| Assessment::new(Readiness::of_object(kind, name))).pending()))
    }

    /// The Services that are members if they exist.
    fn services(&self) -> Vec<(&'a str, Option<&'a SeenService>)> {
        let seen = &self.round.view.services;
        let mut services: Vec<_> = match &self.set.services {
            ServiceSet::Names(names) => names.iter().map(|name| (name.as_str(), seen.get(name))).collect(),
            ServiceSet::Group(group) => {
                let labels = group.labels();
                let belongs = |(_, seen): &(_, &SeenService)| {
                    selects(&labels, &seen.service.metadata.labels)
                        && !self.history.was_leaving(&seen.service)
                        && Hook::among(&seen.service.metadata.annotations) != Some(Hook::Other)
                };
                let present = seen.iter().filter(belongs).map(|(name, seen)| (name.as_str(), Some(seen)));
                let earlier = self.history.members_in(self.round.namespace);
                let deleted = earlier.filter(|(kind, name)| kind.is_empty() && !seen.contains_key(*name));
                present.chain(deleted.map(|(_, name)| (name, None))).collect()
            }
        };
        services.retain(|(name, _)| !self.set.skips("Service", name));
        services
    }

    /// A hook's Service goes when its hook has run.
    fn may_lack_service(&self, name: &str) -> bool {
        self.set.hooks.contains(name) || self.set.skips.if_missing.contains(name)
    }

    /// A kind that cannot be read adds a verdict of its own to `unread`.
    fn objects(&self, unread: &mut Vec<Assessment>) -> Result<Objects> {
        let mut objects = Objects::new();
        for &Wanted { kind, ref name, is_optional } in &self.set.objects {
            match name {
                _ if self.set.skips.kinds.contains(&kind) => {}
                // Of two entries for one object, the stricter counts.
                Some(name) => *objects.entry((kind, name.clone())).or_default() |= !is_optional,
                None => unread.extend(
                    self.noting_what_is_pending(kind.name(), "", || self.search(kind, is_optional, &mut objects))?,
                ),
            }
        }
        objects.retain(|(kind, name), _| !self.set.skips(kind.name(), name));
        Ok(objects)
    }

    /// Adds all of a kind that have the set's labels, and those that had them and are not seen any more.
    fn search(&self, kind: MemberKind, is_optional: bool, objects: &mut Objects) -> Result<Option<Assessment>> {
        let mut reader = self.reader.aside();
        let all = Object::all(kind, &mut reader);
        let is_seen = |name: &str| all.binary_search_by_key(&name, |object| object.name()).is_ok();
        let found = all.iter().filter(|object| object.is_chosen_by(&self.set.labels)).map(|object| object.name());
        let earlier = self.history.members_in(self.round.namespace);
        let gone = earlier.filter(|(own, name)| *own == kind.name() && !is_seen(name)).map(|(_, name)| name);
        for name in found.chain(gone) {
            objects.entry((kind, name.into())).or_default();
        }
        match reader.take_gaps() {
            gaps if is_optional && Gap::refusal(&gaps).is_some() => Ok(None),
            gaps => rules::of_unread(kind.name(), "", &format!("the {}", kind.plural()), &gaps),
        }
    }

    /// One watch serves all members' Pods: that of the labels which their selectors share. A Job selects by its own UID,
    /// which it shares with nothing, so it has no say.
    fn choose_pod_labels(&self, services: &[(&str, Option<&SeenService>)], objects: &Objects) {
        let mut reader = self.reader.aside();
        let selecting = services.iter().filter_map(|(_, seen)| seen.filter(|seen| seen.service.spec.selects_pods()));
        let mut selectors: Vec<&Labels> = selecting.map(SeenService::pod_selector).collect();
        let has_rollouts = |kind| matches!(kind, MemberKind::Workload(kind) if kind != WorkloadKind::Job);
        for (kind, name) in objects.keys().filter(|(kind, _)| has_rollouts(*kind)) {
            selectors.extend(reader.workload(&ObjectName::new(kind.name(), name)).map(|workload| &workload.selector));
        }
        let mut kinds =
            self.set.objects.iter().map(|wanted| wanted.kind).filter(|kind| !self.set.skips.kinds.contains(kind));
        if !kinds.any(|kind| matches!(kind, MemberKind::Workload(own) if has_rollouts(kind) && reader.awaits(own))) {
            self.round.watch_pods_shared_by(&selectors);
        }
    }

    fn object(&self, kind: &'static str, name: &str, is_required: bool) -> Result<Option<Assessment>> {
        let (object, past, mut reader) = (ObjectName::new(kind, name), self.past(kind, name), self.reader.aside());
        // A Job with a TTL is deleted as it ends, and only its last state tells how.
        let last_state = |reader: &mut Reader<'a>| {
            reader.deleted_job(&object).filter(|job| past.is_some_and(|past| past.uid == job.uid)).map(Object::Workload)
        };
        if let Some(found) = Object::named(&object, &mut reader).or_else(|| last_state(&mut reader)) {
            let was_blocking = past.is_some_and(|past| past.was_blocking);
            return rules::of_object(found, was_blocking, self.set.images.get(&object), &self.reader).map(Some);
        }
        if self.round.is_pending() {
            return Ok(None);
        }
        let unread = rules::of_unread(kind, name, &object.to_string(), &reader.take_gaps())?;
        Ok(unread.or_else(|| self.absent(kind, name, is_required)))
    }

    fn absent(&self, kind: &'static str, name: &str, is_required: bool) -> Option<Assessment> {
        match self.past(kind, name) {
            Some(Past { result: Some(result), .. }) => Some(Assessment::clone(result)),
            Some(past) if past.was_blocking => Some(rules::of_deleted(kind, name, &past.uid, &self.reader)),
            _ => is_required.then(|| rules::of_missing(kind, name, &self.reader)),
        }
    }
}
