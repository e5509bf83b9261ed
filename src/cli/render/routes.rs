//! The URLs in front of a Service.

use super::line::{Line, Tone};
use crate::pb;

/// A line for each of the first `most`.
pub fn lines(routes: &[pb::Route], most: usize) -> Vec<Line> {
    let line = |route: &pb::Route| match route.url.as_str() {
        "" => Line::of(Tone::Dim, format!("{} leads here, but gives no URL", route.object)).indented(4),
        url => Line::of(Tone::Plain, url).add(Tone::Dim, format!("  {}", route.object)).indented(4).unbroken(),
    };
    let more = routes.len().saturating_sub(most);
    let rest = (more > 0).then(|| Line::of(Tone::Dim, format!("and {more} more")).indented(4));
    routes.iter().take(most).map(line).chain(rest).collect()
}
