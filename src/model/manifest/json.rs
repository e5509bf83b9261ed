//! Lets the YAML parser read all JSON. YAML lacks only three things: values that follow one another, as jq prints them,
//! strings that hold control characters or Unicode line breaks unescaped, and very long keys.

use std::{borrow::Cow, fmt::Write};

use super::yaml::{Dialect, Failure, Size};

const SPACE: [char; 4] = [' ', '\t', '\r', '\n'];
/// A longer key needs a `?` before it.
const LONGEST_KEY: usize = 1_000;

/// `text` with those three written in YAML's way. It stays as it is from the first comment, single quote or `---` on.
pub fn as_yaml(text: &str, most: Size) -> Result<(Cow<'_, str>, Dialect), Failure> {
    let content = text.trim_start_matches(|letter| matches!(letter, '{' | '[') || SPACE.contains(&letter));
    if !text.trim_start_matches(SPACE).starts_with(['{', '[']) || !content.starts_with(['"', '}', ']']) {
        return Ok((text.into(), Dialect::Yaml));
    }
    let (mut yaml, mut rest) = (String::with_capacity(text.len()), text);
    loop {
        let value = rest.trim_start_matches(SPACE);
        if value.is_empty() {
            return Ok((yaml.into(), Dialect::Json));
        }
        if !value.starts_with(['{', '[']) && !value.starts_with("null") {
            return Ok(((yaml + rest).into(), Dialect::Yaml));
        }
        // Errors name lines, so each value stays on its own if it has one.
        let line_breaks = rest[..rest.len() - value.len()].matches('\n').count();
        let is_first = rest.len() == text.len();
        yaml.extend(std::iter::repeat_n('\n', if is_first { line_breaks } else { line_breaks.max(1) }));
        yaml.push_str(if is_first { "" } else { "--- " });
        rest = copy_value(value, &mut yaml, text.len() + most.bytes)?;
    }
}

/// Returns what follows the value, or what follows the part of it that is JSON.
fn copy_value<'a>(text: &'a str, yaml: &mut String, most_bytes: usize) -> Result<&'a str, Failure> {
    if let Some(rest) = text.strip_prefix("null") {
        yaml.push_str("null");
        return Ok(rest);
    }
    let (mut depth, mut is_in_string, mut is_escaped) = (0_usize, false, false);
    // Where the last string starts in `yaml`, while nothing but space has followed it.
    let mut string = None;
    for (at, letter) in text.char_indices() {
        match letter {
            _ if yaml.len() > most_bytes => return Err(Failure::TooLarge),
            _ if is_escaped => is_escaped = false,
            '\\' => is_escaped = is_in_string,
            '"' if is_in_string => is_in_string = false,
            '"' => (is_in_string, string) = (true, Some(yaml.len())),
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{fffe}' | '\u{ffff}' if is_in_string => {
                let _ = write!(yaml, "\\u{:04x}", u32::from(letter));
                continue;
            }
            _ if is_in_string || SPACE.contains(&letter) => {}
            ':' => {
                if let Some(key) = string.take().filter(|key| yaml.len() - key > LONGEST_KEY) {
                    yaml.insert_str(key, "? ");
                }
            }
            '\'' | '#' => return Ok(&text[at..]),
            '{' | '[' => depth += 1,
            '}' | ']' => depth -= 1,
            _ => string = None,
        }
        yaml.push(letter);
        if depth == 0 {
            return Ok(&text[at + 1..]);
        }
    }
    Ok("")
}
