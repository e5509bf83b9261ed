//! Writes results to standard output, as text or JSON, and everything else to standard error.

use std::{
    cell::RefCell,
    io::{self, ErrorKind, Write},
    process::ExitCode,
};

use console::Term;
use prost::Name;
use prost_reflect::{DescriptorPool, DynamicMessage, SerializeOptions};
use serde_json::{Map, Value};

use super::line::{Line, Tone, is_unsafe};
use crate::{
    cli::{exit::Exit, release::Release},
    model::phrases::some_of,
};

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub struct Output {
    format: Format,
    /// A command may make several calls, and then fail. A script still gets one object, at the end.
    json: RefCell<Map<String, Value>>,
    /// Why the result is incomplete, if it is.
    error: RefCell<Option<String>>,
}

impl Output {
    pub fn new(format: Format) -> Self {
        Self { format, json: RefCell::default(), error: RefCell::default() }
    }

    /// Prints `lines`, or else adds the fields of `message` to the JSON. A list goes on where an earlier one ended.
    pub fn result(&self, message: &impl Name, lines: Vec<Line>) {
        match self.format {
            Format::Text => self.write(text(&lines, &Term::stdout(), console::colors_enabled()).as_bytes()),
            Format::Json => match to_json(message) {
                Ok(fields) => fields.into_iter().for_each(|(name, value)| self.field(&name, value)),
                Err(error) => *self.error.borrow_mut() = Some(error.to_string()),
            },
        }
    }

    pub fn field(&self, name: &str, value: Value) {
        match (self.json.borrow_mut().entry(name).or_insert(Value::Null), value) {
            (Value::Array(earlier), Value::Array(more)) => earlier.extend(more),
            (field, value) => *field = value,
        }
    }

    pub fn note(&self, line: Line) {
        let _ = io::stderr().write_all(text(&[line], &Term::stderr(), console::colors_enabled_stderr()).as_bytes());
    }

    /// Ends a report on `release` with what it leaves out. Those that are `absent` are judged only if they are there.
    pub fn unchecked(&self, release: &Release, absent: Vec<String>) {
        let not_found = (!absent.is_empty()).then(|| format!("{} (not found)", some_of(&absent, 6)));
        for caveat in release.caveat().into_iter().chain(not_found) {
            self.note(Line::of(Tone::Warning, "not checked: ").plain(caveat));
        }
        let all = [release.unchecked(), &absent].concat();
        if !all.is_empty() {
            self.field("unchecked", all.into());
        }
    }

    pub fn hint(&self, hint: Option<String>) {
        if let Some(hint) = hint {
            self.note(Line::of(Tone::Dim, "hint: ").plain(hint));
        }
    }

    pub fn warn(&self, warning: impl AsRef<str>) {
        self.note(Line::of(Tone::Warning, "warning: ").plain(warning));
    }

    /// A reader that has left, as `head` does, changes neither what is done nor the exit status.
    pub fn write(&self, bytes: &[u8]) {
        let mut stdout = io::stdout().lock();
        if let Err(error) = stdout.write_all(bytes).and_then(|()| stdout.flush())
            && error.kind() != ErrorKind::BrokenPipe
        {
            *self.error.borrow_mut() = Some(error.to_string());
        }
    }

    pub fn finish(self, exit: Exit) -> ExitCode {
        if self.format == Format::Json {
            self.write(escape_unsafe(&format!("{:#}\n", Value::Object(self.json.take()))).as_bytes());
        }
        let Some(error) = self.error.take() else { return ExitCode::from(exit as u8) };
        self.note(Line::of(Tone::Bad, "svcops: ").plain(format!("cannot write the result: {error}")));
        ExitCode::from(Exit::CannotTell as u8)
    }
}

/// Only a terminal's lines are wrapped. A log's stay whole, for grep.
fn text(lines: &[Line], stream: &Term, has_colour: bool) -> String {
    let rows = |line: &Line| match stream.size_checked() {
        Some((_, columns)) if stream.is_term() => line.wrap(has_colour, columns.into()),
        _ => vec![line.render(has_colour)],
    };
    lines.iter().flat_map(rows).map(|row| row + "\n").collect()
}

/// Protobuf's JSON form, with zeros and empty lists written out, so that a script need not know the defaults.
fn to_json<M: Name>(message: &M) -> Result<Map<String, Value>, tower::BoxError> {
    let descriptor = DescriptorPool::decode(DESCRIPTORS)?.get_message_by_name(&M::full_name());
    let dynamic = DynamicMessage::decode(descriptor.ok_or("an unknown message")?, message.encode_to_vec().as_slice())?;
    let options = SerializeOptions::new().skip_default_fields(false);
    Ok(serde_json::from_value(dynamic.serialize_with_options(serde_json::value::Serializer, &options)?)?)
}

/// JSON must escape only the first 32 control characters, and terminals obey some of the others.
fn escape_unsafe(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for character in json.chars() {
        if character != '\n' && is_unsafe(character) {
            safe += &format!("\\u{:04x}", u32::from(character));
        } else {
            safe.push(character);
        }
    }
    safe
}
