//! Moving a live Service's traffic. `traffic` says what it carries now, `risks` what the judge's verdicts mean for that, and
//! `targets` where it goes.

pub mod risks;
pub mod targets;
mod traffic;

pub use self::traffic::Traffic;
