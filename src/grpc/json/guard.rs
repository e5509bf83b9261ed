//! Refuses what a web page could send. A gateway on loopback acts with its user's credentials, for whoever can connect.

use std::net::IpAddr;

use http::{HeaderValue, Method, StatusCode, header, request::Parts, uri::Authority};

use crate::model::error::{Error, Reason};

pub const UNARY: &str = "application/json";
pub const STREAM: &str = "application/connect+json";

pub struct Refusal {
    pub status: StatusCode,
    pub error: Error,
}

impl Refusal {
    pub fn unsupported(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, error: Error::new(Reason::Unsupported, message) }
    }

    fn forbidden(message: &str) -> Self {
        Self { status: StatusCode::FORBIDDEN, error: Error::new(Reason::Forbidden, message) }
    }
}

/// Returns the content type: `UNARY` or `STREAM`.
pub fn check(head: &Parts, is_on_loopback: bool) -> Result<&'static str, Refusal> {
    if head.headers.contains_key(header::ORIGIN) {
        return Err(Refusal::forbidden("a request with an Origin is refused, as web pages may not call svcops"));
    }
    if is_on_loopback && !names_only_loopback(head) {
        return Err(Refusal::forbidden(
            "this server listens on loopback, so the Host must be localhost or a loopback IP",
        ));
    }
    let given = head.headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    let content_type =
        [UNARY, STREAM].into_iter().find(|known| given.is_some_and(|given| given.trim().eq_ignore_ascii_case(known)));
    let content_type = content_type.ok_or_else(|| {
        let message = format!(
            "the content type must be {UNARY}, as curl's --json sends, or for a stream {STREAM}; gRPC needs HTTP/2"
        );
        Refusal::unsupported(StatusCode::UNSUPPORTED_MEDIA_TYPE, message)
    })?;
    match head.method {
        Method::POST => Ok(content_type),
        _ => Err(Refusal::unsupported(StatusCode::METHOD_NOT_ALLOWED, "every call is a POST")),
    }
}

/// A page can have its own name resolve to 127.0.0.1, and its requests then carry that name.
fn names_only_loopback(head: &Parts) -> bool {
    let parse = |value: &HeaderValue| Authority::try_from(value.as_bytes()).ok();
    let mut named =
        head.headers.get_all(header::HOST).iter().map(parse).chain(head.uri.authority().cloned().map(Some)).peekable();
    let is_loopback = |authority: Authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    };
    named.peek().is_some() && named.all(|authority| authority.is_some_and(is_loopback))
}
