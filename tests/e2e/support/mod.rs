//! What the tests share.

pub mod binary;
pub mod build;
pub mod certs;
pub mod cli;
pub mod collector;
pub mod dns;
pub mod front;
pub mod gateways;
mod held;
pub mod json;
pub mod kubeconfig;
pub mod kubelet;
pub mod mcs;
pub mod plane;
pub mod pods;
pub mod proxy;
pub mod table;
pub mod traffic;
pub mod upload;
pub mod webhook;
pub mod workloads;
mod world;

use std::{net::SocketAddr, time::Duration};

use prost::{Message, Name};
use tokio::net::TcpSocket;
use tonic::{Code, Status};
use tonic_types::StatusExt;

pub use self::{
    build::*,
    world::{Client, Verdicts, World, connect, grpc_only},
};

/// Long enough for any condition on a busy machine. A test that passes never waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Tests on the shared control plane hold this for reading. One that keeps both cores busy holds it for writing, so that
/// it does not starve the look-ups and deadlines of the others.
pub static MACHINE: tokio::sync::RwLock<()> = tokio::sync::RwLock::const_new(());

/// For tests that draw random cases.
pub fn seed() -> u64 {
    std::env::var("SVCOPS_TEST_SEED").map_or(1, |seed| seed.parse().unwrap())
}

/// Polls until `check` gives something.
pub async fn eventually<T>(what: &str, check: impl AsyncFnMut() -> Option<T>) -> T {
    within(PATIENCE, what, check).await
}

/// As `eventually`, for what takes longer.
pub async fn within<T>(time: Duration, what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = tokio::time::Instant::now() + time;
    loop {
        if let Some(found) = check().await {
            return found;
        }
        assert!(tokio::time::Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

pub async fn until(what: &str, mut check: impl AsyncFnMut() -> bool) {
    eventually(what, async || check().await.then_some(())).await;
}

/// Bound but not listening, so that connections are refused and nobody else gets the port while the socket is held.
pub fn closed_port() -> (SocketAddr, TcpSocket) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    (socket.local_addr().unwrap(), socket)
}

pub fn reason(status: &Status) -> String {
    let info = status.get_details_error_info().unwrap_or_else(|| panic!("no ErrorInfo in {status:?}"));
    assert_eq!(info.domain, "svcops");
    info.reason
}

/// Asserts that a call failed with this code and reason, and with `words` in its message.
#[track_caller]
pub fn refused<T: std::fmt::Debug>(result: Result<T, Status>, code: Code, expected: &str, words: &str) -> Status {
    let status = result.expect_err("the call should have failed");
    assert_eq!((status.code(), reason(&status).as_str()), (code, expected), "{}", status.message());
    assert!(status.message().contains(words), "{words:?} is not in {:?}", status.message());
    status
}

/// Asserts that a call was refused because of `field`.
#[track_caller]
pub fn bad_field<T: std::fmt::Debug>(result: Result<T, Status>, field: &str) {
    let status = refused(result, Code::InvalidArgument, "INVALID_FIELD", field);
    let violations = status.get_details_bad_request().expect("no BadRequest").field_violations;
    assert!(violations.iter().any(|violation| violation.field == field), "{field} is not in {violations:?}");
}

/// One of svcops' own messages from an error's details.
pub fn detail<M: Message + Name + Default>(status: &Status) -> M {
    let details = tonic_types::Status::decode(status.details()).unwrap().details;
    details.iter().find_map(|any| any.to_msg().ok()).unwrap_or_else(|| panic!("no {} in {status:?}", M::NAME))
}
