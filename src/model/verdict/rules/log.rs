//! The end of a container's log, as text that is safe to pass on.

use crate::model::{
    phrases::clip,
    verdict::{report::Readiness, snapshot::Reader},
};

const LINE_BYTES: usize = 500;

/// The last `most` lines that say something, without colours or anything else that a terminal would act on.
pub fn last_lines(log: &str, most: usize) -> Vec<String> {
    let clean = |line: &str| {
        let line = console::strip_ansi_codes(line).replace('\t', "    ").replace(char::is_control, " ");
        clip(line.trim_end(), LINE_BYTES)
    };
    let mut lines: Vec<String> = log.lines().rev().map(clean).filter(|line| !line.is_empty()).take(most).collect();
    lines.reverse();
    lines
}

/// Adds the log of each failed run, if the policy asks for it. One that cannot be read is left out, and the finding's message
/// still says how to get it.
pub fn add_logs(readiness: &mut Readiness, reader: &Reader) {
    let most = reader.target.policy.log_lines;
    for evidence in readiness.evidence_mut().filter(|_| most > 0) {
        let Some(log) = reader.log(evidence) else { continue };
        // A termination message comes after the log, unless the kubelet has copied it from there.
        evidence.log.retain(|line| !log.contains(line));
        evidence.log.splice(0..0, log.iter().cloned());
        evidence.log.drain(..evidence.log.len().saturating_sub(most));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_lines_are_short_and_plain() {
        let log = format!("first\n\x1b[31mpanic\x1b[0m\r\n\tat main\x07\x1b]0;title\n\n{}\n", "é".repeat(9_000));
        let lines = last_lines(&log, 3);
        assert_eq!(lines[0], "panic");
        assert!(lines[1].starts_with("    at main") && !lines[1].contains(char::is_control), "{lines:?}");
        assert!(lines.len() == 3 && lines[2].len() <= LINE_BYTES, "{lines:?}");
    }
}
