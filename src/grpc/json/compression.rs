//! Requests in gzip, which some of Connect's clients send by default.

use std::io::Read;

use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use http::HeaderMap;

use crate::model::error::{Error, Reason, Result};

/// A unary call's body is compressed whole. In a stream each message is, so that has a header of its own.
const UNARY_HEADER: &str = "content-encoding";
pub const STREAM_HEADER: &str = "connect-content-encoding";
/// How much is decompressed before the caller is asked for more room.
const STEP: u64 = 16 << 10;

/// Whether the headers say that the request is in gzip.
pub fn is_gzip(headers: &HeaderMap, is_stream: bool) -> Result<bool> {
    let unsupported = |message: String| Err(Error::new(Reason::Unsupported, message));
    let encodings = |header| {
        let all = headers.get_all(header).iter().map(|value| value.as_bytes());
        all.filter(|name| !name.is_empty() && !name.eq_ignore_ascii_case(b"identity")).collect::<Vec<_>>()
    };
    if is_stream && !encodings(UNARY_HEADER).is_empty() {
        return unsupported(format!(
            "a stream cannot be compressed whole; compress its message, and set {STREAM_HEADER}"
        ));
    }
    match encodings(if is_stream { STREAM_HEADER } else { UNARY_HEADER })[..] {
        [] => Ok(false),
        [name] if name.eq_ignore_ascii_case(b"gzip") => Ok(true),
        _ => unsupported("the request's compression is not supported; use gzip or none".into()),
    }
}

/// `make_room` is given the length so far, again and again, and ends the work with its error.
pub fn gunzip(compressed: &[u8], mut make_room: impl FnMut(usize) -> Result<()>) -> Result<Bytes> {
    let (mut decoder, mut text) = (MultiGzDecoder::new(compressed), Vec::new());
    let malformed = |error| Error::invalid("request", format!("is not valid gzip: {error}"));
    while (&mut decoder).take(STEP).read_to_end(&mut text).map_err(malformed)? > 0 {
        make_room(text.len())?;
    }
    Ok(text.into())
}
