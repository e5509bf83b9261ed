//! Runs contenders in turns, so that whatever disturbs the machine disturbs them all.

use std::{
    io::{IsTerminal, Write},
    time::Duration,
};

use futures::future::{LocalBoxFuture, try_join_all};
use tokio::time::Instant;

use crate::{Result, Size};

/// One measurement from each round.
#[derive(Clone, Default)]
pub struct Samples(pub Vec<f64>);

/// Takes one measurement.
pub type Turn<'a> = Box<dyn Fn() -> LocalBoxFuture<'a, Result<f64>> + 'a>;

impl Samples {
    /// The least, the median and the greatest.
    pub fn spread(&self) -> [f64; 3] {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len() - 1;
        [sorted[0], sorted[last / 2].midpoint(sorted[last.div_ceil(2)]), sorted[last]]
    }

    pub fn median(&self) -> f64 {
        self.spread()[1]
    }

    /// Round by round.
    pub fn over(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(ours, theirs)| ours / theirs).collect())
    }
}

pub fn progress(text: &str) {
    let mut stderr = std::io::stderr();
    let _ = if stderr.is_terminal() { write!(stderr, "\r\x1b[K{text}") } else { writeln!(stderr, "{text}") };
}

pub fn turn<'a>(measure: impl AsyncFn() -> Result<f64> + 'a) -> Turn<'a> {
    let measure = std::rc::Rc::new(measure);
    Box::new(move || {
        let measure = measure.clone();
        Box::pin(async move { measure().await })
    })
}

/// Operations a second, when `callers` each repeat `operation`, which is given the caller's number.
pub fn rate<'a>(size: &'a Size, callers: usize, operation: impl AsyncFn(usize) -> Result + 'a) -> Turn<'a> {
    turn(async move || {
        let (started, operation) = (Instant::now(), &operation);
        let caller = |number| async move {
            let mut done = 0;
            while done == 0 || started.elapsed() < size.turn {
                operation(number).await?;
                done += 1;
            }
            Result::Ok(f64::from(done))
        };
        let done: f64 = try_join_all((0..callers).map(caller)).await?.into_iter().sum();
        Ok(done / started.elapsed().as_secs_f64())
    })
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

/// The first round warms up and is not counted. Every other round runs in reverse order.
pub async fn rounds<const N: usize>(what: &str, size: &Size, turns: [Turn<'_>; N]) -> Result<[Samples; N]> {
    let mut samples = std::array::from_fn(|_| Samples::default());
    for round in 0..=size.rounds {
        progress(&format!("{what} [{}{}]", "#".repeat(round), ".".repeat(size.rounds - round)));
        for i in (0..N).map(|i| if round % 2 == 0 { i } else { N - 1 - i }) {
            // The controllers finish what the turn before left them.
            tokio::time::sleep(size.turn / 10).await;
            let sample = turns[i]().await?;
            samples[i].0.extend((round > 0).then_some(sample));
        }
    }
    Ok(samples)
}
