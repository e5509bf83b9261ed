//! Checks a request's JSON against its descriptor, before it is converted.
//!
//! The converter keeps the last of a field that is given twice, so `"dry_run": true, "dryRun": false` would delete. Its
//! errors quote a misplaced string whole, at many times its size, and do not say what to write instead.

use std::{
    collections::HashSet,
    fmt::{self, Write},
};

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use crate::model::{
    error::{Error, Result},
    phrases::{quoted, some_of, words},
};

/// No field's name, map key, number, duration or enum value is longer. Kubernetes' longest label key has 317 bytes.
const LONGEST_WORD: usize = 1 << 10;
const DURATION: &str = "google.protobuf.Duration";

/// No request type contains itself, so deep nesting is refused where it begins.
pub fn check(kind: &MessageDescriptor, json: &str) -> Result<()> {
    let (mut reader, mut path) = (serde_json::Deserializer::from_str(json), String::new());
    let request = Place { shape: Shape::One(Kind::Message(kind.clone())), field: None, path: &mut path };
    request.deserialize(&mut reader).and_then(|_| reader.end()).map_err(|error| {
        let problem = if error.is_data() { error.to_string() } else { format!("is not valid JSON: {error}") };
        Error::invalid(if path.is_empty() { "request" } else { path.trim_start_matches('.') }, problem)
    })
}

enum Shape {
    One(Kind),
    List(Kind),
    Map { key: Kind, value: Kind },
}

impl Shape {
    fn of(field: &FieldDescriptor) -> Self {
        match field.kind() {
            Kind::Message(entry) if field.is_map() => {
                Self::Map { key: entry.map_entry_key_field().kind(), value: entry.map_entry_value_field().kind() }
            }
            kind if field.is_list() => Self::List(kind),
            kind => Self::One(kind),
        }
    }

    fn is_duration(&self) -> bool {
        matches!(self, Self::One(Kind::Message(message)) if message.full_name() == DURATION)
    }

    fn is_number(&self) -> bool {
        matches!(self, Self::One(kind) if !matches!(kind, Kind::Bool | Kind::String | Kind::Bytes | Kind::Enum(_) | Kind::Message(_)))
    }

    fn takes_text(&self, text: &str) -> bool {
        match self {
            Self::One(Kind::String | Kind::Bytes) => true,
            _ if text.len() > LONGEST_WORD => false,
            Self::One(Kind::Enum(values)) => values.get_value_by_name(text).is_some(),
            _ if self.is_duration() => text.parse::<prost_types::Duration>().is_ok(),
            _ => self.is_number() && text.parse::<f64>().is_ok(),
        }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            _ if self.is_duration() => f.write_str("a duration in seconds, such as \"90s\""),
            Self::List(_) => f.write_str("a list"),
            Self::Map { .. } | Self::One(Kind::Message(_)) => f.write_str("an object"),
            Self::One(Kind::Bool) => f.write_str("true or false"),
            Self::One(Kind::String | Kind::Bytes) => f.write_str("a string"),
            Self::One(Kind::Enum(values)) => {
                write!(f, "one of {}", some_of(values.values().map(|value| value.name().to_owned()), 20))
            }
            Self::One(_) => f.write_str("a number"),
        }
    }
}

/// One place in the request, and what belongs there.
struct Place<'a> {
    shape: Shape,
    /// The field whose value this is, unless it is an item of a list or a map.
    field: Option<&'a FieldDescriptor>,
    /// After an error, this stays as the path of the place that has it.
    path: &'a mut String,
}

#[derive(PartialEq)]
enum Found {
    Null,
    Value,
}

