//! Requests from a Node to a release, each in its server's own protocol.

use std::process::Stdio;

use futures::future::try_join_all;
use serde_json::Value;
use tokio::io::AsyncWriteExt;

use super::judge::Case;
use crate::{Result, rig::Rig};

/// Unlike nc, it leaves its own half of the connection open, which nginx needs in order to proxy.
const EXCHANGE: &str = r#"exec 3<>"/dev/tcp/$0/$1" && cat >&3 && cat <&3"#;

struct Request {
    object: String,
    host: String,
    port: u64,
    protocol: Protocol,
}

enum Protocol {
    Http { host: String },
    Redis,
    Postgres,
}

/// Asks each port of the release's Services, but for the `unused`, and each host of its Ingresses, all at once. Names the
/// first object that does not answer.
pub async fn silent_object(rig: &Rig, case: &Case<'_>) -> Result<Option<String>> {
    let requests = requests(case);
    let page = case.release.page.as_deref().unwrap_or("/");
    let answered = try_join_all(requests.iter().map(|request| request.is_answered(rig, page))).await?;
    let silent = requests.iter().zip(answered).find(|(_, is_answered)| !is_answered);
    Ok(silent.map(|(request, _)| format!("{} does not answer", request.object)))
}

fn requests(case: &Case) -> Vec<Request> {
    let mut requests = Vec::new();
    for object in &case.release.ships {
        let listed = |field: &str| object.manifest["spec"][field].as_array().into_iter().flatten();
        match object.kind.as_str() {
            "Service" => {
                let is_used = |port: &u64| !case.release.unused.contains(&format!("{}:{port}", object.name));
                for port in listed("ports").map(|port| &port["port"]).filter_map(Value::as_u64).filter(is_used) {
                    let host = format!("{}.{}.svc.cluster.local", object.name, case.namespace);
                    let protocol = match port {
                        5432 => Protocol::Postgres,
                        6379 => Protocol::Redis,
                        _ => Protocol::Http { host: host.clone() },
                    };
                    requests.push(Request { object: object.to_string(), host, port, protocol });
                }
            }
            "Ingress" => requests.extend(listed("rules").filter_map(|rule| rule["host"].as_str()).map(|host| {
                let protocol = Protocol::Http { host: host.into() };
                // Traefik runs on the Node that asks.
                Request { object: object.to_string(), host: "127.0.0.1".into(), port: 80, protocol }
            })),
            _ => {}
        }
    }
    requests
}

impl Request {
    async fn is_answered(&self, rig: &Rig, page: &str) -> Result<bool> {
        let mut command = rig.on_a_node("timeout");
        command.args(["5", "bash", "-c", EXCHANGE, &self.host, &self.port.to_string()]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        // After a refusal nobody reads this, and the empty answer says so.
        let _ = child.stdin.take().ok_or("no stdin")?.write_all(&self.protocol.question(page)).await;
        Ok(self.protocol.is_right(&String::from_utf8_lossy(&child.wait_with_output().await?.stdout)))
    }
}

impl Protocol {
    /// Each ends by having the server close the connection.
    fn question(&self, page: &str) -> Vec<u8> {
        match self {
            Self::Http { host } => format!("GET {page} HTTP/1.0\r\nHost: {host}\r\n\r\n").into(),
            Self::Redis => b"PING\r\nQUIT\r\n".into(),
            Self::Postgres => {
                let message =
                    |tag: &[u8], body: &[u8]| [tag, &(body.len() as u32 + 4).to_be_bytes()[..], body].concat();
                // The start of a session in version 3.0, a query, and the end.
                let start = message(b"", b"\0\x03\0\0user\0postgres\0\0");
                [start, message(b"Q", b"select 1\0"), message(b"X", b"")].concat()
            }
        }
    }

    fn is_right(&self, answer: &str) -> bool {
        match self {
            Self::Http { .. } => answer.split(' ').nth(1) == Some("200") && answer.ends_with("\r\n\r\nok\n"),
            Self::Redis => answer.starts_with("+PONG\r\n"),
            Self::Postgres => answer.contains("SELECT 1\0"),
        }
    }
}
