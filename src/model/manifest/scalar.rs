//! What a YAML scalar means to kubectl, whose rules are those of neither YAML 1.1 nor 1.2.
//!
//! `tests/e2e/ensure/manifest_scalars.rs` holds this file to kubectl itself. They differ in these:
//!
//! | Input | kubectl | svcops |
//! |---|---|---|
//! | U+0085, U+2028 or U+2029, where kubectl takes it for the end of a line | Changes the value, or refuses it | Refuses it. The escapes `\N`, `\L` and `\P` work. |
//! | `!!binary` that is not UTF-8 | Replaces the bytes | Refuses it |
//! | `!!timestamp` | Takes the text | Refuses it |
//! | The escapes `\/` and `\ud83d\ude00` in YAML | Refuses them | Reads them as JSON does |
//! | A key, and later in the map a `<<` that has it too | Takes the merged value | Takes the first, as YAML specifies |

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::model::phrases::{clip, quoted};

/// The key under which `unreadable` keeps a problem. No Kubernetes object has a key with a NUL.
const UNREADABLE: &str = "\0unreadable";

#[derive(Debug)]
pub enum Scalar {
    Null,
    Bool(bool),
    /// Within the range of `i64` or of `u64`.
    Integer(i128),
    Float(f64),
    Text(String),
    /// kubectl refuses it, or changes it unasked. The text says why.
    Unreadable(String),
}

impl Scalar {
    /// A scalar with neither quotes nor a tag. What is too large to be a number, such as the commit `12e45678`, is text.
    pub fn bare(text: &str) -> Self {
        match text {
            "" | "~" | "null" | "Null" | "NULL" => Self::Null,
            "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => Self::Bool(true),
            "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => Self::Bool(false),
            ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => Self::Float(f64::INFINITY),
            "-.inf" | "-.Inf" | "-.INF" => Self::Float(f64::NEG_INFINITY),
            ".nan" | ".NaN" | ".NAN" => Self::Float(f64::NAN),
            _ => number(text).unwrap_or_else(|| Self::Text(text.into())),
        }
    }

    /// A scalar with the tag `!!name`. Quotes make no difference to it.
    pub fn tagged(name: &str, text: &str) -> Self {
        match (name, Self::bare(text)) {
            ("null", fitting @ Self::Null)
            | ("bool", fitting @ Self::Bool(_))
            | ("int", fitting @ Self::Integer(_))
            | ("float", fitting @ Self::Float(_)) => fitting,
            ("float", Self::Integer(whole)) => Self::Float(whole as f64),
            ("null" | "bool" | "int" | "float", _) => {
                Self::Unreadable(format!("{} is not what its tag !!{name} says", quoted(text)))
            }
            ("timestamp", _) => Self::Unreadable("is tagged !!timestamp; remove the tag".into()),
            ("binary", _) => {
                let bytes = BASE64_STANDARD.decode(text.split_ascii_whitespace().collect::<String>()).ok();
                match bytes.and_then(|bytes| String::from_utf8(bytes).ok()) {
                    Some(text) => Self::Text(text),
                    None => Self::Unreadable("is tagged !!binary, but is not UTF-8 text in base64".into()),
                }
            }
            _ => Self::Text(text.into()),
        }
    }

    pub fn into_value(self) -> Value {
        match self {
            Self::Null => Value::Null,
            Self::Bool(value) => value.into(),
            Self::Integer(whole) => i64::try_from(whole).map_or_else(|_| (whole as u64).into(), Value::from),
            Self::Float(float) if float.is_finite() => float.into(),
            Self::Float(float) => unreadable(format!(
                "is read as the number {}, which Kubernetes cannot store; put the value in quotes",
                float_key(float)
            )),
            Self::Text(text) => text.into(),
            Self::Unreadable(problem) => unreadable(problem),
        }
    }

    /// JSON's keys are text, so kubectl spells other scalars out: `on` becomes `true`, and `010` becomes `8`.
    pub fn into_key(self) -> Result<String, String> {
        match self {
            Self::Null => Err("the key is read as null; put it in quotes".into()),
            Self::Bool(value) => Ok(value.to_string()),
            Self::Integer(whole) if i64::try_from(whole).is_ok() => Ok(whole.to_string()),
            Self::Integer(_) => Err("the key is read as a number that is too large; put it in quotes".into()),
            Self::Float(float) => Ok(float_key(float)),
            Self::Text(text) => Ok(text),
            Self::Unreadable(problem) => Err(format!("the key {problem}")),
        }
    }
}

/// Stands in a document for a value that cannot be read. It is an error only if it turns out to be part of a Service:
/// the binary data of a ConfigMap that is skipped must not fail the manifest.
pub fn unreadable(problem: String) -> Value {
    json!({UNREADABLE: problem})
}

/// The problem, if `value` was made by `unreadable`.
pub fn why_unreadable(value: &Value) -> Option<String> {
    value.get(UNREADABLE)?.as_str().map(|problem| clip(problem, 300))
}

fn number(text: &str) -> Option<Scalar> {
    match text.bytes().next()? {
        b'0'..=b'9' | b'+' | b'-' => {
            let digits = text.replace('_', "");
            integer(&digits).map(Scalar::Integer).or_else(|| float(&digits))
        }
        // Only after a leading dot does it matter where the underscores are: each must be between two digits.
        b'.' => {
            let is_digit = |letter: char| letter.is_ascii_digit();
            let between_digits =
                |(at, _): (usize, &str)| text[..at].ends_with(is_digit) && text[at + 1..].starts_with(is_digit);
            if text.match_indices('_').all(between_digits) { float(&text.replace('_', "")) } else { None }
        }
        _ => None,
    }
}

fn integer(text: &str) -> Option<i128> {
    // An accident of kubectl's parser: a binary number may have its sign after the prefix.
    if let Some(signed) = text.strip_prefix("0b").filter(|rest| rest.starts_with(['+', '-'])) {
        return i64::from_str_radix(signed, 2).ok().map(i128::from);
    }
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (16, digits),
        Some(("0o" | "0O", digits)) => (8, digits),
        Some(("0b" | "0B", digits)) => (2, digits),
        _ if unsigned.starts_with('0') => (8, unsigned),
        _ => (10, unsigned),
    };
    // `from_str_radix` would take a second sign.
    if digits.starts_with('+') {
        return None;
    }
    let size = i128::from(u64::from_str_radix(digits, radix).ok()?);
    let whole = if text.starts_with('-') { -size } else { size };
    let has_sign = unsigned.len() < text.len();
    (!has_sign || i64::try_from(whole).is_ok()).then_some(whole)
}

/// The words that Rust would also take, `inf` and `nan`, are not finite either.
fn float(text: &str) -> Option<Scalar> {
    text.parse::<f64>().ok().filter(|float| float.is_finite()).map(Scalar::Float)
}

/// As Go prints a 32-bit float: the fewest digits, and an exponent below 0.0001 and from a million up.
fn float_key(float: f64) -> String {
    let float = float as f32;
    let scientific = format!("{float:e}");
    match scientific.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((_, -4..=5)) => float.to_string(),
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None if float.is_nan() => ".nan".into(),
        None if float > 0.0 => ".inf".into(),
        None => "-.inf".into(),
    }
}
