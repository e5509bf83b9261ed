//! Asks a Pod's port through the API server's Pod proxy, and tells the proxy's own failures from the app's answers.

use std::time::Duration;

use http::HeaderMap;
use http_body_util::{BodyExt, Limited};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use tokio::time::timeout;

use super::{clients::Clients, failure::Failure, request::Request};
use crate::{
    call::Call,
    model::{
        names::Namespace,
        verdict::snapshot::{Probe, Probed},
    },
};

const TIME: Duration = Duration::from_secs(2);
/// The API server's own failures are shorter than this.
const STATUS_BYTES: usize = 8 << 10;
const PROXY_FAILED: &str = "error trying to reach service";
/// Go's words for a connection that was made, and on which something other than HTTP came back.
const OTHER_PROTOCOL: [&str; 6] = [
    "server closed idle connection",
    "transport connection broken",
    "tls: ",
    "HTTP response to HTTPS",
    "EOF",
    "reset by peer",
];

pub async fn send(clients: &Clients, call: &Call, namespace: &Namespace, probe: &Probe) -> Result<Probed, Failure> {
    let exchange = async {
        let response = clients.send_to_pod(call, Request::through_pod_proxy(namespace, probe)).await?;
        let (head, body) = response.into_parts();
        let body =
            if head.status.as_u16() < 400 { None } else { Limited::new(body, STATUS_BYTES).collect().await.ok() };
        Ok(meaning(
            head.status.as_u16(),
            &head.headers,
            &body.map(|body| body.to_bytes()).unwrap_or_default(),
            probe.port,
        ))
    };
    timeout(TIME, exchange).await.unwrap_or(Ok(if probe.silence_is_an_answer {
        Probed::Answered
    } else {
        Probed::TimedOut
    }))
}

fn meaning(code: u16, headers: &HeaderMap, body: &[u8], port: i32) -> Probed {
    let is_from_envoy = headers.get_all("server").iter().any(|server| server.as_bytes().ends_with(b"envoy"));
    // The API server puts this on all that passes through it.
    if !headers.contains_key("audit-id") || code == 429 {
        return Probed::Intercepted(code);
    }
    match serde_json::from_slice(body).ok().and_then(|status| of_the_api_server(status, port)) {
        Some(probed) => probed,
        None if code < 500 => Probed::Answered,
        None if matches!(code, 502 | 503) && (is_from_envoy || headers.contains_key("l5d-proxy-error")) => {
            Probed::ByAProxy
        }
        // These two turn down the request's method or version, which is no failure of the server.
        None if matches!(code, 501 | 505) => Probed::Answered,
        None => Probed::ServerError(code),
    }
}

/// `None` if it is the app's answer. That may be a `Status` too, but not one about Pods.
fn of_the_api_server(status: Status, port: i32) -> Option<Probed> {
    let message = status.message.unwrap_or_default();
    let is_about_pods = status.details.is_some_and(|details| details.kind.as_deref() == Some("pods"));
    Some(match status.code? {
        // The first test comes first, as such a message quotes the app.
        503 if message.starts_with(PROXY_FAILED) => match &message {
            words if words.contains("malformed HTTP") => Probed::Answered,
            words if words.contains("proxy error from") && words.contains("code 502") => Probed::TunnelFailed,
            words if words.contains(&format!(":{port}: connect: connection refused")) => Probed::Refused,
            words if OTHER_PROTOCOL.iter().any(|sign| words.contains(sign)) => Probed::Answered,
            _ => Probed::NoRoute,
        },
        403 if is_about_pods => Probed::Forbidden,
        401 if message == "Unauthorized" => Probed::Forbidden,
        // The Pod has gone, or has no address.
        404 if is_about_pods => Probed::NoRoute,
        400 if message == "address not allowed" => Probed::NoRoute,
        // The API server has failed before it got as far as the Pod.
        500.. if status.status.as_deref() == Some("Failure") => Probed::NoRoute,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_pods_own_port_can_refuse() {
        for (detail, expected) in [
            ("dial tcp 10.244.1.7:8080: connect: connection refused", Probed::Refused),
            ("dial tcp [fd00::7]:8080: connect: connection refused", Probed::Refused),
            ("dial unix /run/konnectivity.sock: connect: connection refused", Probed::NoRoute),
            ("dial tcp 10.0.0.1:8131: connect: connection refused", Probed::NoRoute),
            ("dial tcp 10.244.1.7:8080: connect: no route to host", Probed::NoRoute),
            ("No agent available", Probed::NoRoute),
            ("malformed HTTP response \":8080: connect: connection refused\"", Probed::Answered),
            (
                "proxy error from 127.0.0.1:6443 while dialing 10.42.0.9:8080, code 502: 502 Bad Gateway",
                Probed::TunnelFailed,
            ),
            ("EOF", Probed::Answered),
        ] {
            let status =
                Status { code: Some(503), message: Some(format!("{PROXY_FAILED}: {detail}")), ..Status::default() };
            assert_eq!(of_the_api_server(status, 8080), Some(expected), "{detail}");
        }
    }

    #[test]
    fn only_the_apps_own_answer_passes_or_fails_it() {
        for (code, header, body, expected) in [
            (
                500,
                "",
                r#"{"status": "Failure", "code": 500, "message": "etcdserver: request timed out"}"#,
                Probed::NoRoute,
            ),
            (504, "", r#"{"status": "Failure", "code": 504, "reason": "Timeout"}"#, Probed::NoRoute),
            (500, "", r#"{"status": "error", "code": 500, "message": "the app's own"}"#, Probed::ServerError(500)),
            (503, "server: nginx", "", Probed::ServerError(503)),
            (503, "server: istio-envoy", "upstream connect error", Probed::ByAProxy),
            (502, "l5d-proxy-error: refused", "", Probed::ByAProxy),
            (429, "", "", Probed::Intercepted(429)),
            (404, "server: envoy", "", Probed::Answered),
            (501, "", "", Probed::Answered),
        ] {
            let pairs = ["audit-id: 1", header].into_iter().filter_map(|line| line.split_once(": "));
            let headers = pairs.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
            assert_eq!(meaning(code, &headers, body.as_bytes(), 8080), expected, "{code} {header} {body}");
            assert_eq!(meaning(code, &HeaderMap::new(), body.as_bytes(), 8080), Probed::Intercepted(code));
        }
    }
}
