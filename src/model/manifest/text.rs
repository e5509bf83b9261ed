//! Reads YAML or JSON text into JSON documents, within limits. One parser reads both, once.

use super::{
    invisible, json,
    node::Node,
    refusal::refuse_whole,
    yaml::{self, Failure, Size},
};
use crate::model::{
    error::{Error, Result},
    limits::{self, MANIFEST_DEPTH},
    phrases::clip,
};

/// The documents that are not empty.
pub fn documents(text: &str, most: Size) -> Result<Vec<Node>> {
    if text.contains('\0') {
        return Err(syntax("it holds NUL bytes; if the file is in UTF-16, save it as UTF-8"));
    }
    // Files that were joined with `cat` have a BOM each.
    let text = text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n");
    let documents = json::as_yaml(&text, most).and_then(|(text, dialect)| yaml::documents(&text, dialect, most));
    documents.map_err(|failure| match failure {
        Failure::TooLarge => too_large(most),
        Failure::TooDeep => limits::exceeded(format_args!("a manifest may nest at most {MANIFEST_DEPTH} levels deep")),
        Failure::Syntax { line, problem } => match invisible::in_syntax(&text, line) {
            Some((number, found)) => syntax(&format!("{problem}; line {number} has {found}")),
            None => syntax(&problem),
        },
    })
}

fn syntax(problem: &str) -> Error {
    refuse_whole(format!("is not valid YAML or JSON: {}", clip(problem, 400)))
}

fn too_large(most: Size) -> Error {
    let most = format!("{} values and {} MiB of text", most.nodes, most.bytes >> 20);
    limits::exceeded(format_args!("with its aliases expanded, a manifest may hold at most {most}"))
}
