//! Turns an answer in gRPC's framing, whose messages are JSON already, into one of Connect's.

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Response, StatusCode, header};
use http_body::Frame;
use http_body_util::{BodyExt, Full};
use prost::Message;
use serde_json::{Value, json};
use tonic::{Code, Status, body::Body};

use super::{
    guard::{STREAM, UNARY},
    messages::{self, PREFIX},
};
use crate::grpc::status::{PUSHBACK_HEADER, code_name};

/// The flag of a stream's last message, which says how it ended.
const END_OF_STREAM: u8 = 2;

pub async fn unary(response: Response<Body>) -> Response<Body> {
    let (head, mut body) = response.into_parts();
    let (mut message, mut status) = (Bytes::new(), Status::from_header_map(&head.headers));
    while let Some(frame) = body.frame().await {
        match frame.map(Frame::into_data) {
            Ok(Ok(data)) => message = data.slice(PREFIX.min(data.len())..),
            Ok(Err(last)) => status = last.trailers_ref().and_then(Status::from_header_map),
            Err(failure) => status = Some(failure),
        }
    }
    match status.filter(|status| status.code() != Code::Ok) {
        Some(status) => refusal(http_status(status.code()), &status),
        None => respond(UNARY, &head.headers, Body::new(Full::new(message))),
    }
}

/// Its status is 200 however it ends.
pub fn stream(response: Response<Body>) -> Response<Body> {
    let (head, body) = response.into_parts();
    let end_with_message = |frame: Frame<Bytes>| match frame.trailers_ref().and_then(Status::from_header_map) {
        Some(status) => Frame::data(end_of_stream(&status)),
        None => frame,
    };
    let body = match Status::from_header_map(&head.headers) {
        Some(status) => Body::new(Full::new(end_of_stream(&status))),
        None => Body::new(body.map_frame(end_with_message)),
    };
    respond(STREAM, &head.headers, body)
}

pub fn refusal(http_status: StatusCode, status: &Status) -> Response<Body> {
    let body = Body::new(Full::new(Bytes::from(format!("{}\n", error(status)))));
    let mut response = respond(UNARY, status.metadata().as_ref(), body);
    *response.status_mut() = http_status;
    if let Some(milliseconds) = pushback(status) {
        response.headers_mut().insert(header::RETRY_AFTER, milliseconds.div_ceil(1000).into());
    }
    if http_status == StatusCode::METHOD_NOT_ALLOWED {
        response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("POST"));
    }
    response
}

fn respond(content_type: &'static str, metadata: &HeaderMap, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    let kept = metadata.iter().filter(|(name, _)| name.as_str().starts_with("svcops-") || *name == PUSHBACK_HEADER);
    response.headers_mut().extend(kept.map(|(name, value)| (name.clone(), value.clone())));
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

fn pushback(status: &Status) -> Option<u64> {
    status.metadata().get(PUSHBACK_HEADER)?.to_str().ok()?.parse().ok()
}

fn end_of_stream(status: &Status) -> Bytes {
    let mut end = if status.code() == Code::Ok { json!({}) } else { json!({"error": error(status)}) };
    if let Some(milliseconds) = pushback(status) {
        end["metadata"] = json!({PUSHBACK_HEADER: [milliseconds.to_string()]});
    }
    let mut frame = Vec::new();
    messages::framed(END_OF_STREAM, &mut frame, |frame| frame.extend(format!("{end}\n").bytes()));
    frame.into()
}

fn error(status: &Status) -> Value {
    let detail = |any: &prost_types::Any| {
        let name = any.type_url.rsplit('/').next().unwrap_or_default();
        json!({"type": name, "value": BASE64_STANDARD_NO_PAD.encode(&any.value), "debug": messages::readable(name, &any.value)})
    };
    let details = tonic_types::Status::decode(status.details()).unwrap_or_default().details;
    let code =
        if status.code() == Code::Cancelled { "canceled".into() } else { code_name(status.code()).to_lowercase() };
    json!({"code": code, "message": status.message(), "details": details.iter().map(detail).collect::<Value>()})
}

/// As Connect's specification has it.
fn http_status(code: Code) -> StatusCode {
    match code {
        Code::InvalidArgument | Code::FailedPrecondition | Code::OutOfRange => StatusCode::BAD_REQUEST,
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::Aborted | Code::AlreadyExists => StatusCode::CONFLICT,
        Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
        Code::Unimplemented => StatusCode::NOT_IMPLEMENTED,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        Code::DeadlineExceeded => StatusCode::GATEWAY_TIMEOUT,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
