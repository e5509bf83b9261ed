//! A cause, as one Pod shows it.

use k8s_openapi::jiff::Timestamp;

use crate::model::{
    finding::{Cause, Evidence, Finding, Named},
    verdict::{
        rules::{
            log::last_lines,
            signs::{Outlook, Tries},
        },
        snapshot::{Container, Pod, Reader},
    },
};

pub struct Symptom {
    pub cause: Cause,
    /// Such as "container app crashes".
    pub what: String,
    /// The cluster's own words.
    pub words: String,
    pub remedy: String,
    pub evidence: Evidence,
    /// `None` if it needs no person.
    pub outlook: Option<Outlook>,
    pub tries: Tries,
}

impl Symptom {
    pub fn new(cause: Cause, pod: &Pod, what: impl Into<String>, words: impl Into<String>) -> Self {
        Self {
            cause,
            what: what.into(),
            words: words.into(),
            remedy: String::new(),
            evidence: Evidence { pod: pod.name.clone(), since: pod.since, ..Evidence::default() },
            outlook: cause.needs_a_person().then_some(Outlook::Failing),
            tries: Tries::default(),
        }
    }

    pub fn of(mut self, container: &Container) -> Self {
        self.evidence.container.clone_from(&container.name);
        self
    }

    /// Adds what the container wrote, as far as the policy asks for that.
    pub fn with_output(mut self, output: &str, reader: &Reader) -> Self {
        self.evidence.log = last_lines(output, reader.target.policy.log_lines);
        self
    }

    pub fn since(mut self, since: Option<Timestamp>) -> Self {
        self.evidence.since = since.or(self.evidence.since);
        self
    }

    pub fn remedy(self, remedy: &str) -> Self {
        Self { remedy: remedy.into(), ..self }
    }

    /// A remedy that ends in a kubectl command, which gets a line of its own.
    pub fn command(self, remedy: &str, arguments: &str, reader: &Reader) -> Self {
        self.remedy(&format!("{remedy}:\n  kubectl -n {} {arguments}", reader.namespace()))
    }

    /// A remedy that ends in the command that shows the container's log.
    pub fn log_command(self, remedy: &str, reader: &Reader) -> Self {
        let Evidence { pod, container, failed_run, .. } = &self.evidence;
        let previous = if failed_run.as_ref().is_some_and(|run| run.is_previous) { " --previous" } else { "" };
        let arguments = format!("logs {pod} -c {container}{previous}");
        self.command(remedy, &arguments, reader)
    }

    /// `pod` shows it, and so do `others` more of its workload.
    pub fn into_finding(self, pod: &Pod, others: usize) -> Finding<Cause> {
        let Self { cause, what, words, remedy, evidence, .. } = self;
        let place = match (pod.owner.is_some(), others) {
            (false, 0) => String::new(),
            (true, 0) => format!(" in Pod {}", evidence.pod),
            (_, more) => format!(" in Pod {} and {more} more", evidence.pod),
        };
        let words = if words.is_empty() { words } else { format!(" ({words})") };
        let object = pod.workload();
        let finding = cause.about(object.to_string(), format!("{object}: {what}{words}{place}\n{remedy}"));
        Finding { evidence: Some(Box::new(evidence)), ..finding }
    }
}
