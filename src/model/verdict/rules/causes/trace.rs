//! What was found out about one blocker or warning, and its message.

use super::symptom::Symptom;
use crate::model::{
    finding::{Cause, Finding},
    verdict::{
        Blocker,
        rules::signs::{Fault, Signs},
        snapshot::{Gap, Pod},
    },
};

/// More would only repeat the story, and must fit in an error's details.
const MOST_CAUSES: usize = 5;

#[derive(Default)]
pub struct Trace {
    pub causes: Vec<Finding<Cause>>,
    /// What is worth saying, but is none of the known causes.
    pub notes: Vec<String>,
    pub signs: Signs,
}

impl Trace {
    /// Adds a cause that no one Pod shows.
    pub fn add(&mut self, cause: Finding<Cause>) {
        if cause.reason.needs_a_person() {
            self.signs.add_failing(cause.object.clone(), Some(cause.reason));
        }
        self.causes.push(cause);
    }

    /// Adds a cause that `pod` shows, and `others` more of its workload.
    pub fn add_symptom(&mut self, symptom: Symptom, pod: &Pod, others: usize) {
        self.add_sign(&symptom, pod);
        self.causes.push(symptom.into_finding(pod, others));
    }

    pub fn add_sign(&mut self, symptom: &Symptom, pod: &Pod) {
        if let Some(outlook) = symptom.outlook {
            let (object, revision) = (pod.workload().to_string(), pod.revision().map(String::from));
            self.signs.add(Fault { object, revision, cause: Some(symptom.cause) }, outlook, symptom.tries);
        }
    }

    pub fn extend(&mut self, other: Self) {
        self.causes.extend(other.causes);
        self.notes.extend(other.notes);
        self.signs.extend(other.signs);
    }

    /// The first cause, then `statement`, then the first line of each other cause, and whatever else there is to say.
    pub fn message(&self, statement: &str, gaps: &[Gap]) -> String {
        let gaps = Gap::describe(gaps);
        let first = self.causes.first().map(|cause| cause.message.as_str());
        let others = self.causes.iter().take(MOST_CAUSES).skip(1).filter_map(|cause| cause.message.lines().next());
        let rest = self.notes.iter().chain(&gaps).map(String::as_str);
        let lines: Vec<&str> = first.into_iter().chain([statement]).chain(others).chain(rest).collect();
        lines.into_iter().filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n")
    }

    #[must_use]
    pub fn apply_to(mut self, blocker: &mut Blocker, gaps: &[Gap]) -> Signs {
        blocker.message = self.message(&blocker.message, gaps);
        self.causes.truncate(MOST_CAUSES);
        blocker.causes = self.causes;
        self.signs
    }
}
