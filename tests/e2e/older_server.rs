//! An older server passes over the fields that it does not know, and would call ready what it has not checked.

use std::net::SocketAddr;

use hyper::{server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpListener;
use tonic::{body::Body, transport::Endpoint};
use tower::ServiceExt;

use crate::support::{cli::Cli, *};

/// Passes calls on to `server`, and leaves out the header by which that says how new it is.
async fn disguise(server: SocketAddr) -> SocketAddr {
    let channel = Endpoint::from_shared(format!("http://{server}")).unwrap().connect().await.unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let relay = service_fn(move |request: http::Request<_>| {
        let answer = channel.clone().oneshot(request.map(Body::new));
        async {
            let mut response = answer.await?;
            response.headers_mut().remove("svcops-api-level");
            Ok::<_, tonic::transport::Error>(response)
        }
    });
    tokio::spawn(async move {
        while let Ok((connection, _)) = listener.accept().await {
            let server = http2::Builder::new(TokioExecutor::new());
            tokio::spawn(server.serve_connection(TokioIo::new(connection), relay.clone()));
        }
    });
    address
}

#[tokio::test]
async fn old_command_lines_work_and_a_new_flag_exits_2() {
    let w = World::memory().await;
    w.ensure(web("ClusterIP")).await;
    let cli = Cli::new(format!("--server {} -n {}", disguise(w.server.address()).await, w.ns));
    cli.write("hook.yaml", cli::manifest("web", 80, "annotations: {helm.sh/hook: pre-install},"));
    for command in ["wait", "status"] {
        for old in ["web", "-f hook.yaml"] {
            cli.expect(&[(&format!("{command} {old}"), 0, "✓ web", "")]).await;
        }
        for new in
            ["--strict", "--workloads", "--routes", "--probe", "--skip db", "--allow-idle", "--log-lines 9", "Job/seed"]
        {
            cli.expect(&[(&format!("{command} {new}"), 2, "", "the server is too old")]).await;
        }
    }
}
