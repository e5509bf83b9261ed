//! Characters that look like a space or like nothing. They come with text pasted from web pages, chats and documents,
//! and YAML takes them for letters, so the mistake that they cause cannot be seen in the file.

use serde_json::Value;

use crate::model::service::Object;

fn is_odd_space(letter: char) -> bool {
    letter.is_whitespace() && !letter.is_ascii()
}

/// Soft hyphens, zero-width characters, marks of writing direction and variation selectors.
fn has_no_width(letter: char) -> bool {
    matches!(
        letter,
        '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}'
    )
}

/// Names the first such character in `text`, and says what to do: the words that follow "has".
pub fn find(text: &str) -> Option<String> {
    let letter = text.chars().find(|&letter| is_odd_space(letter) || has_no_width(letter))?;
    let name = match letter {
        '\u{a0}' | '\u{2007}' | '\u{202f}' => "a no-break space",
        '\u{85}' | '\u{2028}' | '\u{2029}' => "a Unicode line break",
        '\u{ad}' => "a soft hyphen",
        '\u{200b}' => "a zero-width space",
        '\u{feff}' => "a byte order mark",
        _ if is_odd_space(letter) => "a Unicode space",
        _ => "an invisible character",
    };
    let remedy = if is_odd_space(letter) { "remove it, or type a plain space" } else { "remove it" };
    Some(format!("{name} (U+{:04X}); {remedy}", u32::from(letter)))
}

/// The last such character up to line `last` that stands where YAML expects a space, with its line: in the indentation or
/// after punctuation, but not in a comment or in quotes. The parser can notice it some lines late.
pub fn in_syntax(text: &str, last: usize) -> Option<(usize, String)> {
    let in_line = |line: &str| {
        let (mut is_quoted, mut previous) = (false, ':');
        for letter in line.chars().take_while(|&letter| letter != '#').filter(|&letter| letter != ' ') {
            if (is_odd_space(letter) || has_no_width(letter)) && !is_quoted && ":-,[]{}\"'|>".contains(previous) {
                return find(&letter.to_string());
            }
            (is_quoted, previous) = (is_quoted != (letter == '"'), letter);
        }
        None
    };
    text.lines().take(last).zip(1..).filter_map(|(line, number)| Some((number, in_line(line)?))).last()
}

/// The text as it looks.
fn as_seen(text: &str) -> String {
    let visible = text.chars().filter(|&letter| !has_no_width(letter));
    visible.map(|letter| if is_odd_space(letter) { ' ' } else { letter }).collect()
}

/// The field, among those that say what a document is, that has such a character in its name or value, and its problem.
pub fn in_header(object: &Object) -> Option<(&'static str, String)> {
    object.iter().find_map(|(name, value)| {
        let seen = as_seen(name);
        let field = ["apiVersion", "kind", "items"].into_iter().find(|field| *field == seen.trim())?;
        let found = find(name).or_else(|| Value::as_str(value).and_then(find))?;
        Some((field, format!("has {found}")))
    })
}
