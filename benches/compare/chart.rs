//! Draws the speed ratios that have a target, on a logarithmic axis.

use std::fmt::Write;

use crate::report::{Ratio, Target, round};

const ROW: usize = 38;
const TOP: usize = 64;

/// From 0.25× to 64×.
fn x(ratio: f64) -> f64 {
    450.0 + (ratio.clamp(0.25, 64.0).log2() + 2.0) * 55.0
}

pub fn draw(ratios: &[Ratio]) -> String {
    let rows: Vec<_> = ratios
        .iter()
        .filter_map(|ratio| if let Target::AtLeast(bound) = ratio.target { Some((ratio, bound)) } else { None })
        .collect();
    let bottom = TOP + ROW * rows.len();
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="950" height="{}" font-family="sans-serif" font-size="13" fill="#222">
<rect width="100%" height="100%" fill="#fff"/>
<text x="12" y="24" font-size="15" font-weight="bold">How many times as fast svcops is as each baseline</text>
<text x="12" y="44" fill="#666">Bar: the median. Line: the range over the rounds. Orange mark: the target.</text>
"##,
        bottom + 30
    );
    for tick in [0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0] {
        let (x, colour) = (x(tick), if tick == 1.0 { "#222" } else { "#ddd" });
        let _ = writeln!(
            svg,
            r#"<path d="M{x} {TOP}V{bottom}" stroke="{colour}"/><text x="{x}" y="{}" text-anchor="middle">{tick}×</text>"#,
            bottom + 18
        );
    }
    for (i, (ratio, bound)) in rows.iter().enumerate() {
        let (y, [least, median, most]) = (TOP + ROW * i + ROW / 2, ratio.speed.spread());
        let (work, baseline) = (ratio.work.replace('`', ""), ratio.baseline.replace('`', ""));
        let _ = writeln!(
            svg,
            r##"<text x="12" y="{}">{work}</text><text x="12" y="{}" fill="#666">against {baseline}</text>"##,
            y - 3,
            y + 12
        );
        let _ = writeln!(svg, r##"<path d="M{} {y}H{:.1}" stroke="#8fb8de" stroke-width="18"/>"##, x(1.0), x(median));
        let _ = writeln!(svg, r##"<path d="M{:.1} {y}H{:.1}" stroke="#1b3a57" stroke-width="2"/>"##, x(least), x(most));
        let _ = writeln!(svg, r##"<path d="M{:.1} {}v26" stroke="#d95f02" stroke-width="3"/>"##, x(*bound), y - 13);
        let _ = writeln!(
            svg,
            r#"<text x="{:.1}" y="{}" font-weight="bold">{}×</text>"#,
            x(most.max(*bound).max(1.0)) + 8.0,
            y + 5,
            round(median)
        );
    }
    svg + "</svg>\n"
}
