//! Reads YAML or JSON text into JSON documents, within limits.

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::{
    DuplicateKeyPolicy, NonFiniteFloatPolicy,
    budget::{BudgetBreach, EnforcingPolicy, check_yaml_budget},
};

use crate::model::{
    error::{Error, Reason, Result},
    limits::{self, MANIFEST_DEPTH, MANIFEST_NODES, REQUEST_BYTES},
    phrases::clip,
    service::Object,
};

const MOST_REPEATS: usize = 10;

/// A value, and the paths of the keys that were repeated inside it.
pub struct Node {
    pub value: Value,
    pub repeated: Vec<String>,
}

/// The documents that are not empty.
pub fn documents(text: &str) -> Result<Vec<Node>> {
    let text = text.trim_start_matches('\u{feff}');
    if text.contains('\0') {
        return Err(syntax("it holds NUL bytes; if the file is in UTF-16, save it as UTF-8"));
    }
    let as_json = json(text);
    if let Some(Ok(documents)) = as_json {
        return if documents.len() > MANIFEST_NODES { Err(too_large()) } else { Ok(documents) };
    }
    // Text that starts like JSON may be YAML's flow style.
    yaml(text).map_err(|error| match as_json {
        Some(Err(json))
            if error.reason == Reason::InvalidManifest
                && text.trim_start().lines().next().is_some_and(is_json_opening) =>
        {
            syntax(json)
        }
        _ => error,
    })
}

fn is_json_opening(line: &str) -> bool {
    line.trim_start_matches(['{', '[', ' ', '\t']).chars().next().is_none_or(|first| first == '"')
}

fn syntax(problem: impl std::fmt::Display) -> Error {
    super::refuse_whole(format!("is not valid YAML or JSON: {}", clip(&problem.to_string(), 400)))
}

/// Some JSON is not YAML: values that follow one another, as jq prints them, and escaped surrogate pairs.
fn json(text: &str) -> Option<serde_json::Result<Vec<Node>>> {
    // serde_json cannot count as it reads, so text that might be over the limit is left to the YAML reader, which can.
    let structure = || text.bytes().filter(|byte| matches!(byte, b',' | b':' | b'[' | b'{')).count();
    if !text.trim_start().starts_with(['{', '[']) || structure() > MANIFEST_NODES {
        return None;
    }
    Some(serde_json::Deserializer::from_str(text).into_iter::<Node>().take(MANIFEST_NODES + 1).collect())
}

fn yaml(text: &str) -> Result<Vec<Node>> {
    let mut budget = serde_saphyr::Budget::default();
    // These three count what aliases expand to, and so bound time and memory. The others only refuse honest files.
    (budget.max_depth, budget.max_nodes, budget.max_total_scalar_bytes) =
        (MANIFEST_DEPTH, MANIFEST_NODES, REQUEST_BYTES);
    (budget.max_events, budget.max_documents) = (4 * MANIFEST_NODES, MANIFEST_NODES);
    (budget.max_aliases, budget.max_anchors, budget.max_merge_keys) = (MANIFEST_NODES, MANIFEST_NODES, MANIFEST_NODES);
    budget.enforce_alias_anchor_ratio = false;

    // Counting is much faster than building, so text that is long enough to be over the limit is counted first.
    let text = text.replace("\n\u{feff}", "\n");
    if text.len() > MANIFEST_NODES
        && let Ok(counted) = check_yaml_budget(&text, budget.clone(), EnforcingPolicy::AllContent)
        && matches!(counted.breached, Some(BudgetBreach::Nodes { .. } | BudgetBreach::Documents { .. }))
    {
        return Err(too_large());
    }

    let mut options = serde_saphyr::Options::default();
    options.budget = Some(budget);
    options.duplicate_keys = DuplicateKeyPolicy::PassThrough;
    options.non_finite_float_policy = NonFiniteFloatPolicy::AsString;
    // As kubectl reads it.
    options.legacy_octal_numbers = true;
    // Files that were joined with `cat` have a BOM each.
    options.bom_inside_document_as_content = true;
    (options.with_snippet, options.emit_comments) = (false, false);
    serde_saphyr::from_str_multiple_with_options(&text, options).map_err(|error| refusal(&error))
}

fn too_large() -> Error {
    let most = format!("{MANIFEST_NODES} values and {} MiB of text", REQUEST_BYTES >> 20);
    limits::exceeded(format_args!("with its aliases expanded, a manifest may hold at most {most}"))
}

fn refusal(error: &serde_saphyr::Error) -> Error {
    let too_deep = || limits::exceeded(format_args!("a manifest may nest at most {MANIFEST_DEPTH} levels deep"));
    match error {
        serde_saphyr::Error::AliasError { error, .. } if refusal(error).reason == Reason::LimitExceeded => {
            refusal(error)
        }
        serde_saphyr::Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => too_deep(),
        serde_saphyr::Error::Budget { .. } | serde_saphyr::Error::AliasReplayLimitExceeded { .. } => too_large(),
        _ => match error.render_with_formatter(&serde_saphyr::UserMessageFormatter) {
            message if message.contains("recursion limit") => too_deep(),
            message => syntax(message),
        },
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

/// `serde_json::Value`'s own visitor would keep the last of a repeated key without a word.
struct NodeVisitor;

fn leaf<E>(value: impl Into<Value>) -> Result<Node, E> {
    Ok(Node { value: value.into(), repeated: Vec::new() })
}

fn note(all: &mut Vec<String>, paths: impl Iterator<Item = String>) {
    all.extend(paths.take(MOST_REPEATS.saturating_sub(all.len())));
}

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        leaf(())
    }

    fn visit_none<E>(self) -> Result<Node, E> {
        leaf(())
    }

    fn visit_bool<E>(self, value: bool) -> Result<Node, E> {
        leaf(value)
    }

    fn visit_i64<E>(self, value: i64) -> Result<Node, E> {
        leaf(value)
    }

    fn visit_u64<E>(self, value: u64) -> Result<Node, E> {
        leaf(value)
    }

    fn visit_f64<E>(self, value: f64) -> Result<Node, E> {
        leaf(value)
    }

    fn visit_str<E>(self, value: &str) -> Result<Node, E> {
        leaf(value)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        let (mut items, mut repeated) = (Vec::new(), Vec::new());
        while let Some(item) = access.next_element::<Node>()? {
            note(&mut repeated, item.repeated.iter().map(|path| format!("[{}]{path}", items.len())));
            items.push(item.value);
        }
        Ok(Node { value: items.into(), repeated })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        let (mut fields, mut repeated) = (Object::new(), Vec::new());
        while let Some(key) = access.next_key::<Node>()? {
            let key = match key.value {
                Value::String(key) => key,
                Value::Array(_) | Value::Object(_) => {
                    return Err(serde::de::Error::custom(
                        "a map is used as a key; is this a template that has not been rendered?",
                    ));
                }
                scalar => scalar.to_string(),
            };
            let field = access.next_value::<Node>()?;
            let paths =
                fields.contains_key(&key).then_some("").into_iter().chain(field.repeated.iter().map(String::as_str));
            note(&mut repeated, paths.map(|path| format!(".{}{path}", clip(&key, 80))));
            // These give away documents that were run together, so they are noted however many came before.
            if ["kind", "items", "metadata"].contains(&key.as_str())
                && fields.contains_key(&key)
                && !repeated.contains(&format!(".{key}"))
            {
                repeated.push(format!(".{key}"));
            }
            fields.insert(key, field.value);
        }
        Ok(Node { value: fields.into(), repeated })
    }
}
