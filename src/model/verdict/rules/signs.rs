//! What one look says about whether waiting can help. `history/clocks.rs` follows these from look to look.

use std::collections::BTreeSet;

use k8s_openapi::jiff::Timestamp;

use crate::model::finding::Cause;

#[derive(Clone, Debug, Default)]
pub struct Signs {
    pub faults: Vec<Sign>,
    /// The workloads that are not sound, whether or not this look can tell why.
    pub unsound: BTreeSet<String>,
}

/// Something that needs a person, unless it passes.
#[derive(Clone, Debug)]
pub struct Sign {
    pub fault: Fault,
    pub outlook: Outlook,
    pub tries: Tries,
}

/// What makes two signs the same. The Pod is no part of it, as its replacement carries on where it left off.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// The workload, as a rule.
    pub object: String,
    /// A fix is a new revision, and gets its own time.
    pub revision: Option<String>,
    /// `None`: the workload's own controller has given up.
    pub cause: Option<Cause>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outlook {
    /// Waiting cannot cure it.
    Final,
    Failing,
    /// A try is under way, and may yet work.
    Trying,
    /// There is reason to think that it is passing.
    Mending,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Tries {
    /// This count and the next only rise while one fault lasts.
    pub begun: i64,
    pub failed: i64,
    /// When the last one that failed began.
    pub last: Option<Timestamp>,
    /// The one under way has lasted well beyond the last that failed.
    pub is_promising: bool,
    /// Another container of its Pod, or another member of its StatefulSet, is still starting.
    pub has_starting_neighbour: bool,
    /// It has no readiness probe, so it may be starting though it counts as ready.
    pub may_be_starting: bool,
    /// When the last of its StatefulSet's ready members became so.
    pub peers_ready_since: Option<Timestamp>,
}

impl Signs {
    pub fn add(&mut self, fault: Fault, outlook: Outlook, tries: Tries) {
        self.unsound.insert(fault.object.clone());
        match self.faults.iter_mut().find(|known| known.fault == fault) {
            // Of a workload's Pods, the one that is worst off speaks for it.
            Some(known) => {
                if (tries.failed, tries.begun) > (known.tries.failed, known.tries.begun) {
                    known.tries = tries;
                }
                if known.outlook == Outlook::Mending || outlook == Outlook::Failing {
                    known.outlook = outlook;
                }
            }
            None => self.faults.push(Sign { fault, outlook, tries }),
        }
    }

    /// For what is no matter of tries or revisions.
    pub fn add_failing(&mut self, object: String, cause: Option<Cause>) {
        let outlook = if cause.is_some_and(Cause::is_final) { Outlook::Final } else { Outlook::Failing };
        self.add(Fault { object, revision: None, cause }, outlook, Tries::default());
    }

    /// For when the workload as a whole shows that this cause is passing.
    pub fn take_as_mending(&mut self, cause: Cause) {
        let signs = self.faults.iter_mut().filter(|sign| sign.fault.cause == Some(cause));
        signs.for_each(|sign| sign.outlook = Outlook::Mending);
    }

    pub fn extend(&mut self, other: Self) {
        self.unsound.extend(other.unsound);
        for Sign { fault, outlook, tries } in other.faults {
            self.add(fault, outlook, tries);
        }
    }
}
