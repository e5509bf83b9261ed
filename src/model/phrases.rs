//! Pieces of English for messages.

use std::{collections::BTreeMap, fmt::Display};

/// "1 Pod", "3 Pods".
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

/// "a, b, c and 4 more": names at most `most` items.
pub fn some_of<T: Display>(items: impl IntoIterator<Item = T>, most: usize) -> String {
    let mut items = items.into_iter();
    let named: Vec<String> = items.by_ref().take(most).map(|item| item.to_string()).collect();
    match items.count() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

/// "app=web,tier=front", which is also the syntax of a label selector.
pub fn selector(labels: &BTreeMap<String, String>) -> String {
    labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}

/// `text`, cut to at most `bytes` bytes with "..." at the cut.
pub fn clip(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    format!("{}...", &text[..text.floor_char_boundary(bytes.saturating_sub(3))])
}

/// Text from the cluster, as one line of at most `bytes` bytes. It may end up on a terminal, so no control character stays.
pub fn words(text: &str, bytes: usize) -> String {
    let text = clip(text, bytes.saturating_mul(4));
    let words: Vec<&str> =
        text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty()).collect();
    clip(&words.join(" "), bytes)
}

/// A message of several lines as one, for an error's message or a log.
pub fn one_line(message: &str) -> String {
    message.replace(":\n  ", ": ").replace('\n', "; ")
}

/// "45s", "12m", "3h", "9d": as exact as someone who waits needs it.
pub fn age(seconds: i64) -> String {
    match seconds.max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7_200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3_600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// A caller's text, quoted, escaped and short enough to repeat in a message.
pub fn quoted(text: &str) -> String {
    format!("{:?}", clip(text, 80))
}
