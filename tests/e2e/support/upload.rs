//! A request that stalls before its end. The benchmark uses it too.

use bytes::Bytes;
use futures::{StreamExt, stream};
use http_body::Frame;
use http_body_util::StreamBody;
use tonic::{Status, body::Body, transport::Channel};
use tower::ServiceExt;

/// Announces a message of `megabytes` and one more, sends all but that one, and waits. Returns the refusal, once one comes.
pub async fn stalled_upload(channel: Channel, token: Option<&str>, megabytes: usize) -> Status {
    static MEGABYTE: [u8; 1_000_000] = [0; 1_000_000];
    let length = u32::try_from((megabytes + 1) * MEGABYTE.len()).unwrap();
    let prefix = Bytes::from([&[0][..], &length.to_be_bytes()].concat());
    let chunks = std::iter::once(prefix).chain(std::iter::repeat_n(Bytes::from_static(&MEGABYTE), megabytes));
    let frames = stream::iter(chunks.map(|chunk| Ok::<_, Status>(Frame::data(chunk)))).chain(stream::pending());
    let mut request =
        http::Request::post("/svcops.v1.ServiceOps/EnsureAppServices").header("content-type", "application/grpc");
    if let Some(token) = token {
        request = request.header("authorization", format!("Bearer {token}"));
    }
    match channel.oneshot(request.body(Body::new(StreamBody::new(frames))).unwrap()).await {
        Ok(response) => Status::from_header_map(response.headers()).expect("the answer has no status"),
        Err(error) => Status::from_error(error.into()),
    }
}
