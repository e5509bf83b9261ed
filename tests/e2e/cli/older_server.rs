//! An older server passes over the fields that it does not know, and would call ready what it has not checked.

use std::net::SocketAddr;

use hyper::{server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpListener;
use tonic::{body::Body, transport::Endpoint};
use tower::ServiceExt;

use crate::support::{cli::Cli, *};

/// Passes calls on to `server`, and gives `version` as its own.
async fn disguise(server: SocketAddr, version: Option<&'static str>) -> SocketAddr {
    let channel = Endpoint::from_shared(format!("http://{server}")).unwrap().connect().await.unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let relay = service_fn(move |request: http::Request<_>| {
        let answer = channel.clone().oneshot(request.map(Body::new));
        async move {
            let mut response = answer.await?;
            response.headers_mut().remove("svcops-version");
            if let Some(version) = version {
                response.headers_mut().insert("svcops-version", version.parse().unwrap());
            }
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
async fn a_server_of_an_earlier_version_is_refused_before_anything_is_written() {
    let w = World::memory().await;
    w.ensure(web("ClusterIP")).await;
    w.count().await;
    let cli_of = async |version| {
        let cli = Cli::new(format!("--server {} -n {}", disguise(w.server.address(), version).await, w.ns));
        cli.write("db.yaml", cli::manifest("db", 80, ""));
        cli
    };
    for version in [None, Some("0.0.9")] {
        let cli = cli_of(version).await;
        for command in ["wait web", "status", "find --app web", "apply -f db.yaml --app db", "delete --app web"] {
            cli.expect(&[(command, 2, "", "the server is older than this command line")]).await;
        }
    }
    assert_eq!(w.count().await, (0, 0));
    cli_of(Some("0.10.0")).await.expect(&[("wait web", 0, "✓ web", "")]).await;
}
