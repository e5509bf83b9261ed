//! Holds the verdicts against the labels, and the labels against the truth.

use super::{
    judge::{JUDGES, Judge, MAIN, Verdict},
    object::Object,
    trial::Trial,
    truth::Truth,
};
use crate::measure::Samples;

fn is_right(trial: &Trial, verdict: &Verdict) -> bool {
    verdict.passed == Some(trial.release.healthy)
}

/// Nothing, if the release has no words to show.
fn has_words(trial: &Trial, verdict: &Verdict) -> Option<bool> {
    let unwrapped = verdict.output.split_whitespace().collect::<Vec<_>>().join(" ");
    Some(unwrapped.contains(trial.release.words.as_ref()?))
}

fn seconds(trial: &Trial, verdict: &Verdict) -> f64 {
    verdict.given.saturating_duration_since(trial.shipped).as_secs_f64()
}

fn seen(truth: &Truth) -> String {
    match truth {
        Truth::Works { after, .. } => format!("works after {} s", after.as_secs()),
        Truth::Fails { evidence } => evidence.clone(),
    }
}

/// What fails the benchmark.
pub fn faults(trial: &Trial) -> Vec<String> {
    let (name, label) = (&trial.release.name, trial.release.label());
    let mut faults = Vec::new();
    if matches!(trial.truth, Truth::Works { .. }) != trial.release.healthy {
        faults.push(format!("{name}: the label '{label}' is wrong: {}", seen(&trial.truth)));
    }
    let is_false_alarm = |verdict: &Verdict| trial.release.healthy && verdict.passed == Some(false);
    let must_be_right = |verdict: &Verdict| verdict.judge == MAIN && trial.release.no_sign.is_none();
    for verdict in trial.verdicts_of_svcops().filter(|verdict| must_be_right(verdict) || is_false_alarm(verdict)) {
        if !is_right(trial, verdict) {
            faults.push(format!("{name}: {} did not find it {label}", verdict.judge));
        } else if has_words(trial, verdict) == Some(false) {
            faults.push(format!("{name}: {} did not show the container's words", verdict.judge));
        }
    }
    for verdict in &trial.verdicts {
        faults.extend(verdict.silent.iter().map(|silent| format!("{name}: {} passed it, but {silent}", verdict.judge)));
    }
    faults
}

/// The main judge's seconds less Helm's, for the healthy releases whose Pods have readiness probes and never crash.
pub fn later_than_helm(trials: &[Trial]) -> Option<Samples> {
    let is_smooth = |trial: &&Trial| {
        trial.release.healthy
            && matches!(trial.truth, Truth::Works { has_crashed: false, .. })
            && !trial.release.ships.iter().any(Object::lacks_a_readiness_probe)
    };
    let later = |trial: &Trial| {
        let time = |judge| trial.verdict_of(judge).filter(|it| is_right(trial, it)).map(|it| seconds(trial, it));
        Some(time(MAIN)? - time(Judge::Helm)?)
    };
    Some(Samples(trials.iter().filter(is_smooth).filter_map(later).collect())).filter(|later| !later.0.is_empty())
}

pub fn by_release(trials: &[Trial]) -> Vec<Vec<String>> {
    let mut header = ["Release", "Label", "What was seen"].map(String::from).to_vec();
    header.extend(JUDGES.iter().map(ToString::to_string));
    let row = |trial: &Trial| {
        let no_sign = trial.release.no_sign.as_ref().map(|why| format!(", with no sign: {why}")).unwrap_or_default();
        let label = format!("{}{no_sign}", trial.release.label());
        let mut row = vec![trial.release.name.clone(), label, seen(&trial.truth)];
        row.extend(trial.verdicts.iter().map(|verdict| cell(trial, verdict)));
        row
    };
    [header].into_iter().chain(trials.iter().map(row)).collect()
}

fn cell(trial: &Trial, verdict: &Verdict) -> String {
    let said = match verdict.passed {
        Some(true) => "passes",
        Some(false) => "fails",
        None => "cannot tell",
    };
    let said = if is_right(trial, verdict) { said.into() } else { format!("**wrong**: {said}") };
    let words = if has_words(trial, verdict) == Some(true) { ", with the log" } else { "" };
    let early = if verdict.silent.is_some() { ", **before it answers**" } else { "" };
    format!("{said} at {:.0} s{words}{early}", seconds(trial, verdict))
}

pub fn by_judge(trials: &[Trial]) -> Vec<Vec<String>> {
    let header = [
        "Judge",
        "Right",
        "Broken, and failed",
        "Median time",
        "Healthy, and passed",
        "Median time",
        "Crashes with the log",
        "Faults with no sign, and failed",
    ];
    let mut rows = vec![header.map(String::from).to_vec()];
    for (column, judge) in JUDGES.iter().enumerate() {
        let judged = || trials.iter().map(|trial| (trial, &trial.verdicts[column]));
        let all = || judged().filter(|(trial, _)| trial.release.no_sign.is_none());
        let mut row = vec![judge.to_string(), share(all().map(|(trial, verdict)| is_right(trial, verdict)))];
        for healthy in [false, true] {
            let labelled = || all().filter(|(trial, _)| trial.release.healthy == healthy);
            // A wrong verdict is often the quickest, and must not count as speed.
            let right = labelled().filter(|(trial, verdict)| is_right(trial, verdict));
            let times = Samples(right.map(|(trial, verdict)| seconds(trial, verdict)).collect());
            row.push(share(labelled().map(|(trial, verdict)| is_right(trial, verdict))));
            row.push(if times.0.is_empty() { String::new() } else { format!("{:.0} s", times.median()) });
        }
        row.push(share(all().filter_map(|(trial, verdict)| has_words(trial, verdict))));
        let apart = judged().filter(|(trial, _)| trial.release.no_sign.is_some());
        row.push(share(apart.map(|(trial, verdict)| is_right(trial, verdict))));
        rows.push(row);
    }
    rows
}

fn share(outcomes: impl Iterator<Item = bool>) -> String {
    let (yes, all) = outcomes.fold((0, 0), |(yes, all), outcome| (yes + usize::from(outcome), all + 1));
    format!("{yes} of {all}")
}
