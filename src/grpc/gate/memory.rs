//! Charges requests and responses to their caller's share of memory, for as long as they are in it.

use std::{sync::Arc, time::Duration};

use bytes::{Bytes, BytesMut};
use futures::stream;
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody};
use tokio::time::{Instant, timeout_at};
use tonic::{Status, body::Body};

use crate::{
    cluster::Call,
    model::{
        error::{Error, Reason, Result},
        limits,
    },
    shares::{Lease, Shares, Tenant},
};

/// One tenant alone gets 7/8 of the memory.
pub const GREED: usize = 7;
/// A gRPC message starts with a byte that says whether it is compressed, and four of length.
const PREFIX: usize = 5;
const UPLOAD_TIME: Duration = Duration::from_secs(30);
/// A response smaller than this fits in the connection's buffers, which have bounds of their own.
const LARGE_RESPONSE: usize = 32 << 10;

/// About how much memory a call with such a request takes: some for any call, three copies of the bytes, and what each value
/// decodes to.
pub fn weight_of_request(bytes: usize, values: usize) -> usize {
    (8 << 10) + 3 * bytes + 160 * values
}

/// Reads the request's one message. Its length comes first, so nothing more is read unless there is room for all of it.
/// Whatever is wrong with the framing is left for tonic to find.
pub async fn read_request(mut body: Body, call: &Call) -> Result<Body> {
    let read = async {
        let mut received = BytesMut::new();
        let mut expected = None;
        while expected.is_none_or(|expected| received.len() <= expected) {
            let Some(frame) = body.frame().await else { break };
            let frame = frame
                .map_err(|status| Error::invalid("request", format!("did not arrive whole: {}", status.message())))?;
            received.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
            if let (None, Some([_, length @ ..])) = (expected, received.first_chunk::<PREFIX>()) {
                let length = u32::from_be_bytes(*length) as usize;
                if length > limits::REQUEST_BYTES {
                    break;
                }
                call.ticket.reserve_memory(weight_of_request(length, 0))?;
                received.reserve((PREFIX + length).saturating_sub(received.len()));
                expected = Some(PREFIX + length);
            }
        }
        Ok(Body::new(Full::new(received.freeze())))
    };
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

fn trailers(status: Status) -> Result<Frame<Bytes>, Status> {
    let mut trailers = http::HeaderMap::new();
    status.add_header(&mut trailers)?;
    Ok(Frame::trailers(trailers))
}
