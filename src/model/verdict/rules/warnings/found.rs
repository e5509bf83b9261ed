//! A warning that costs requests, before it is known whether it blocks.

use crate::model::{
    finding::{Finding, Named, Warning},
    service::Service,
    verdict::rules::{causes::Trace, signs::Signs},
};

pub struct Found {
    pub object: String,
    pub statement: String,
    pub trace: Trace,
    /// If not, it stays a warning whatever the policy says.
    pub may_block: bool,
    /// It is left out unless it blocks, and no other blocker has a cause in its object.
    pub only_blocks: bool,
    /// The warning to give, if not the rule's own.
    pub instead: Option<Warning>,
}

impl Found {
    pub fn new(object: impl ToString, statement: String) -> Self {
        Self {
            object: object.to_string(),
            statement,
            trace: Trace::default(),
            may_block: true,
            only_blocks: false,
            instead: None,
        }
    }

    pub fn traced(self, trace: Trace) -> Self {
        Self { trace, ..self }
    }

    /// What does not block cannot end a wait, but while it may, it does show that its workload is not sound.
    pub fn into_warning(mut self, warning: Warning, signs: &mut Signs) -> Finding<Warning> {
        let warning = self.instead.unwrap_or(warning);
        let message = self.trace.message(&self.statement, &[]);
        if self.may_block {
            signs.unsound.append(&mut self.trace.signs.unsound);
        }
        match self.trace.causes.into_iter().next() {
            Some(cause) => Finding { evidence: cause.evidence, ..warning.about(cause.object, message) },
            None => warning.about(self.object, message),
        }
    }
}

pub fn own_name(service: &Service) -> String {
    format!("Service/{}", service.metadata.name)
}
