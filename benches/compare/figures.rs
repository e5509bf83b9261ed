//! Single figures, such as counts and memory, each held against its targets. `tests/e2e/project/benchmark.rs` tests this file.

/// What was measured, and the most that it may be.
pub struct Limit {
    pub measured: f64,
    pub most: f64,
    pub unit: &'static str,
}

#[derive(Default)]
pub struct Figures(Vec<Figure>);

struct Figure {
    work: String,
    measured: String,
    limits: Vec<Limit>,
}

pub fn at_most(most: f64, unit: &'static str, measured: f64) -> Limit {
    Limit { measured, most, unit }
}

impl Limit {
    fn is_met(&self) -> bool {
        self.measured <= self.most
    }

    fn verdict(&self) -> String {
        format!("{} {}: {}", self.most, self.unit, if self.is_met() { "met" } else { "**missed**" })
    }
}

impl Figures {
    pub fn add(&mut self, work: &str, measured: String, limits: impl Into<Vec<Limit>>) {
        self.0.push(Figure { work: work.into(), measured, limits: limits.into() });
    }

    /// One sentence for each target that was missed.
    pub fn misses(&self) -> Vec<String> {
        let limits = self.0.iter().flat_map(|figure| figure.limits.iter().map(move |limit| (&figure.work, limit)));
        limits
            .filter(|(_, limit)| !limit.is_met())
            .map(|(work, Limit { measured, most, unit })| format!("{work}: {measured:.2} {unit} is over {most}"))
            .collect()
    }

    /// As Markdown. `None` if there are no figures.
    pub fn table(&self) -> Option<String> {
        let row = |Figure { work, measured, limits }: &Figure| {
            let verdicts: Vec<String> = limits.iter().map(Limit::verdict).collect();
            format!("| {work} | {measured} | {} |\n", verdicts.join("; "))
        };
        let rows: String = self.0.iter().map(row).collect();
        (!rows.is_empty()).then(|| format!("| Work | Measured | At most |\n|---|---|---|\n{rows}"))
    }
}
