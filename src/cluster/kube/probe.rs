//! Asks a Pod's port through the API server's Pod proxy, and tells the proxy's own failures from the app's answers.

use std::time::Duration;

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
const OTHER_PROTOCOL: [&str; 6] =
    ["malformed HTTP", "transport connection broken", "tls: ", "HTTP response to HTTPS", "EOF", "reset by peer"];

pub async fn send(clients: &Clients, call: &Call, namespace: &Namespace, probe: &Probe) -> Result<Probed, Failure> {
    let exchange = async {
        let response = clients.send_to_pod(call, Request::through_pod_proxy(namespace, probe)).await?;
        if response.status().as_u16() < 400 {
            return Ok(Probed::Answered);
        }
        let body = Limited::new(response.into_body(), STATUS_BYTES).collect().await.ok();
        let status = body.and_then(|body| serde_json::from_slice(&body.to_bytes()).ok());
        Ok(status.map_or(Probed::Answered, |status| meaning(status, probe.port)))
    };
    timeout(TIME, exchange).await.unwrap_or(Ok(Probed::Silent))
}

/// An app's answer may be a `Status` too, but not one about Pods.
fn meaning(status: Status, port: i32) -> Probed {
    let message = status.message.unwrap_or_default();
    let is_about_pods = status.details.is_some_and(|details| details.kind.as_deref() == Some("pods"));
    match status.code {
        // The first test comes first, as such a message quotes the app.
        Some(503) if message.starts_with(PROXY_FAILED) => match &message {
            words if OTHER_PROTOCOL.iter().any(|sign| words.contains(sign)) => Probed::Answered,
            words if words.contains(&format!(":{port}: connect: connection refused")) => Probed::Refused,
            _ => Probed::Silent,
        },
        Some(403) if is_about_pods => Probed::Forbidden,
        Some(401) if message == "Unauthorized" => Probed::Forbidden,
        // The Pod has gone, or has no address.
        Some(404) if is_about_pods => Probed::Silent,
        Some(400) if message == "address not allowed" => Probed::Silent,
        // The API server has failed before it got as far as the Pod.
        Some(500..) if status.status.as_deref() == Some("Failure") => Probed::Silent,
        _ => Probed::Answered,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_pods_own_port_can_refuse() {
        for (detail, expected) in [
            ("dial tcp 10.244.1.7:8080: connect: connection refused", Probed::Refused),
            ("dial tcp [fd00::7]:8080: connect: connection refused", Probed::Refused),
            ("dial unix /run/konnectivity.sock: connect: connection refused", Probed::Silent),
            ("dial tcp 10.0.0.1:8131: connect: connection refused", Probed::Silent),
            ("dial tcp 10.244.1.7:8080: connect: no route to host", Probed::Silent),
            ("No agent available", Probed::Silent),
            ("malformed HTTP response \":8080: connect: connection refused\"", Probed::Answered),
            ("EOF", Probed::Answered),
        ] {
            let status =
                Status { code: Some(503), message: Some(format!("{PROXY_FAILED}: {detail}")), ..Status::default() };
            assert_eq!(meaning(status, 8080), expected, "{detail}");
        }
    }

    #[test]
    fn a_failure_of_the_api_server_is_no_answer_of_the_app() {
        for (body, expected) in [
            (r#"{"status": "Failure", "code": 500, "message": "etcdserver: request timed out"}"#, Probed::Silent),
            (r#"{"status": "Failure", "code": 504, "reason": "Timeout"}"#, Probed::Silent),
            (r#"{"status": "error", "code": 500, "message": "the app's own"}"#, Probed::Answered),
        ] {
            assert_eq!(meaning(serde_json::from_str(body).unwrap(), 8080), expected, "{body}");
        }
    }
}
