//! The server's codec. It counts what a large request holds before decoding it: 16 MiB of empty messages would take
//! gigabytes once decoded.

use std::{collections::HashMap, marker::PhantomData, sync::LazyLock};

use bytes::Buf;
use prost::{
    Message, Name,
    encoding::{WireType, decode_key, decode_varint},
};
use prost_types::{FileDescriptorSet, field_descriptor_proto::Type};
use tonic::{
    Status,
    codec::{BufferSettings, Codec, DecodeBuf, Decoder},
};
use tonic_prost::{ProstCodec, ProstEncoder};

use crate::model::{error::Error, limits};

/// A request of this size cannot reach any of the limits.
const SMALL: usize = 2 * limits::SERVICES_PER_CALL;
/// The messages that each stand for a Service.
const SERVICES: [&str; 2] = [".svcops.v1.ServiceDefinition", ".svcops.v1.Member"];

/// For each message type, the types of its fields that are messages, by field number.
static NESTED: LazyLock<HashMap<String, HashMap<u32, String>>> = LazyLock::new(|| {
    let files = FileDescriptorSet::decode(super::generated::DESCRIPTORS).unwrap_or_default().file;
    let messages = files.iter().flat_map(|file| file.message_type.iter().map(move |message| (file.package(), message)));
    let fields = |message: &prost_types::DescriptorProto| {
        let nested = message.field.iter().filter(|field| field.r#type() == Type::Message);
        nested.map(|field| (field.number().unsigned_abs(), field.type_name().to_owned())).collect()
    };
    messages.map(|(package, message)| (format!(".{package}.{}", message.name()), fields(message))).collect()
});

pub struct BoundedCodec<Response, Request>(PhantomData<(Response, Request)>);

pub struct BoundedDecoder<Request>(PhantomData<Request>);

/// tonic's default of 8 KiB each way would be most of what an open wait costs.
fn buffers() -> BufferSettings {
    BufferSettings::new(1024, 32 * 1024)
}

impl<Response, Request> Default for BoundedCodec<Response, Request> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Response, Request> Codec for BoundedCodec<Response, Request>
where
    Response: Message + Send + 'static,
    Request: Message + Name + Default + Send + 'static,
{
    type Encode = Response;
    type Decode = Request;
    type Encoder = ProstEncoder<Response>;
    type Decoder = BoundedDecoder<Request>;

    fn encoder(&mut self) -> Self::Encoder {
        ProstCodec::<Response, Request>::raw_encoder(buffers())
    }

    fn decoder(&mut self) -> Self::Decoder {
        BoundedDecoder(PhantomData)
    }
}

impl<Request: Message + Name + Default> Decoder for BoundedDecoder<Request> {
    type Item = Request;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Request>, Status> {
        let bytes = buffer.copy_to_bytes(buffer.remaining());
        if bytes.len() > SMALL {
            Tally::default().message(&format!(".{}", Request::full_name()), &bytes)?;
        }
        Ok(Some(Request::decode(bytes).map_err(malformed)?))
    }

    fn buffer_settings(&self) -> BufferSettings {
        buffers()
    }
}

/// How many strings, numbers and messages a request holds. A small one is not worth counting, and gets an estimate.
pub fn values_in<Request: Message + Name>(request: &Request) -> Result<usize, Error> {
    let bytes = request.encoded_len();
    if bytes <= SMALL {
        return Ok(bytes / 4);
    }
    let mut tally = Tally::default();
    tally.message(&format!(".{}", Request::full_name()), &request.encode_to_vec())?;
    Ok(tally.values)
}

fn malformed(problem: impl std::fmt::Display) -> Error {
    Error::invalid("request", format!("is not a valid message: {problem}"))
}

#[derive(Default)]
struct Tally {
    values: usize,
    services: usize,
}

impl Tally {
    /// No request type contains itself, so the depth is bounded.
    fn message(&mut self, name: &str, mut bytes: &[u8]) -> Result<(), Error> {
        self.services += usize::from(SERVICES.contains(&name));
        if self.services > limits::SERVICES_PER_CALL {
            return Err(limits::too_many_services());
        }
        let nested = NESTED.get(name);
        while !bytes.is_empty() {
            self.values += 1;
            if self.values > limits::REQUEST_VALUES {
                return Err(limits::too_many_values());
            }
            let (number, wire_type) = decode_key(&mut bytes).map_err(malformed)?;
            let length = match wire_type {
                WireType::Varint => decode_varint(&mut bytes).map(|_| 0).map_err(malformed)?,
                WireType::LengthDelimited => decode_varint(&mut bytes).map_err(malformed)?,
                WireType::SixtyFourBit => 8,
                WireType::ThirtyTwoBit => 4,
                WireType::StartGroup | WireType::EndGroup => return Err(malformed("it holds a group")),
            };
            let value = usize::try_from(length).ok().and_then(|length| bytes.split_off(..length));
            let value = value.ok_or_else(|| malformed("it ends inside a field"))?;
            if let Some(name) = nested.and_then(|fields| fields.get(&number)) {
                self.message(name, value)?;
            }
        }
        Ok(())
    }
}
