//! Builds JSON documents from a YAML parser's events.
//!
//! A serde reader would decide what each scalar means, and hide how it was written. Here that is left to `scalar`.
//! The events are first recorded as tokens, which is cheap and finds most text that is over a limit. An alias is then
//! built by reading its anchor's tokens again, so nothing is copied that is not counted.

use std::{borrow::Cow, collections::HashMap};

use serde_json::Value;
use serde_saphyr::granit_parser::{ErrorKind, Event, Options, Parser, ScalarStyle, ScanError, Tag};

use super::{
    invisible,
    node::{ListBuilder, MapBuilder, Node},
    scalar::{Scalar, unreadable},
};
use crate::model::limits::{MANIFEST_DEPTH, MANIFEST_NODES, REQUEST_BYTES};

/// Line breaks to kubectl, and ordinary characters to the YAML 1.2 parser.
const NEXT_LINE: char = '\u{85}';
const UNICODE_BREAKS: [char; 3] = [NEXT_LINE, '\u{2028}', '\u{2029}'];

/// How much a text may come to, counting each use of an alias.
#[derive(Clone, Copy)]
pub struct Size {
    pub nodes: usize,
    pub bytes: usize,
}

impl Size {
    pub const LARGEST: Self = Self { nodes: MANIFEST_NODES, bytes: REQUEST_BYTES };
}

pub enum Failure {
    Syntax { line: usize, problem: String },
    TooDeep,
    TooLarge,
}

/// A number that is too large, such as `12e45678`, is text in YAML and a mistake in JSON.
#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Yaml,
    Json,
}

enum Token<'a> {
    Scalar(Cow<'a, str>, Reading),
    List,
    Map {
        line: usize,
    },
    End,
    /// The position of the anchor's first token.
    Alias(usize),
}

/// How a scalar's text is to be read.
enum Reading {
    Bare,
    TooLarge,
    Text,
    Tagged(Box<str>),
    BrokenByKubectl,
}

/// The documents that are not empty.
pub fn documents(text: &str, dialect: Dialect, most: Size) -> Result<Vec<Node>, Failure> {
    let tokens = tokens(text, dialect, most)?;
    let mut builder = Builder { tokens: &tokens, position: 0, nodes: 0, bytes: 0, most };
    let mut documents = Vec::new();
    while builder.position < tokens.len() {
        let document = builder.node(0)?;
        if !document.value.is_null() {
            documents.push(document);
        }
    }
    Ok(documents)
}

fn tokens(text: &str, dialect: Dialect, most: Size) -> Result<Vec<Token<'_>>, Failure> {
    let mut options = Options::default();
    options.set_emit_comments(false);
    // As kubectl reads it.
    options.bom_inside_document_as_content = true;

    let mut tokens = Vec::new();
    let mut anchors = HashMap::new();
    let mut nodes = 0;
    let mut depth = 0;
    for event in Parser::new_from_str_with_options(text, options) {
        let (event, span) = event?;
        let line = span.start.line();
        if let Some(anchor) = event.anchor_id() {
            anchors.insert(anchor, tokens.len());
        }
        let token = match event {
            Event::Scalar(value, style, _, tag) => {
                let source = span.slice(text).unwrap_or(&value);
                let reading = match dialect {
                    _ if is_broken_by_kubectl(&value, source, style) => Reading::BrokenByKubectl,
                    Dialect::Json if style == ScalarStyle::Plain && tag.is_none() && is_too_large(&value) => {
                        Reading::TooLarge
                    }
                    _ => reading(style, tag.as_deref()),
                };
                Token::Scalar(value, reading)
            }
            Event::SequenceStart(..) => Token::List,
            Event::MappingStart(..) => Token::Map { line },
            Event::SequenceEnd | Event::MappingEnd => Token::End,
            Event::Alias(anchor) => match anchors.get(&anchor) {
                Some(&position) => Token::Alias(position),
                None => return Err(syntax(line, "an alias has no anchor")),
            },
            _ => continue,
        };
        match token {
            Token::List | Token::Map { .. } => depth += 1,
            Token::End => depth -= 1,
            Token::Scalar(..) | Token::Alias(_) => {}
        }
        nodes += usize::from(!matches!(token, Token::End));
        if depth > MANIFEST_DEPTH {
            return Err(Failure::TooDeep);
        }
        if nodes > most.nodes {
            return Err(Failure::TooLarge);
        }
        tokens.push(token);
    }
    Ok(tokens)
}

fn reading(style: ScalarStyle, tag: Option<&Tag>) -> Reading {
    match tag {
        Some(tag) => match tag.suffix_in_namespace("tag:yaml.org,2002:") {
            Some(name) => Reading::Tagged(name.into()),
            None => Reading::Text,
        },
        None if style == ScalarStyle::Plain => Reading::Bare,
        None => Reading::Text,
    }
}

fn is_too_large(number: &str) -> bool {
    number.ends_with(|last: char| last.is_ascii_digit()) && number.parse().is_ok_and(f64::is_infinite)
}

