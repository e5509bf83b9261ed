//! The API server's odd replies, from a script.

use std::time::Duration;

use http::{HeaderMap, Response};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::json;
use tokio::{net::TcpListener, sync::mpsc};

use super::*;
use crate::{
    call::Token,
    cluster::Change,
    model::{
        app::{App, Scheme},
        error::Reason,
    },
};

struct Scripted {
    cluster: KubeCluster,
    requests: Arc<Mutex<Vec<(String, HeaderMap)>>>,
}

/// In place of a reply: the server closes the connection.
const HANG_UP: (u16, String) = (0, String::new());

/// A server that gives `replies` in turn, and then stays silent.
async fn scripted(replies: Vec<(u16, String)>) -> Scripted {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut config = kube::Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
    config.auth_info.token = Some("own-token".into());
    config.auth_info.impersonate = Some("root".into());
    let (replies, requests) = (Arc::new(Mutex::new(replies.into_iter())), Arc::new(Mutex::new(Vec::new())));
    let seen = requests.clone();
    let service = service_fn(move |request: http::Request<_>| {
        // The script is for calls and watches. Only the probe of a silent server's life goes unanswered.
        let reply = if request.uri() == "/readyz" {
            Some((200, String::new()))
        } else {
            seen.lock().push((request.uri().to_string(), request.headers().clone()));
            replies.lock().next()
        };
        async move {
            let Some((code, body)) = reply else { return std::future::pending().await };
            Response::builder().status(code).body(body)
        }
    });
    tokio::spawn(async move {
        while let Ok((connection, _)) = listener.accept().await {
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(connection), service.clone()));
        }
    });
    Scripted { cluster: KubeCluster::new(&config, Default::default(), Arc::default()).unwrap(), requests }
}

fn status(code: u16, message: &str) -> (u16, String) {
    (code, json!({"apiVersion": "v1", "kind": "Status", "code": code, "message": message}).to_string())
}

fn web(version: u64) -> Value {
    json!({"metadata": {"namespace": "shop", "name": "web", "resourceVersion": version.to_string()}})
}

fn list(version: u64, items: Value) -> (u16, String) {
    (200, json!({"metadata": {"resourceVersion": version.to_string()}, "items": items}).to_string())
}

impl Scripted {
    async fn get(&self, seconds: f64) -> Result<Option<Service>, Error> {
        Ok(self.cluster.get(&Call::own(Duration::from_secs_f64(seconds)), &ServiceKey::stored("shop", "web")).await?)
    }
}

#[tokio::test]
async fn each_refusal_gets_its_reason() {
    for (reply, expected) in [
        (status(403, "services is forbidden: User \"bob\" cannot get"), Reason::Forbidden),
        (status(403, "services \"web\" is forbidden: exceeded quota: q"), Reason::QuotaExceeded),
        (status(403, "admission webhook \"x\" denied the request: no"), Reason::AdmissionDenied),
        (status(400, "admission webhook \"x\" denied the request: no"), Reason::AdmissionDenied),
        ((400, "Client sent an HTTP request to an HTTPS server.\n".into()), Reason::ClusterUnreachable),
        (status(401, "Unauthorized"), Reason::BadCredentials),
        (status(413, "too big"), Reason::LimitExceeded),
        (status(500, "failed to allocate a nodePort: range is full"), Reason::LimitExceeded),
        (status(500, "failed calling webhook \"x\""), Reason::ClusterUnreachable),
        ((502, "<html>Bad Gateway</html>".into()), Reason::ClusterUnreachable),
        // From something that is not an API server. It must not pass for a missing Service.
        ((404, "404 page not found".into()), Reason::Unexpected),
        ((200, "<html>Welcome</html>".into()), Reason::Unexpected),
    ] {
        let server = scripted(vec![reply.clone()]).await;
        assert_eq!(
            (server.get(30.0).await.unwrap_err().reason, server.requests.lock().len()),
            (expected, 1),
            "{reply:?}"
        );
    }
}

#[tokio::test]
async fn throttling_is_waited_out_briefly_and_then_reported() {
    let server = scripted(vec![status(429, ""), status(429, ""), (200, web(1).to_string())]).await;
    assert!(server.get(30.0).await.unwrap().is_some());

    let error = scripted(vec![status(429, ""); 100]).await.get(30.0).await.unwrap_err();
    assert!(error.reason == Reason::ClusterUnreachable && error.message.contains("throttling"), "{error}");
}

