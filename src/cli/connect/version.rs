//! A server ignores the fields that it does not know, so an older one would pass what it has not checked.

use tonic::{Status, body::Body};
use tower::BoxError;

use crate::model::limits::{VERSION, VERSION_HEADER};

fn numbers(version: &str) -> Vec<u64> {
    version.split(['.', '-', '+']).map_while(|number| number.parse().ok()).collect()
}

/// Refuses the answer of a server that is older than this program. An error passes, as it may be a proxy's.
pub fn check(response: http::Response<Body>) -> Result<http::Response<Body>, BoxError> {
    let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
    let is_answer = response.status().is_success()
        && header("content-type").is_some_and(|kind| kind.starts_with("application/grpc"))
        && header("grpc-status").is_none();
    if is_answer && numbers(header(VERSION_HEADER).unwrap_or_default()) < numbers(VERSION) {
        let message = format!("the server is older than this command line; upgrade it to {VERSION} or later");
        return Err(Status::unimplemented(message).into());
    }
    Ok(response)
}
