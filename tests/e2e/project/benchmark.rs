//! The benchmark's targets can fail.

#[path = "../../../benches/compare/figures.rs"]
mod figures;

use figures::{Figures, at_most};

#[test]
fn a_figure_over_its_target_is_a_miss() {
    let mut figures = Figures::default();
    figures.add("Starting", "256 MiB".into(), [at_most(256.0, "MiB", 256.0)]);
    assert!(figures.misses().is_empty());

    figures.add("Everything", "662 MiB".into(), [at_most(384.0, "MiB", 662.0), at_most(1000.0, "ms", 20.0)]);
    figures.add("Nothing measured", String::new(), [at_most(1.0, "requests", f64::NAN)]);
    assert_eq!(figures.misses(), ["Everything: 662.00 MiB is over 384", "Nothing measured: NaN requests is over 1"]);
    assert!(figures.table().unwrap().contains("| Everything | 662 MiB | 384 MiB: **missed**; 1000 ms: met |"));
}