/// Whether kubectl would fold or trim the scalar at a Unicode line break. It keeps only a line or paragraph separator
/// that stands in quotes with no space beside it. `source` tells a character from its escape, which is always safe.
fn is_broken_by_kubectl(value: &str, source: &str, style: ScalarStyle) -> bool {
    if !value.contains(UNICODE_BREAKS) {
        return false;
    }
    if !matches!(style, ScalarStyle::SingleQuoted | ScalarStyle::DoubleQuoted) {
        return true;
    }
    let is_space = |letter: char| letter.is_ascii_whitespace();
    source.contains(NEXT_LINE)
        || source
            .match_indices(UNICODE_BREAKS)
            .any(|(at, found)| source[..at].ends_with(is_space) || source[at + found.len()..].starts_with(is_space))
}

impl Reading {
    fn read(&self, text: &str) -> Scalar {
        match self {
            Self::Bare => Scalar::bare(text),
            Self::TooLarge => Scalar::Unreadable("is a number that is too large; put the value in quotes".into()),
            Self::Text => Scalar::Text(text.into()),
            Self::Tagged(name) => Scalar::tagged(name, text),
            Self::BrokenByKubectl => {
                let found = text.matches(UNICODE_BREAKS).next().and_then(invisible::find).unwrap_or_default();
                Scalar::Unreadable(format!("would be split by kubectl at {found}"))
            }
        }
    }

    fn makes_merge_key(&self, text: &str) -> bool {
        text == "<<" && (matches!(self, Self::Bare) || matches!(self, Self::Tagged(name) if **name == *"merge"))
    }
}

struct Builder<'a> {
    tokens: &'a [Token<'a>],
    position: usize,
    /// What has been built so far, counting each use of an alias. These bound time and memory.
    nodes: usize,
    bytes: usize,
    most: Size,
}

impl<'a> Builder<'a> {
    /// Builds the node at the position, and moves past it. `depth` is the number of lists and maps around it.
    fn node(&mut self, depth: usize) -> Result<Node, Failure> {
        if let Token::Alias(anchor) = self.tokens[self.position] {
            let after = self.position + 1;
            self.position = anchor;
            let node = self.node(depth);
            self.position = after;
            return node;
        }
        match self.take()? {
            Token::Scalar(text, reading) => Ok(Node::leaf(reading.read(text).into_value())),
            // This also ends an alias that is inside its own anchor.
            _ if depth == MANIFEST_DEPTH => Err(Failure::TooDeep),
            Token::Map { line } => self.map(*line, depth + 1),
            _ => self.list(depth + 1),
        }
    }

    fn list(&mut self, depth: usize) -> Result<Node, Failure> {
        let mut list = ListBuilder::default();
        while !self.take_end() {
            list.push(self.node(depth)?);
        }
        Ok(list.finish())
    }

    fn map(&mut self, line: usize, depth: usize) -> Result<Node, Failure> {
        let mut map = MapBuilder::default();
        while !self.take_end() {
            let Token::Scalar(text, reading) = self.take()? else {
                return Err(syntax(line, "a map is used as a key; is this a template that has not been rendered?"));
            };
            let field = self.node(depth)?;
            if reading.makes_merge_key(text) {
                merge(&mut map, field.value, line)?;
                continue;
            }
            match reading.read(text).into_key() {
                Ok(key) => map.insert(key, field),
                Err(problem) => map.insert(text.to_string(), Node::leaf(unreadable(problem))),
            }
        }
        Ok(map.finish())
    }

    /// Counts the token at the position, and moves past it. For an alias, it is the anchor's first token.
    fn take(&mut self) -> Result<&'a Token<'a>, Failure> {
        let token = match &self.tokens[self.position] {
            Token::Alias(anchor) => &self.tokens[*anchor],
            token => token,
        };
        self.position += 1;
        self.nodes += 1;
        if let Token::Scalar(text, _) = token {
            self.bytes += text.len();
        }
        if self.nodes > self.most.nodes || self.bytes > self.most.bytes { Err(Failure::TooLarge) } else { Ok(token) }
    }

    fn take_end(&mut self) -> bool {
        let is_end = matches!(self.tokens[self.position], Token::End);
        // Not `+= usize::from(is_end)`, which Rust 1.95 miscompiles: https://github.com/rust-lang/rust/issues/158206
        if is_end {
            self.position += 1;
        }
        is_end
    }
}

fn merge(map: &mut MapBuilder, value: Value, line: usize) -> Result<(), Failure> {
    match value {
        Value::Null => {}
        Value::Object(fields) => map.merge(fields),
        Value::Array(items) => items.into_iter().try_for_each(|item| merge(map, item, line))?,
        _ => return Err(syntax(line, "the merge key << takes a map or a list of maps")),
    }
    Ok(())
}

fn syntax(line: usize, problem: &str) -> Failure {
    Failure::Syntax { line, problem: format!("line {line}: {problem}") }
}

impl From<ScanError> for Failure {
    fn from(error: ScanError) -> Self {
        if matches!(error.kind(), ErrorKind::RecursionLimitExceeded) {
            return Self::TooDeep;
        }
        let line = error.marker().line();
        let place = format!("at line {line}, column {}", error.marker().col() + 1);
        let problem = match error.kind() {
            ErrorKind::MismatchedFlowCollectionEnd { open, close } => {
                format!("the '{open}' {place} is closed by a '{close}'")
            }
            _ => format!("{} {place}", error.info()),
        };
        Self::Syntax { line, problem }
    }
}
