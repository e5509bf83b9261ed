//! Converts messages between JSON and protobuf, by their descriptors.

use std::sync::LazyLock;

use bytes::{Buf, BufMut, Bytes};
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor, MethodDescriptor};
use serde_json::Value;
use serde_path_to_error::Track;

use super::{compression::STREAM_HEADER, fields};
use crate::{
    grpc::generated::{DESCRIPTORS, service_ops_server::SERVICE_NAME},
    model::{
        error::{Error, Reason, Result},
        limits,
        phrases::words,
    },
};

/// Both protocols put a byte of flags and four of length before each message of a stream.
pub const PREFIX: usize = 5;

/// svcops' own messages, and Google's for the details of an error.
static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
    let mut pool = DescriptorPool::global();
    for set in [DESCRIPTORS, tonic_types::pb::FILE_DESCRIPTOR_SET] {
        if let Err(error) = pool.decode_file_descriptor_set(set) {
            tracing::error!(%error, "svcops has a bug: its descriptors cannot be read");
        }
    }
    pool
});

/// Among a request's extensions, it says that the call is in JSON.
#[derive(Clone)]
pub struct JsonCall {
    method: Option<MethodDescriptor>,
    pub is_stream: bool,
}

impl JsonCall {
    pub fn new(rpc: &str, is_stream: bool) -> Self {
        let method = POOL
            .get_service_by_name(SERVICE_NAME)
            .and_then(|service| service.methods().find(|method| method.name() == rpc));
        Self { method, is_stream }
    }

    /// `None` if there is no such RPC.
    pub fn method(&self) -> Option<&MethodDescriptor> {
        self.method.as_ref()
    }
}

/// `write` appends the message.
pub fn framed(flags: u8, buffer: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    buffer.put_u8(flags);
    buffer.put_u32(0);
    let start = buffer.len();
    write(buffer);
    let length = u32::try_from(buffer.len() - start).unwrap_or(u32::MAX);
    buffer[start - 4..start].copy_from_slice(&length.to_be_bytes());
}

/// The one message of a stream's request, and whether it is compressed.
pub fn unframed(mut body: Bytes, may_be_compressed: bool) -> Result<(Bytes, bool)> {
    let (flags, length) = (body.try_get_u8().ok(), body.try_get_u32().ok().map(|length| length as usize));
    match (flags, length) {
        (Some(0 | 1), Some(length)) if length > limits::REQUEST_BYTES => Err(limits::too_large()),
        (Some(1), _) if !may_be_compressed => {
            Err(Error::invalid("request", format!("is marked as compressed, but there is no {STREAM_HEADER}")))
        }
        (Some(flags @ (0 | 1)), Some(length)) if length == body.len() => Ok((body, flags == 1)),
        _ => Err(Error::invalid(
            "request",
            "is not one enveloped message: a zero byte, four bytes of length, and the JSON",
        )),
    }
}

/// How many fields and items a text holds, at most. That has to be known before it is parsed: 16 MiB of `{},` would take
/// gigabytes.
pub fn values_in(json: &[u8]) -> Result<usize> {
    let (mut values, mut is_in_text, mut is_escaped) = (0, false, false);
    for &byte in json {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            b'"' => is_in_text = !is_in_text,
            b',' | b'{' | b'[' if !is_in_text => values += 1,
            _ => {}
        }
    }
    if values > limits::REQUEST_VALUES { Err(limits::too_many_values()) } else { Ok(values) }
}

/// The request as one gRPC message.
pub fn to_protobuf(kind: MessageDescriptor, json: &[u8]) -> Result<Bytes> {
    let malformed = |field: &str, problem: &dyn std::fmt::Display| {
        Error::invalid(
            words(field, 200),
            format!("is not as {} has it in JSON: {}", kind.name(), words(&problem.to_string(), 300)),
        )
    };
    let (text, is_malformed) = encoding_rs::UTF_8.decode_with_bom_removal(json);
    if is_malformed {
        return Err(Error::invalid("request", "is not UTF-8"));
    }
    fields::check(&kind, &text)?;
    let (mut reader, mut track) = (serde_json::Deserializer::from_str(&text), Track::new());
    let message =
        DynamicMessage::deserialize(kind.clone(), serde_path_to_error::Deserializer::new(&mut reader, &mut track));
    let message = message.map_err(|error| {
        let path = track.path().to_string();
        malformed(if matches!(&*path, "." | "?") { "request" } else { path.trim_end_matches(".?") }, &error)
    });
    let message = message?.encode_to_vec();
    let mut frame = Vec::with_capacity(PREFIX + message.len());
    framed(0, &mut frame, |frame| frame.extend(message));
    Ok(frame.into())
}

/// Whole gRPC messages, each with JSON and a line break in place of its protobuf.
pub fn to_json(kind: &MessageDescriptor, mut frames: Bytes) -> Result<Bytes> {
    let bug = |problem: &dyn std::fmt::Display| {
        Error::new(Reason::Unexpected, format!("svcops has a bug: an answer cannot be written as JSON: {problem}"))
    };
    let mut converted = Vec::with_capacity(3 * frames.len());
    while let (Ok(_flags), Ok(length)) = (frames.try_get_u8(), frames.try_get_u32()) {
        let message =
            DynamicMessage::decode(kind.clone(), (&mut frames).take(length as usize)).map_err(|error| bug(&error))?;
        let mut written = Ok(());
        framed(0, &mut converted, |buffer| {
            written = serde_json::to_writer(&mut *buffer, &message);
            buffer.push(b'\n');
        });
        written.map_err(|error| bug(&error))?;
    }
    Ok(converted.into())
}

/// One of an error's details, for someone who has no decoder.
pub fn readable(type_name: &str, bytes: &[u8]) -> Option<Value> {
    serde_json::to_value(DynamicMessage::decode(POOL.get_message_by_name(type_name)?, bytes).ok()?).ok()
}
