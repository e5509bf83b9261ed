//! The end of a container's log, as text that is safe to pass on.

use crate::model::{
    phrases::clip,
    verdict::{report::Readiness, snapshot::Reader},
};

const LINE_BYTES: usize = 500;

/// A line that has one of these is the head of a stack trace.
const TRACE_HEADS: [&str; 5] = ["Caused by", "Exception", "Error", "panic", "fatal error"];

/// The last `most` lines that say something, without colours or anything else that a terminal would act on.
pub fn last_lines(log: &str, most: usize) -> Vec<String> {
    let clean = |line: &str| {
        let line = console::strip_ansi_codes(line).replace('\t', "    ").replace(char::is_control, " ");
        clip(line.trim_end(), LINE_BYTES)
    };
    shortened(log.lines().map(clean).filter(|line| !line.is_empty()).collect(), most)
}

/// The last `most` lines. If those are the frames of a stack trace, the first gives way to the trace's head.
fn shortened(mut lines: Vec<String>, most: usize) -> Vec<String> {
    let mut last = lines.split_off(lines.len().saturating_sub(most));
    let is_frame = |line: &String| line.starts_with(' ');
    let is_head = |line: &String| !is_frame(line) && TRACE_HEADS.iter().any(|word| line.contains(word));
    if last.iter().any(is_frame)
        && !last.iter().any(is_head)
        && let Some(head) = lines.into_iter().rfind(is_head)
    {
        last[0] = head;
    }
    last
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
        evidence.log = shortened(std::mem::take(&mut evidence.log), most);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_head_of_a_stack_trace_is_shown_however_many_frames_follow_it() {
        let frames = "\tat shop.Main.run(Main.java:7)\n".repeat(40);
        let java =
            format!("Exception in main\n{frames}Caused by: java.net.ConnectException\n{frames}\t... 3 more\nbye\n");
        let go = format!("panic: no database\n\ngoroutine 1:\n{}", "main.run()\n\t/src/main.go:7\n".repeat(9));
        let python = "Traceback:\n  File a\n    run()\n  File b\n    connect()\nOSError: refused\n";
        for (log, first) in [
            (&*java, "Caused by: java.net.ConnectException"),
            (&go, "panic: no database"),
            (python, "  File b"),
            ("Error: retried\none\ntwo\nthree\n", "one"),
        ] {
            let lines = last_lines(log, 3);
            assert_eq!((&*lines[0], lines.len()), (first, 3));
        }
    }

    #[test]
    fn the_last_lines_are_short_and_plain() {
        let log = format!("first\n\x1b[31mpanic\x1b[0m\r\n\tat main\x07\x1b]0;title\n\n{}\n", "é".repeat(9_000));
        let lines = last_lines(&log, 3);
        assert_eq!(lines[0], "panic");
        assert!(lines[1].starts_with("    at main") && !lines[1].contains(char::is_control), "{lines:?}");
        assert!(lines.len() == 3 && lines[2].len() <= LINE_BYTES, "{lines:?}");
    }
}
