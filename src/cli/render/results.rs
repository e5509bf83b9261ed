//! What a write did to each Service.

use super::{
    address,
    line::{Line, Tone},
};
use crate::pb::{self, Outcome};

/// Each result's name, with its namespace if they are not all in one.
pub fn names(results: &[pb::ServiceResult]) -> Vec<String> {
    let spans_namespaces = results.windows(2).any(|pair| pair[0].namespace != pair[1].namespace);
    let name = |result: &pb::ServiceResult| {
        if spans_namespaces { format!("{}/{}", result.namespace, result.name) } else { result.name.clone() }
    };
    results.iter().map(name).collect()
}

pub fn word(outcome: Outcome) -> String {
    outcome.as_str_name().trim_start_matches("OUTCOME_").to_lowercase()
}

pub fn outcomes(results: &[pb::ServiceResult], is_dry_run: bool) -> Vec<Line> {
    let names = names(results);
    let width = names.iter().map(String::len).max().unwrap_or_default();
    let mut lines = Vec::new();
    for (name, result) in names.iter().zip(results) {
        let tone = match result.outcome() {
            Outcome::Created | Outcome::Updated | Outcome::Recreated | Outcome::Deleted => Tone::Good,
            Outcome::Terminating | Outcome::Skipped => Tone::Warning,
            Outcome::Failed => Tone::Bad,
            Outcome::Unchanged | Outcome::Absent | Outcome::Unspecified => Tone::Dim,
        };
        let remark = match (&result.error, &result.service) {
            (Some(error), _) => error.message.clone(),
            _ if is_dry_run => "(dry run)".into(),
            (_, Some(service)) if service.terminating => format!("held by {}", service.finalizers.join(", ")),
            (_, Some(service)) => address::most_useful(service).unwrap_or_default(),
            (None, None) => String::new(),
        };
        let line = Line::of(Tone::Plain, format!("{name:width$}  ")).add(tone, word(result.outcome()));
        let padding = " ".repeat("unchanged".len().saturating_sub(word(result.outcome()).len()));
        lines.push(if remark.is_empty() { line } else { line.plain(format!("{padding}  {remark}")) });
        lines.extend(cautions(result));
    }
    lines
}

pub fn risk(risk: &pb::Finding) -> Line {
    let object = if risk.object.is_empty() { String::new() } else { format!(" ({})", risk.object) };
    Line::of(Tone::Bad, format!("risk {}", risk.reason)).plain(format!("{object}: {}", risk.message))
}

/// A result's risks and warnings.
pub fn cautions(result: &pb::ServiceResult) -> impl Iterator<Item = Line> {
    let warnings = result.warnings.iter().map(|warning| Line::of(Tone::Warning, "warning: ").plain(warning));
    result.risks.iter().map(risk).chain(warnings).map(|line| line.indented(4))
}
