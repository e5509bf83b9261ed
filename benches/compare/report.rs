//! Collects the results, and prints them as Markdown.

use std::fmt::Write;

use crate::{figures::Figures, measure::Samples};

#[derive(Clone, Copy)]
pub enum Unit {
    PerSecond,
    Milliseconds,
}

#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    Unset,
}

struct Ratio {
    work: String,
    baseline: String,
    /// How many times as fast svcops was, in each round.
    speed: Samples,
    target: Target,
    medians: [String; 2],
}

#[derive(Default)]
pub struct Report {
    ratios: Vec<Ratio>,
    pub figures: Figures,
    /// Those of parts whose results are neither ratios nor single figures.
    own_tables: Vec<String>,
}

/// To three digits or so.
pub fn round(value: f64) -> String {
    format!("{value:.*}", if value >= 100.0 { 0 } else { 1 + usize::from(value < 10.0) })
}

impl Report {
    pub fn compare<const N: usize>(
        &mut self,
        work: &str,
        unit: Unit,
        ours: &Samples,
        baselines: [(&str, Samples, Target); N],
    ) {
        for (baseline, theirs, target) in baselines {
            let (speed, suffix) = match unit {
                Unit::PerSecond => (ours.over(&theirs), "/s"),
                Unit::Milliseconds => (theirs.over(ours), " ms"),
            };
            let medians = [ours, &theirs].map(|samples| round(samples.median()) + suffix);
            self.ratios.push(Ratio { work: work.into(), baseline: baseline.into(), speed, target, medians });
        }
    }

    pub fn table(&mut self, rows: &[Vec<String>]) {
        let mut lines: Vec<String> = rows.iter().map(|row| format!("| {} |\n", row.join(" | "))).collect();
        lines.insert(1, format!("|{}\n", "---|".repeat(rows[0].len())));
        self.own_tables.push(lines.concat());
    }

    pub fn tables(&self) -> String {
        let ratios = (!self.ratios.is_empty()).then(|| self.ratio_table());
        ratios.into_iter().chain(self.figures.table()).chain(self.own_tables.clone()).collect::<Vec<_>>().join("\n")
    }

    fn ratio_table(&self) -> String {
        let mut text =
            "| Work | svcops | Baseline | | Speed ratio (range) | Target |\n|---|--:|---|--:|--:|---|\n".to_owned();
        for Ratio { work, baseline, speed, target, medians: [ours, theirs] } in &self.ratios {
            let [least, median, most] = speed.spread().map(round);
            let target = match *target {
                Target::AtLeast(bound) => {
                    format!("{}×: {}", round(bound), if speed.median() >= bound { "met" } else { "**missed**" })
                }
                Target::Unset => String::new(),
            };
            let _ = writeln!(
                text,
                "| {work} | {ours} | {baseline} | {theirs} | **{median}×** ({least} to {most}) | {target} |"
            );
        }
        text
    }
}
