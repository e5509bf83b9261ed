//! The blockers and warnings of verdicts, for someone on call: one fact a line, and each fact once.

use std::{collections::BTreeSet, time::SystemTime};

use super::line::{Line, Tone};
use crate::{
    model::{
        finding::{Cause, Named, Warning},
        phrases::age,
        verdict::BlockerReason,
    },
    pb,
};

const INDENT: usize = 4;

/// What has been said so far. One crash may be behind several blockers and warnings, and of several Services.
#[derive(Default)]
pub struct Teller<'a> {
    /// Of the verdict in hand.
    lines: BTreeSet<&'a str>,
    /// Of the verdicts before it: each cause's namespace, reason, object and container, and each line with its namespace.
    causes: BTreeSet<(&'a str, &'a str, &'a str, &'a str)>,
    earlier_lines: BTreeSet<(&'a str, &'a str)>,
    logs: BTreeSet<(&'a str, &'a str)>,
}

impl<'a> Teller<'a> {
    pub fn tell(&mut self, verdict: &'a pb::Readiness) -> Vec<Line> {
        self.lines.clear();
        let mut lines = Vec::new();
        let (mut own, mut repeats) = (BTreeSet::new(), BTreeSet::new());
        for cause in verdict.blockers.iter().flat_map(|blocker| &blocker.causes) {
            let tag = Line::of(Tone::Bad, format!("{}: ", cause.reason));
            let subject = if cause.container.is_empty() { &cause.message } else { &cause.container };
            let key = (&*verdict.namespace, &*cause.reason, &*cause.object, &**subject);
            if !self.causes.contains(&key) {
                own.insert(key);
                lines.extend(self.finding(tag, cause));
            } else {
                self.lines.extend(cause.message.lines());
                lines.extend(
                    repeats.insert(key).then(|| tag.plain(format!("{}, as above", cause.object)).indented(INDENT)),
                );
            }
        }
        self.causes.extend(own);
        for blocker in &verdict.blockers {
            let mut untold = self.untold(&blocker.message);
            untold.retain(|line| self.earlier_lines.insert((&verdict.namespace, line)) || repeats.is_empty());
            lines.extend(untold.into_iter().map(fact));
            lines.extend(flag_for(blocker, &verdict.name).as_deref().map(hint));
        }
        // Routes that cannot be read are the same for all of a namespace's Services.
        for warning in &verdict.warnings {
            if warning.reason == Warning::RoutesNotRead.name() && !self.earlier_lines.insert(("", &warning.message)) {
                continue;
            }
            lines.extend(self.finding(Line::of(Tone::Warning, format!("warning {}: ", warning.reason)), warning));
            lines.extend(flag_for_warning(&warning.reason));
        }
        lines
    }

    fn untold(&mut self, message: &'a str) -> Vec<&'a str> {
        message.lines().filter(|line| self.lines.insert(line)).collect()
    }

    fn finding(&mut self, tag: Line, finding: &'a pb::Finding) -> Vec<Line> {
        let untold = self.untold(&finding.message);
        let Some((first, rest)) = untold.split_first() else { return Vec::new() };
        let mut lines = vec![tag.plain(first).indented(INDENT)];
        if !finding.log.is_empty() && self.logs.insert((&finding.pod, &finding.container)) {
            lines.extend(
                finding.log.iter().map(|line| Line::of(Tone::Dim, "│ ").plain(line).indented(INDENT + 2).unbroken()),
            );
        }
        lines.extend(rest.iter().copied().map(fact));
        lines
    }
}

/// An indented line of a message is a command, which must be fit to copy.
fn fact(text: &str) -> Line {
    let line = Line::of(Tone::Plain, text).indented(INDENT);
    if text.starts_with(' ') { line.unbroken() } else { line }
}

/// The flag that would cure a blocker which a healthy release may have.
fn flag_for(blocker: &pb::Blocker, service: &str) -> Option<String> {
    let is = |reason: BlockerReason| blocker.reason == reason.name();
    match blocker.causes.first().and_then(|cause| Cause::named(&cause.reason)) {
        _ if is(BlockerReason::LoadBalancerPending) => Some("--skip-load-balancer does without the address".into()),
        Some(Cause::ScaledToZero) if is(BlockerReason::NoMatchingPods) => {
            Some(format!("if that is meant, add --allow-idle or --skip {service}"))
        }
        None if is(BlockerReason::NoMatchingPods) => Some(format!("if it is meant to be empty, add --skip {service}")),
        None if is(BlockerReason::TargetPortUnresolved) && !blocker.port_name.is_empty() => {
            Some(format!("if that port is not in use, add --skip {service}:{}", blocker.port_name))
        }
        _ => None,
    }
}

fn flag_for_warning(warning: &str) -> Option<Line> {
    (warning == Warning::NoEndpoints.name()).then(|| hint("--min-ready 1 asks for one"))
}

fn hint(text: &str) -> Line {
    Line::of(Tone::Dim, text).indented(INDENT)
}

/// "for 3m", by the oldest of its causes.
pub fn how_long(verdict: &pb::Readiness) -> Option<String> {
    let causes = verdict.blockers.iter().flat_map(|blocker| &blocker.causes);
    let since = causes.filter_map(|cause| cause.since).map(|since| since.seconds).min()?;
    Some(format!("for {}", age(prost_types::Timestamp::from(SystemTime::now()).seconds.saturating_sub(since))))
}