impl Place<'_> {
    fn item(&mut self, kind: &Kind) -> Place<'_> {
        Place { shape: Shape::One(kind.clone()), field: None, path: self.path }
    }

    /// Replaces whatever follows the first `parent` bytes of the path.
    fn step(&mut self, parent: usize, step: fmt::Arguments<'_>) {
        self.path.truncate(parent);
        let _ = self.path.write_fmt(step);
    }

    fn refuse<E: de::Error>(&self, found: impl fmt::Display, advice: Option<String>) -> E {
        let advice = advice.map(|advice| format!("; {advice}")).unwrap_or_default();
        E::custom(format_args!("must be {}, not {found}{advice}", self.shape))
    }

    /// What to write in place of a text that does not belong here.
    fn advice(&self, text: &str) -> Option<String> {
        if text.len() > LONGEST_WORD {
            return None;
        }
        if self.shape.is_duration() {
            let meant = humantime::parse_duration(text).or_else(|_| humantime::parse_duration(&format!("{text}s")));
            return Some(format!("write \"{}s\"", meant.ok()?.as_secs_f64()));
        }
        // What is a number or a name in a manifest, such as targetPort, is two fields here.
        let field = self.field.filter(|_| self.shape.is_number())?;
        let for_names = field.parent_message().get_field_by_name(&format!("{}_name", field.name()))?;
        Some(format!("a name goes in {}", for_names.json_name()))
    }

    /// The converter checks the range.
    fn number<E: de::Error>(self, number: impl fmt::Display) -> Result<Found, E> {
        if self.shape.is_number() || matches!(self.shape, Shape::One(Kind::Enum(_))) {
            return Ok(Found::Value);
        }
        Err(self.refuse("a number", self.advice(&number.to_string())))
    }

    fn fields<'de, A: MapAccess<'de>>(&mut self, message: &MessageDescriptor, mut map: A) -> Result<(), A::Error> {
        let parent = self.path.len();
        let mut given: Vec<(FieldDescriptor, Found)> = Vec::new();
        while let Some(name) = map.next_key_seed(Key)? {
            let Some(field) = message.get_field_by_json_name(&name).or_else(|| message.get_field_by_name(&name)) else {
                self.step(parent, format_args!(".{}", words(&name, 80)));
                return Err(de::Error::custom(format_args!("{} has no field {}", message.name(), quoted(&name))));
            };
            self.step(parent, format_args!(".{name}"));
            if given.iter().any(|(earlier, _)| *earlier == field) {
                return Err(given_twice());
            }
            let found =
                map.next_value_seed(Place { shape: Shape::of(&field), field: Some(&field), path: self.path })?;
            if let Some(oneof) = field.containing_oneof().filter(|_| found == Found::Value) {
                let is_rival = |(earlier, found): &&(FieldDescriptor, Found)| {
                    *found == Found::Value && earlier.containing_oneof().as_ref() == Some(&oneof)
                };
                if let Some((rival, _)) = given.iter().find(is_rival) {
                    return Err(de::Error::custom(format_args!("cannot be given with {}", rival.json_name())));
                }
            }
            given.push((field, found));
            self.path.truncate(parent);
        }
        Ok(())
    }

    fn entries<'de, A: MapAccess<'de>>(&mut self, keys: &Kind, values: &Kind, mut map: A) -> Result<(), A::Error> {
        let (parent, mut given) = (self.path.len(), HashSet::new());
        while let Some(key) = map.next_key_seed(Key)? {
            self.step(parent, format_args!("[{}]", words(&key, 80)));
            // As numbers, "80" and "080" are one key.
            let number = key.parse::<i128>().ok().filter(|_| *keys != Kind::String);
            if !given.insert(number.map_or(key, |number| number.to_string())) {
                return Err(given_twice());
            }
            map.next_value_seed(self.item(values))?;
            self.path.truncate(parent);
        }
        Ok(())
    }
}

fn given_twice<E: de::Error>() -> E {
    E::custom("is given twice")
}

impl<'de> DeserializeSeed<'de> for Place<'_> {
    type Value = Found;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Found, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Place<'_> {
    type Value = Found;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.shape)
    }

    fn visit_unit<E: de::Error>(self) -> Result<Found, E> {
        if self.field.is_some() { Ok(Found::Null) } else { Err(self.refuse("null", None)) }
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Found, E> {
        if matches!(self.shape, Shape::One(Kind::Bool)) { Ok(Found::Value) } else { Err(self.refuse(value, None)) }
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Found, E> {
        self.number(number)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Found, E> {
        self.number(number)
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Found, E> {
        self.number(number)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Found, E> {
        if self.shape.takes_text(text) { Ok(Found::Value) } else { Err(self.refuse(quoted(text), self.advice(text))) }
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Found, A::Error> {
        let Shape::List(kind) = &self.shape else { return Err(self.refuse("a list", None)) };
        let (kind, parent) = (kind.clone(), self.path.len());
        for index in 0_usize.. {
            self.step(parent, format_args!("[{index}]"));
            if list.next_element_seed(self.item(&kind))?.is_none() {
                break;
            }
        }
        self.path.truncate(parent);
        Ok(Found::Value)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, map: A) -> Result<Found, A::Error> {
        match &self.shape {
            Shape::One(Kind::Message(message)) if !self.shape.is_duration() => self.fields(&message.clone(), map)?,
            Shape::Map { key, value } => self.entries(&key.clone(), &value.clone(), map)?,
            _ => return Err(self.refuse("an object", None)),
        }
        Ok(Found::Value)
    }
}

/// A field's name or a map's key, which is copied only if it is short.
struct Key;

impl<'de> DeserializeSeed<'de> for Key {
    type Value = String;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<String, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for Key {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<String, E> {
        if key.len() > LONGEST_WORD {
            return Err(E::custom(format_args!("has a key of more than {LONGEST_WORD} bytes, {}", quoted(key))));
        }
        Ok(key.into())
    }
}
