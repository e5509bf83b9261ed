//! Sorts what the rules have found into blockers and warnings. What could not be read is never taken as fine.

use super::found::Found;
use crate::model::{
    error::Result,
    finding::{Named, Warning},
    phrases::some_of,
    verdict::{BlockerReason, Readiness, rules::signs::Signs, snapshot::Gap},
};

pub struct Inspection<'a> {
    pub readiness: &'a mut Readiness,
    pub signs: &'a mut Signs,
    /// The warnings that would block, and could not be ruled out.
    undecided: Vec<Warning>,
    deciding_gaps: Vec<Gap>,
    pub other_gaps: Vec<Gap>,
    /// The names of the ports at which every Pod that was asked has refused.
    pub refused_ports: Vec<String>,
}

impl<'a> Inspection<'a> {
    pub fn new(readiness: &'a mut Readiness, signs: &'a mut Signs) -> Self {
        let (undecided, deciding_gaps, other_gaps, refused_ports) = Default::default();
        Self { readiness, signs, undecided, deciding_gaps, other_gaps, refused_ports }
    }

    /// Takes in what the rule for `warning` has found, and what it could not read. Fails if it `blocks` and the caller may
    /// not read that.
    pub fn add(&mut self, warning: Warning, mut found: Vec<Found>, gaps: Vec<Gap>, blocks: bool) -> Result<()> {
        let told = found.extract_if(.., |found| !blocks || !found.may_block).filter(|found| !found.only_blocks);
        self.readiness.warnings.extend(told.map(|found| found.into_warning(warning, self.signs)));
        if !blocks {
            self.other_gaps.extend(gaps);
            return Ok(());
        }
        if let Some(refusal) = Gap::refusal(&gaps) {
            return Err(refusal.context(format_args!("cannot rule out {warning}")));
        }
        if found.is_empty() && !gaps.is_empty() {
            self.undecided.push(warning);
            self.deciding_gaps.extend(gaps);
        }
        for Found { object, statement, mut trace, only_blocks, .. } in found {
            let is_told = self.readiness.causes().any(|cause| cause.object == object);
            if only_blocks && is_told {
                continue;
            }
            let mut blocker = BlockerReason::Warning(warning).because(statement);
            // Once another blocker has said what is wrong with a workload, that it has not rolled out adds nothing,
            // unless its controller has given up.
            let is_repeated = warning == Warning::RolloutIncomplete && is_told;
            let has_given_up = trace.signs.faults.iter().any(|sign| sign.fault.cause.is_none());
            if is_repeated {
                trace.causes.clear();
            }
            self.signs.extend(trace.apply_to(&mut blocker, &[]));
            if !is_repeated || has_given_up {
                self.readiness.blockers.push(blocker);
            }
        }
        Ok(())
    }

    pub fn finish(self) {
        if let Some(gaps) = Gap::describe(&self.deciding_gaps) {
            let message = format!("{} cannot be ruled out, as {gaps}", some_of(self.undecided, 6));
            self.readiness.blockers.push(BlockerReason::Warning(Warning::InspectionIncomplete).because(message));
        } else if let Some(gaps) = Gap::describe(&self.other_gaps) {
            let message = format!("some warnings may be missing, as {gaps}");
            self.readiness.warnings.push(Warning::InspectionIncomplete.about(self.readiness.object(), message));
        }
    }
}
