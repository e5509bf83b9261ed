//! `--token-file` while a wait lasts.

use std::{convert::Infallible, net::SocketAddr};

use hyper::{server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::{Value, json};
use svcops::pb;
use tokio::{net::TcpListener, process::Command, sync::mpsc};
use tonic::{Status, body::Body};

use crate::{
    security::access::as_user,
    support::{
        cli::{Cli, Ran},
        *,
    },
};

on_real!(a_wait_goes_on_with_the_new_token_once_the_old_one_has_expired);

/// Runs a wait against a server that is always unavailable, and returns the tokens of its first three tries.
async fn tokens_sent(cli: &Cli, after_each: impl Fn(usize) + Send + Sync + 'static) -> Vec<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address: SocketAddr = listener.local_addr().unwrap();
    let (sender, mut tokens) = mpsc::unbounded_channel();
    let tries = std::sync::atomic::AtomicUsize::new(0);
    let service = service_fn(move |request: http::Request<_>| {
        after_each(tries.fetch_add(1, std::sync::atomic::Ordering::SeqCst));
        let _ = sender.send(request.headers()["authorization"].to_str().unwrap().to_owned());
        std::future::ready(Ok::<_, Infallible>(Status::unavailable("restarting").into_http::<Body>()))
    });
    tokio::spawn(async move {
        let connection = TokioIo::new(listener.accept().await.unwrap().0);
        http2::Builder::new(TokioExecutor::new()).serve_connection(connection, service).await
    });
    let _wait = cli.command(&format!("wait web -n shop --server {address} --token-file token")).spawn().unwrap();
    let mut sent = Vec::new();
    while sent.len() < 3 {
        sent.push(tokio::time::timeout(PATIENCE, tokens.recv()).await.expect("it did not try again").unwrap());
    }
    sent
}

#[tokio::test]
async fn each_try_reads_the_file_again_and_an_empty_one_leaves_the_last_token() {
    let cli = Cli::new(String::new());
    cli.write("token", "old\n");
    let path = cli.dir.path().join("token");
    let renew = move |tries| std::fs::write(&path, if tries == 0 { "new\n" } else { "" }).unwrap();
    assert_eq!(tokens_sent(&cli, renew).await, ["Bearer old", "Bearer new", "Bearer new"]);
}

#[cfg(unix)]
#[tokio::test]
async fn a_pipe_is_read_once() {
    let cli = Cli::new(String::new());
    let path = cli.dir.path().join("token");
    assert!(Command::new("mkfifo").arg(&path).status().await.unwrap().success());
    std::thread::spawn(move || std::fs::write(path, "piped\n"));
    assert_eq!(tokens_sent(&cli, |_| ()).await, ["Bearer piped"; 3]);
}

/// The token of a new ServiceAccount that may do anything in the namespace. It ends when the account is deleted.
async fn token_of(w: &World, account: &str) -> String {
    w.plane().post(&w.path("serviceaccounts"), json!({"metadata": {"name": account}})).await;
    let binding = json!({
        "metadata": {"name": account},
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": w.ns}],
    });
    w.plane().post(&format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{}/rolebindings", w.ns), binding).await;
    let issued: Value = w.plane().post(&w.path(&format!("serviceaccounts/{account}/token")), json!({"spec": {}})).await;
    issued["status"]["token"].as_str().unwrap().into()
}

async fn a_wait_goes_on_with_the_new_token_once_the_old_one_has_expired(w: World) {
    w.ensure(web("ClusterIP")).await;
    let (old, new) = (token_of(&w, "old").await, token_of(&w, "new").await);
    let caller = w.replica(&["--auth", "caller"]).await;
    let works = async |token: &str| {
        let request = pb::GetServiceRequest { namespace: w.ns.clone(), name: "web".into() };
        caller.client().get_service(as_user(token, request)).await.is_ok()
    };
    until("the tokens work", async || works(&old).await && works(&new).await).await;
    let cli = caller.cli();
    cli.write("token", &old);
    let wait = cli.command("wait web --token-file token --fail-fast 5m -o json").spawn().unwrap();
    caller.until_waiting(1).await;

    cli.write("token", &new);
    w.plane().delete(&w.path("serviceaccounts/old")).await;
    until("the old token has ended", async || !works(&old).await).await;
    w.pod("web-1", "app=web", true).await;
    let ran = Ran::of(wait).await;
    assert!(ran.exit == 0 && !ran.stdout.contains("INSPECTION_INCOMPLETE"), "{ran:?}");
}
