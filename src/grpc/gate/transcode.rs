//! Converts the messages of a call in JSON, within its caller's share of memory.

use std::sync::Arc;

use bytes::Bytes;
use futures::stream;
use http::{HeaderMap, header};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use prost_reflect::MessageDescriptor;
use tonic::body::Body;

use super::memory::{Upload, trailers, weight_of_request};
use crate::{
    call::Call,
    grpc::json::{
        compression,
        messages::{self, JsonCall},
    },
    model::{
        error::{Error, Reason, Result},
        limits,
    },
    shares::{Shares, Tenant},
};

/// A message of this size takes about a millisecond.
const SMALL_MESSAGE: usize = 32 << 10;
/// A value that is read by its descriptor takes up to this many times the memory of a generated one.
const DYNAMIC_OVERHEAD: usize = 3;

/// A large message takes many times its size while it is converted, so only one is at a time, and on a thread of its own.
#[derive(Clone)]
pub struct Transcoder(Arc<Shares>);

impl Default for Transcoder {
    fn default() -> Self {
        Self(Shares::new(1, 1))
    }
}

impl Transcoder {
    /// Reads the request, and gives it as one gRPC message.
    pub async fn request(&self, json: &JsonCall, headers: &HeaderMap, upload: Upload, call: &Call) -> Result<Bytes> {
        let kind = json
            .method()
            .ok_or_else(|| Error::new(Reason::Unsupported, "this version of svcops has no such RPC"))?
            .input();
        let is_gzip = compression::is_gzip(headers, json.is_stream)?;
        let (sent, is_compressed) = if json.is_stream {
            messages::unframed(upload.read(call).await?, is_gzip)?
        } else {
            let announced = headers.get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
            (upload.read_unframed(announced, call).await?, is_gzip)
        };
        let text = if is_compressed { self.decompress(sent, call).await? } else { sent };
        call.ticket.reserve_memory(weight_of_request(text.len(), DYNAMIC_OVERHEAD * messages::values_in(&text)?))?;
        self.in_turn(&call.tenant, text, move |text| messages::to_protobuf(kind, &text)).await
    }

    /// The text is charged as it grows, so a small request cannot take more memory than a large one would be given.
    async fn decompress(&self, compressed: Bytes, call: &Call) -> Result<Bytes> {
        let within = |most: usize| {
            let (compressed, ticket) = (compressed.clone(), call.ticket.clone());
            move || {
                compression::gunzip(&compressed, |length| {
                    if length > most {
                        return Err(limits::too_large());
                    }
                    ticket.reserve_memory(compressed.len() + weight_of_request(length, 0))
                })
            }
        };
        // Only decompressing tells whether a message is small enough to need no turn.
        if compressed.len() <= SMALL_MESSAGE {
            match within(SMALL_MESSAGE)() {
                Err(error) if error.reason == Reason::LimitExceeded => {}
                small => return small,
            }
        }
        self.on_thread(&call.tenant, within(limits::REQUEST_BYTES)).await
    }

    pub fn response(self, kind: MessageDescriptor, body: Body, tenant: Tenant) -> Body {
        let frames = stream::unfold(Some((body, self, kind, tenant)), async |state| {
            let (mut body, transcoder, kind, tenant) = state?;
            let frame = match body.frame().await?.map(Frame::into_data) {
                Ok(Ok(bytes)) => {
                    let kind = kind.clone();
                    match transcoder.in_turn(&tenant, bytes, move |bytes| messages::to_json(&kind, bytes)).await {
                        Ok(json) => Ok(Frame::data(json)),
                        Err(error) => return Some((trailers(error.into()), None)),
                    }
                }
                Ok(Err(trailers)) => Ok(trailers),
                Err(status) => Err(status),
            };
            Some((frame, Some((body, transcoder, kind, tenant))))
        });
        Body::new(StreamBody::new(frames))
    }

    async fn in_turn(
        &self,
        tenant: &Tenant,
        bytes: Bytes,
        convert: impl FnOnce(Bytes) -> Result<Bytes> + Send + 'static,
    ) -> Result<Bytes> {
        if bytes.len() <= SMALL_MESSAGE {
            return convert(bytes);
        }
        self.on_thread(tenant, move || convert(bytes)).await
    }

    async fn on_thread(
        &self,
        tenant: &Tenant,
        convert: impl FnOnce() -> Result<Bytes> + Send + 'static,
    ) -> Result<Bytes> {
        let turn = self.0.take(tenant, None).await.map_err(|shed| shed.into_error("turns to convert JSON"))?;
        let converting = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            convert()
        });
        converting.await.map_err(|panic| Error::new(Reason::Unexpected, format!("svcops has a bug: {panic}")))?
    }
}
