//! Passes a request in JSON to the gRPC routes, as a call of theirs.

use std::convert::Infallible;

use http::{HeaderMap, Request, Response, StatusCode, Version, header, request::Parts};
use tonic::{body::Body, service::Routes};
use tower::ServiceExt;

use super::{
    answer,
    guard::{self, Refusal, STREAM, UNARY},
    messages::JsonCall,
};
use crate::{grpc::generated::service_ops_server::SERVICE_NAME, model::error::Error};

const TIMEOUT_HEADER: &str = "connect-timeout-ms";
/// gRPC's header has room for eight digits.
const LONGEST_TIMEOUT_MS: u64 = 99_999_999;

/// A browser can send gRPC's content type too, but not over HTTP/2 to a server that it does not trust.
pub fn is_grpc<B>(request: &Request<B>) -> bool {
    let content_type = request.headers().get(header::CONTENT_TYPE).map(|value| value.as_bytes());
    let rest = content_type.and_then(|value| value.strip_prefix(b"application/grpc"));
    request.version() == Version::HTTP_2 && matches!(rest, Some([] | [b'+' | b';', ..]))
}

pub async fn serve(routes: Routes, is_on_loopback: bool, request: Request<Body>) -> Result<Response<Body>, Infallible> {
    let (mut head, body) = request.into_parts();
    let is_stream = match as_grpc(&mut head, is_on_loopback) {
        Ok(is_stream) => is_stream,
        Err(Refusal { status, error }) => return Ok(answer::refusal(status, &error.into())),
    };
    let response = routes.oneshot(Request::from_parts(head, body)).await?;
    Ok(if is_stream { answer::stream(response) } else { answer::unary(response).await })
}

/// Returns whether the answer is to be a stream.
fn as_grpc(head: &mut Parts, is_on_loopback: bool) -> Result<bool, Refusal> {
    let is_stream = guard::check(head, is_on_loopback)? == STREAM;
    let Some(rpc) = head.uri.path().strip_prefix(&format!("/{SERVICE_NAME}/")).filter(|rpc| !rpc.is_empty()) else {
        return Err(Refusal::unsupported(
            StatusCode::NOT_FOUND,
            format!("the path must be /{SERVICE_NAME}/ and an RPC's name"),
        ));
    };
    let call = JsonCall::new(rpc, is_stream);
    if let Some(method) = call.method().filter(|method| method.is_server_streaming() != is_stream) {
        let (is, content_type) = if is_stream { ("is no", UNARY) } else { ("is a", STREAM) };
        let message = format!("{} {is} stream, so its content type must be {content_type}", method.name());
        return Err(Refusal::unsupported(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
    }
    head.extensions.insert(call);
    translate(&mut head.headers)?;
    Ok(is_stream)
}

fn translate(headers: &mut HeaderMap) -> Result<(), Refusal> {
    for own in ["grpc-encoding", "grpc-accept-encoding", "grpc-timeout"] {
        headers.remove(own);
    }
    if let Some(timeout) = headers.get(TIMEOUT_HEADER) {
        let milliseconds = timeout.to_str().ok().and_then(|text| text.parse::<u64>().ok());
        let value = milliseconds.and_then(|ms| format!("{}m", ms.min(LONGEST_TIMEOUT_MS)).parse().ok());
        let refusal = || Refusal {
            status: StatusCode::BAD_REQUEST,
            error: Error::invalid(TIMEOUT_HEADER, "must be a number of milliseconds"),
        };
        headers.insert("grpc-timeout", value.ok_or_else(refusal)?);
    }
    Ok(())
}
