//! Reads YAML or JSON text into JSON documents, within limits.

use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::{
    invisible,
    node::{ListBuilder, MapBuilder, Node},
    refusal::refuse_whole,
    yaml::{self, Dialect, Failure, Size},
};
use crate::model::{
    error::{Error, Result},
    limits::{self, MANIFEST_DEPTH},
    phrases::clip,
};

/// The documents that are not empty.
pub fn documents(text: &str, most: Size) -> Result<Vec<Node>> {
    let text = text.trim_start_matches('\u{feff}');
    if text.contains('\0') {
        return Err(syntax("it holds NUL bytes; if the file is in UTF-16, save it as UTF-8"));
    }
    let json_error = match json(text, most) {
        Some(Ok(documents)) if documents.len() > most.nodes => return Err(too_large(most)),
        Some(Ok(documents)) => return Ok(documents),
        Some(Err(error)) => Some(error),
        None => None,
    };
    // Text that starts like JSON may be YAML's flow style.
    let dialect = if serde_json::from_str::<IgnoredAny>(text).is_ok() { Dialect::Json } else { Dialect::Yaml };
    // Files that were joined with `cat` have a BOM each.
    let text = text.replace("\n\u{feff}", "\n");
    yaml::documents(&text, dialect, most).map_err(|failure| match failure {
        Failure::TooLarge => too_large(most),
        Failure::TooDeep => limits::exceeded(format_args!("a manifest may nest at most {MANIFEST_DEPTH} levels deep")),
        Failure::Syntax { line, problem } => match (invisible_cause(&text, line, most), json_error) {
            (Some(cause), _) => syntax(cause),
            (None, Some(error)) if text.trim_start().lines().next().is_some_and(is_json_opening) => syntax(error),
            (None, _) => syntax(problem),
        },
    })
}

/// The invisible character that caused a syntax error at `line`, if one did: without them, the parser gets further.
fn invisible_cause(text: &str, line: usize, most: Size) -> Option<String> {
    // The parser may notice some lines late, so the suspect is the last one up to there that is outside a comment.
    let lines = text.lines().take(line).zip(1..);
    let suspects = lines.filter_map(|(text, number)| Some((number, invisible::find(text.split('#').next()?)?)));
    let (number, found) = suspects.last()?;
    match yaml::documents(&invisible::as_seen(text), Dialect::Yaml, most) {
        Err(Failure::Syntax { line: without, .. }) if without <= line => None,
        _ => Some(format!("line {number} has {found}")),
    }
}

fn is_json_opening(line: &str) -> bool {
    line.trim_start_matches(['{', '[', ' ', '\t']).chars().next().is_none_or(|first| first == '"')
}

fn syntax(problem: impl std::fmt::Display) -> Error {
    refuse_whole(format!("is not valid YAML or JSON: {}", clip(&problem.to_string(), 400)))
}

/// Some JSON is not YAML: values that follow one another, as jq prints them, and escaped surrogate pairs.
fn json(text: &str, most: Size) -> Option<serde_json::Result<Vec<Node>>> {
    // serde_json cannot count as it reads, so text that might be over the limit is left to the YAML reader, which can.
    let structure = || text.bytes().filter(|byte| matches!(byte, b',' | b':' | b'[' | b'{')).count();
    if !text.trim_start().starts_with(['{', '[']) || structure() > most.nodes {
        return None;
    }
    Some(serde_json::Deserializer::from_str(text).into_iter::<Node>().take(most.nodes + 1).collect())
}

fn too_large(most: Size) -> Error {
    let most = format!("{} values and {} MiB of text", most.nodes, most.bytes >> 20);
    limits::exceeded(format_args!("with its aliases expanded, a manifest may hold at most {most}"))
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

/// `serde_json::Value`'s own visitor would keep the last of a repeated key without a word.
struct NodeVisitor;

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::leaf(()))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Node, E> {
        Ok(Node::leaf(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Node, E> {
        Ok(Node::leaf(value))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Node, E> {
        Ok(Node::leaf(value))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Node, E> {
        Ok(Node::leaf(value))
    }

    fn visit_str<E>(self, value: &str) -> Result<Node, E> {
        Ok(Node::leaf(value))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        let mut list = ListBuilder::default();
        while let Some(item) = access.next_element()? {
            list.push(item);
        }
        Ok(list.finish())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        let mut map = MapBuilder::default();
        while let Some((key, field)) = access.next_entry()? {
            map.insert(key, field);
        }
        Ok(map.finish())
    }
}