#[tokio::test]
async fn a_read_whose_connection_breaks_is_repeated_once_and_a_write_never() {
    let success = (200, web(1).to_string());
    assert!(scripted(vec![HANG_UP, success.clone()]).await.get(30.0).await.unwrap().is_some());

    let error = scripted(vec![HANG_UP, HANG_UP, success.clone()]).await.get(30.0).await.unwrap_err();
    assert_eq!(error.reason, Reason::ClusterUnreachable);

    let server = scripted(vec![HANG_UP, success]).await;
    let service = serde_json::from_value(web(1)).unwrap();
    server.cluster.create(&Call::own(Duration::from_secs(30)), &service, false).await.unwrap_err();
    assert_eq!(server.requests.lock().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_silent_server_is_slow_at_first_and_then_unreachable() {
    let server = scripted(Vec::new()).await;
    assert_eq!(server.get(1.0).await.unwrap_err().reason, Reason::ClusterSlow);
    // Far more calls than may be in flight: those in the queue must give up as soon as the first ones do.
    for result in futures::future::join_all((0..500).map(|_| server.get(15.0))).await {
        assert_eq!(result.unwrap_err().reason, Reason::ClusterUnreachable);
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_real_write_that_times_out_may_still_take_effect() {
    let (server, service) = (scripted(Vec::new()).await, serde_json::from_value(web(1)).unwrap());
    for dry_run in [true, false] {
        let fault = server.cluster.create(&Call::own(Duration::from_secs(1)), &service, dry_run).await.unwrap_err();
        assert_eq!(fault.to_string().contains("may still take effect"), !dry_run, "{fault}");
    }
}

#[tokio::test]
async fn a_real_write_whose_connection_breaks_may_have_taken_effect() {
    let (server, service) = (scripted(vec![HANG_UP; 2]).await, serde_json::from_value(web(1)).unwrap());
    for dry_run in [true, false] {
        let fault = server.cluster.create(&Call::own(Duration::from_secs(30)), &service, dry_run).await.unwrap_err();
        assert_eq!(fault.to_string().contains("may have taken effect"), !dry_run, "{fault}");
        assert!(Error::from(fault).is_lost_reply);
    }
}

#[tokio::test]
async fn one_caller_has_no_more_than_64_reads_in_flight() {
    let server = scripted(Vec::new()).await;
    let count = async {
        while server.requests.lock().len() < 64 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        assert_eq!(server.get(0.2).await.unwrap_err().reason, Reason::ClusterSlow);
        assert_eq!(server.requests.lock().len(), 64);
    };
    tokio::select! {
        _ = futures::future::join_all((0..100).map(|_| server.get(30.0))) => panic!("the requests ended"),
        () = count => {}
    }
}

#[tokio::test]
async fn a_callers_request_has_its_own_token_and_text_and_nothing_of_svcops() {
    let server = scripted(vec![list(1, json!([])); 2]).await;
    let (namespace, app) = (Namespace::new("shop").unwrap(), App::new("web".into(), Scheme::Svcops).unwrap());
    let own = Call::own(Duration::from_secs(30));
    let trace = HeaderMap::from_iter([("traceparent".parse().unwrap(), "00-a-b-01".parse().unwrap())]);
    let caller = Call { token: Token::new("theirs"), trace_headers: Some(trace.into()), ..own.clone() };
    for call in [own, caller] {
        server
            .cluster
            .list(&call, &namespace, &app.labels(), Paging { limit: None, token: "x&watch=1#/" })
            .await
            .unwrap();
    }
    let requests = server.requests.lock();
    let header = |i: usize, name: &str| {
        requests[i].1.get_all(name).iter().map(|value| value.to_str().unwrap()).collect::<String>()
    };
    assert_eq!(
        ["authorization", "impersonate-user", "traceparent"].map(|name| header(0, name)),
        ["Bearer own-token", "root", ""]
    );
    assert_eq!(
        ["authorization", "impersonate-user", "traceparent"].map(|name| header(1, name)),
        ["Bearer theirs", "", "00-a-b-01"]
    );
    assert_eq!(
        requests[1].0,
        "/api/v1/namespaces/shop/services?labelSelector=svcops%2Fapp%3Dweb&continue=x%26watch%3D1%23%2F"
    );
}

#[tokio::test]
async fn a_watch_resumes_from_its_last_version_and_lists_again_when_that_has_expired() {
    let event = |kind: &str, object: Value| format!("{}\n", json!({"type": kind, "object": object}));
    let server = scripted(vec![
        list(5, json!([web(4)])),
        (200, event("MODIFIED", web(6)) + &event("BOOKMARK", json!({"metadata": {"resourceVersion": "7"}}))),
        status(429, "a resumed watch rides this out"),
        (200, event("ERROR", json!({"code": 410, "message": "too old resource version"}))),
        status(429, "storage is (re)initializing"),
        list(9, Value::Null),
        (200, String::new()),
    ])
    .await;
    let (sender, mut changes) = mpsc::unbounded_channel();
    let sink = |change| match change {
        Change::Service(service) => sender.send(format!("web@{}", service.metadata.version())).unwrap(),
        other => sender.send(format!("{other:?}")).unwrap(),
    };
    let expected = [
        "Listing",
        "web@4",
        "Synced { version: 5 }",
        "web@6",
        "Lost",
        "Listing",
        "Lost",
        "Listing",
        "Synced { version: 9 }",
    ];
    let check = async {
        for step in expected {
            assert_eq!(changes.recv().await.unwrap(), step);
        }
    };
    tokio::select! {
        () = server.cluster.watch(Watched::Services, None, &sink) => panic!("the watch ended"),
        () = check => {}
    }
    assert!(server.requests.lock()[2].0.ends_with("&resourceVersion=7"));
}
