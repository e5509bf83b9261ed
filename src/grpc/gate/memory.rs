//! Charges requests and responses to their caller's share of memory, for as long as they are in it.

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::{Bytes, BytesMut};
use futures::stream;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::time::{Instant, timeout_at};
use tonic::{Status, body::Body};

use crate::{
    call::Call,
    grpc::json::messages::PREFIX,
    model::{
        error::{Error, Reason, Result},
        limits,
    },
    shares::{Lease, Shares, Tenant},
};

/// One tenant alone gets 7/8 of the memory.
pub const GREED: usize = 7;
/// What any call is charged covers a request of this size.
const SMALL_REQUEST: usize = 2 << 10;
const UPLOAD_TIME: Duration = Duration::from_secs(30);
/// A response smaller than this fits in the connection's buffers, which have bounds of their own.
const LARGE_RESPONSE: usize = 32 << 10;

/// About how much memory a call with such a request takes: some for any call, three copies of the bytes, and what each value
/// decodes to.
pub fn weight_of_request(bytes: usize, values: usize) -> usize {
    (8 << 10) + 3 * bytes + 160 * values
}

/// A request on its way in.
pub struct Upload {
    body: Body,
    received: BytesMut,
}

impl Upload {
    pub fn new(body: Body) -> Self {
        Self { body, received: BytesMut::new() }
    }

    /// For a call that has to wait before it is read: HTTP/2 takes in its bytes meanwhile. This charges those of a large
    /// request, and returns only if there is no room for them. It may be dropped at any time.
    pub async fn charge_unread(&mut self, call: &Call) -> Result<Infallible> {
        while self.received.len() <= SMALL_REQUEST && self.receive().await? {}
        if self.received.len() > SMALL_REQUEST {
            call.ticket.reserve_memory(weight_of_request(self.received.len(), 0) + limits::UNREAD_BYTES as usize)?;
        }
        std::future::pending().await
    }

    /// Reads the request's one message. Its length comes first, so nothing more is read unless there is room for all of it.
    /// Whatever is wrong with the framing is left for tonic to find.
    pub async fn read(mut self, call: &Call) -> Result<Bytes> {
        let read = async {
            let mut is_open = true;
            while is_open && self.received.len() < PREFIX {
                is_open = self.receive().await?;
            }
            if let Some(length) = self.announced_length().filter(|&length| length <= limits::REQUEST_BYTES) {
                call.ticket.reserve_memory(weight_of_request(length, 0))?;
                self.received.reserve((PREFIX + length).saturating_sub(self.received.len()));
                while self.received.len() <= PREFIX + length && self.receive().await? {}
            }
            Ok(self.received.freeze())
        };
        in_time(call, read).await
    }

    /// Reads a body that has no framing, and whose length may have been `announced` in a header.
    pub async fn read_unframed(mut self, announced: Option<usize>, call: &Call) -> Result<Bytes> {
        let read = async {
            loop {
                let length = self.received.len().max(announced.unwrap_or(0));
                if length > limits::REQUEST_BYTES {
                    return Err(limits::too_large());
                }
                call.ticket.reserve_memory(weight_of_request(length, 0))?;
                if !self.receive().await? {
                    return Ok(self.received.freeze());
                }
            }
        };
        in_time(call, read).await
    }

    fn announced_length(&self) -> Option<usize> {
        let [_is_compressed, length @ ..] = self.received.first_chunk::<PREFIX>()?;
        Some(u32::from_be_bytes(*length) as usize)
    }

    /// Takes in one frame. Returns false at the end.
    async fn receive(&mut self) -> Result<bool> {
        let Some(frame) = self.body.frame().await else { return Ok(false) };
        let frame =
            frame.map_err(|status| Error::invalid("request", format!("did not arrive whole: {}", status.message())))?;
        self.received.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
        Ok(true)
    }
}

async fn in_time(call: &Call, read: impl Future<Output = Result<Bytes>>) -> Result<Bytes> {
    let too_slow = |_| Error::new(Reason::UploadTimeout, "the request did not arrive in time");
    timeout_at(call.deadline.min(Instant::now() + UPLOAD_TIME), read).await.map_err(too_slow)?
}

/// Bytes that keep their lease until HTTP/2 has sent them, however long the caller takes to read.
struct Charged {
    bytes: Bytes,
    _lease: Lease,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// A large message for which there is no room ends the call as overloaded, unless it reports writes that were made.
pub fn charge_response(body: Body, memory: Arc<Shares>, tenant: Tenant, has_written: bool) -> Body {
    if http_body::Body::is_end_stream(&body) {
        return body;
    }
    let charge = move |bytes: Bytes| {
        let weight = (2 * bytes.len()).min(memory.largest_share());
        let lease = if has_written { Ok(memory.force(&tenant, weight)) } else { memory.try_take(&tenant, weight) };
        lease.map(|lease| Bytes::from_owner(Charged { bytes, _lease: lease }))
    };
    let frames = stream::unfold(Some((body, charge)), async |state| {
        let (mut body, charge) = state?;
        let frame = match body.frame().await?.map(Frame::into_data) {
            Ok(Ok(bytes)) if bytes.len() < LARGE_RESPONSE => Ok(Frame::data(bytes)),
            Ok(Ok(bytes)) => match charge(bytes) {
                Ok(charged) => Ok(Frame::data(charged)),
                Err(shed) => return Some((trailers(shed.into_error("memory for responses").into()), None)),
            },
            Ok(Err(trailers)) => Ok(trailers),
            Err(status) => Err(status),
        };
        Some((frame, Some((body, charge))))
    });
    Body::new(StreamBody::new(frames))
}

pub fn trailers(status: Status) -> Result<Frame<Bytes>, Status> {
    let mut trailers = http::HeaderMap::new();
    status.add_header(&mut trailers)?;
    Ok(Frame::trailers(trailers))
}
