//! Calls that stall. The benchmark uses them too.

use bytes::Bytes;
use futures::{StreamExt, stream};
use http_body::Frame;
use http_body_util::StreamBody;
use tonic::{Status, Streaming, body::Body, transport::Channel};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, ServerReflectionResponse, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest,
};
use tower::ServiceExt;

pub const ENSURE: &str = "/svcops.v1.ServiceOps/EnsureAppServices";
pub const HEALTH: &str = "/grpc.health.v1.Health/Check";

/// Announces a message of `megabytes` and one more, sends all but that one, and waits. Returns the refusal, once one comes.
pub async fn stalled_upload(channel: Channel, path: &str, token: Option<&str>, megabytes: usize) -> Status {
    static MEGABYTE: [u8; 1_000_000] = [0; 1_000_000];
    let length = u32::try_from((megabytes + 1) * MEGABYTE.len()).unwrap();
    let prefix = Bytes::from([&[0][..], &length.to_be_bytes()].concat());
    let chunks = std::iter::once(prefix).chain(std::iter::repeat_n(Bytes::from_static(&MEGABYTE), megabytes));
    let frames = stream::iter(chunks.map(|chunk| Ok::<_, Status>(Frame::data(chunk)))).chain(stream::pending());
    let mut request = http::Request::post(path).header("content-type", "application/grpc");
    if let Some(token) = token {
        request = request.header("authorization", format!("Bearer {token}"));
    }
    match channel.oneshot(request.body(Body::new(StreamBody::new(frames))).unwrap()).await {
        Ok(response) => Status::from_header_map(response.headers()).expect("the answer has no status"),
        Err(error) => Status::from_error(error.into()),
    }
}

/// Asks for the API's description again and again, and leaves the answers to be read.
pub async fn endless_reflection(channel: Channel) -> Result<Streaming<ServerReflectionResponse>, Status> {
    let message_request = Some(MessageRequest::FileContainingSymbol("svcops.v1.ServiceOps".into()));
    let questions = stream::repeat(ServerReflectionRequest { host: "x".repeat(2_000), message_request });
    Ok(ServerReflectionClient::new(channel).server_reflection_info(questions).await?.into_inner())
}
