//! Callers are known before their requests are read, and none can take another's share.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use futures::{
    StreamExt,
    future::{join_all, try_join_all},
    stream::FuturesUnordered,
};
use svcops::pb;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status, transport::Channel};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tonic_types::StatusExt;

use crate::{
    security::access::as_user,
    support::{
        binary::Process,
        front::{Front, PASS, Treatment, is_from},
        upload::{ENSURE, HEALTH, endless_reflection, stalled_upload},
        webhook::Answer,
        *,
    },
};

on_real!(
    a_caller_with_no_good_token_is_refused_from_the_headers,
    a_token_is_reviewed_once,
    uploads_that_wait_for_a_slow_review_are_bounded,
    a_tenant_behind_a_slow_webhook_holds_up_no_read_and_no_other_tenant,
    a_throttled_tenant_holds_no_slot,
    stalled_uploads_use_up_only_their_tenants_memory,
    a_call_that_could_not_start_in_time_is_shed_with_retry_info,
    a_call_that_the_api_server_throttles_is_told_when_to_come_back,
    a_write_that_is_shed_is_not_logged_as_a_write,
);

async fn channel(w: &World) -> Channel {
    Channel::from_shared(format!("http://{}", w.server.address())).unwrap().connect().await.unwrap()
}

async fn get(w: &World, token: &str) -> Result<(), Status> {
    let request = pb::GetServiceRequest { namespace: w.ns.clone(), name: "web".into() };
    w.client().get_service(as_user(token, request)).await.map(drop)
}

#[track_caller]
fn is_shed(status: Status) {
    let status = refused(Err::<(), _>(status), Code::Unavailable, "OVERLOADED", "try again");
    pushes_back(&status);
}

/// gRPC's own retries read the metadata, and not the `RetryInfo`.
#[track_caller]
fn pushes_back(status: &Status) {
    let delay = status.get_details_retry_info().unwrap().retry_delay.unwrap();
    let pushback = status.metadata().get("grpc-retry-pushback-ms").expect("there is no pushback");
    assert_eq!(pushback.to_str().unwrap(), delay.as_millis().to_string());
}

async fn a_call_that_the_api_server_throttles_is_told_when_to_come_back(w: World) {
    let throttle_writes = |request: &http::request::Parts| match request.method {
        http::Method::POST => Treatment::Refuse(429),
        _ => PASS,
    };
    let front = Front::start(&w.plane().dir, throttle_writes).await;
    let throttled = w.replica(&front.flags()).await;
    let answer = throttled.try_ensure(web(""), |_| ()).await;
    pushes_back(&refused(answer, Code::Unavailable, "CLUSTER_UNREACHABLE", "throttling"));
    assert!(throttled.admin("/metrics").await.1.contains("svcops_shed_calls_total 0\n"));
}

async fn a_caller_with_no_good_token_is_refused_from_the_headers(w: World) {
    let caller = w.replica(&["--auth", "caller"]).await;
    // These requests never end, so an answer shows that svcops did not wait to read them.
    for token in [None, Some("wrong-token")] {
        let status = stalled_upload(channel(&caller).await, ENSURE, token, 15).await;
        refused(Err::<(), _>(status), Code::Unauthenticated, "BAD_CREDENTIALS", "token");
    }
}

async fn a_token_is_reviewed_once(w: World) {
    w.ensure(web("")).await;
    let caller = w.replica(&["--auth", "caller"]).await;
    let ensure = async || caller.client().ensure_service(as_user("svcops-token", w.request(web("")))).await.unwrap();
    join_all((0..20).map(|_| ensure())).await;
    w.count().await;
    ensure().await;
    assert_eq!(w.count().await, (1, 0));
    assert!(caller.admin("/metrics").await.1.contains("resource=\"selfsubjectreviews\",status=\"2xx\"} 1\n"));
}

async fn uploads_that_wait_for_a_slow_review_are_bounded(w: World) {
    let slow = |request: &_| if is_from(request, "unknown") { Treatment::Delay(10 * PATIENCE) } else { PASS };
    let front = Front::start(&w.plane().dir, slow).await;
    let flags = ["--auth", "caller", "--max-request-memory", "16"];
    let caller = w.replica(&[&front.flags()[..], &flags].concat()).await;
    let upload = async |_| stalled_upload(channel(&caller).await, ENSURE, Some("unknown-token"), 15).await;
    // HTTP/2 takes in 256 KiB of each, which is more in all than the peer's 14 MiB.
    let mut uploads: FuturesUnordered<_> = (0..60).map(upload).collect();
    is_shed(uploads.next().await.unwrap());
}

async fn a_tenant_behind_a_slow_webhook_holds_up_no_read_and_no_other_tenant(w: World) {
    w.ensure(web("")).await;
    w.grant(&["get", "list", "create"], &["services"]).await;
    let (held, released) = (Arc::new(AtomicUsize::new(0)), CancellationToken::new());
    let state = (held.clone(), released.clone());
    w.webhook(move |write| {
        let (held, released) = state.clone();
        async move {
            if write.name.starts_with("slow") {
                held.fetch_add(1, SeqCst);
                released.cancelled().await;
            }
            Answer::Allow
        }
    })
    .await;
    let caller = w.replica(&["--auth", "caller"]).await;
    let batch = async |b: usize| {
        let services = (0..32).map(|n| service(&format!("slow-{b}-{n}"), "headless")).collect();
        let request = pb::EnsureAppServicesRequest {
            namespace: w.ns.clone(),
            app: format!("app-{b}"),
            services,
            dry_run: true,
            ..Default::default()
        };
        let mut request = as_user("alice-token", request);
        // Long enough that none of her writes is shed, however long the first ones were held.
        request.set_timeout(10 * PATIENCE);
        caller.client().ensure_app_services(request).await.unwrap()
    };
    let others = async {
        until("she has all that she can get", async || held.load(SeqCst) >= 64).await;
        get(&caller, "alice-token").await.unwrap();
        get(&caller, "admin-token").await.unwrap();
        caller.client().ensure_service(as_user("admin-token", w.request(service("quick", "")))).await.unwrap();
        assert_eq!(held.load(SeqCst), 64);
        released.cancel();
    };
    tokio::join!(join_all((0..4).map(batch)), others);
}

async fn a_throttled_tenant_holds_no_slot(w: World) {
    w.ensure(web("")).await;
    let names = Arc::new(parking_lot::Mutex::new(std::collections::HashSet::new()));
    let seen = names.clone();
    let front = Front::start(&w.plane().dir, move |request| {
        if !is_from(request, "alice") || request.method != "GET" {
            return PASS;
        }
        seen.lock().insert(request.uri.to_string());
        Treatment::Refuse(429)
    });
    let front = front.await;
    let caller = w.replica(&[&front.flags()[..], &["--auth", "caller", "--max-api-requests", "4"]].concat()).await;
    let read = async |n: usize| {
        let request = pb::GetServiceRequest { namespace: w.ns.clone(), name: format!("s{n}") };
        caller.client().get_service(as_user("alice-token", request)).await
    };
    let mut throttled: FuturesUnordered<_> = (0..20).map(read).collect();
    let others = async {
        until("all of her requests are backing off at once", async || names.lock().len() == 20).await;
        get(&caller, "admin-token").await.unwrap();
    };
    tokio::select! {
        first = throttled.next() => panic!("one gave up before the others had a turn: {first:?}"),
        () = others => {}
    }
}

async fn stalled_uploads_use_up_only_their_tenants_memory(w: World) {
    w.ensure(web("")).await;
    let caller = w.replica(&["--auth", "caller"]).await;
    let upload = async || stalled_upload(channel(&caller).await, ENSURE, Some("alice-token"), 15).await;
    let mut uploads: FuturesUnordered<_> = (0..5).map(|_| upload()).collect();
    // Each is charged 48 MB, and her share is 112 MiB.
    for _ in 0..3 {
        is_shed(uploads.next().await.unwrap());
    }
    get(&caller, "admin-token").await.unwrap();
    assert!(caller.admin("/metrics").await.1.contains("svcops_shed_calls_total 3\n"));
}

async fn a_call_that_could_not_start_in_time_is_shed_with_retry_info(w: World) {
    w.ensure(web("")).await;
    let slow = |request: &http::request::Parts| {
        if request.uri.path().ends_with("/services/web") { Treatment::Delay(Duration::from_millis(500)) } else { PASS }
    };
    let front = Front::start(&w.plane().dir, slow).await;
    let behind = w.replica(&[&front.flags()[..], &["--max-api-requests", "2"]].concat()).await;
    let get = async |_| {
        let mut request = tonic::Request::new(pb::GetServiceRequest { namespace: w.ns.clone(), name: "web".into() });
        request.set_timeout(Duration::from_secs(8));
        behind.client().get_service(request).await
    };
    let (served, shed): (Vec<_>, Vec<_>) = join_all((0..40).map(get)).await.into_iter().partition(Result::is_ok);
    assert!(!served.is_empty() && !shed.is_empty());
    shed.into_iter().filter_map(Result::err).for_each(is_shed);
}

async fn a_write_that_is_shed_is_not_logged_as_a_write(w: World) {
    let slow = |request: &http::request::Parts| {
        if request.method == "POST" { Treatment::Delay(Duration::from_millis(500)) } else { PASS }
    };
    let (front, dns) = (Front::start(&w.plane().dir, slow).await, w.dns.address.to_string());
    let flags = ["--max-api-requests", "2", "--dns-server", &dns, "--namespace", &w.ns];
    let svcops = Process::serve(&[&front.flags()[..], &flags].concat()).await;
    let client = connect(svcops.address).await;
    let create = async |n: usize| {
        let mut request = tonic::Request::new(w.request(service(&format!("s{n}"), "headless")));
        request.set_timeout(Duration::from_secs(8));
        client.clone().ensure_service(request).await
    };
    let served = join_all((0..40).map(create)).await.iter().flatten().count();
    assert!((1..40).contains(&served), "{served}");
    assert_eq!(svcops.lines("write").len(), served);
}

#[tokio::test]
async fn the_wait_beyond_a_share_is_refused_for_now_and_a_fixed_limit_for_good() {
    let w = World::memory().await.replica(&["--max-waits", "8"]).await;
    let _open = join_all((0..7).map(|_| w.watch("web", 600.0))).await;
    let passing = refused(
        w.wait("web", 1.0, Default::default()).await,
        Code::ResourceExhausted,
        "LIMIT_EXCEEDED",
        "8 open waits",
    );
    let permanent =
        refused(w.wait("web", 3601.0, Default::default()).await, Code::ResourceExhausted, "LIMIT_EXCEEDED", "3600s");
    pushes_back(&passing);
    assert!(!permanent.metadata().contains_key("grpc-retry-pushback-ms"));
    assert_eq!([passing, permanent].map(|status| status.get_details_retry_info().is_some()), [true, false]);
}

#[tokio::test]
async fn a_set_beyond_a_share_is_refused_while_it_is_listed_and_gives_its_share_back() {
    let w = World::memory().await.replica(&["--max-waits", "8"]).await;
    w.batch((0..30).map(|n| service(&format!("web-{n}"), "ClusterIP")).collect(), |_| ()).await.unwrap();
    let request = pb::WatchAllReadinessRequest { namespace: w.ns.clone(), ..Default::default() };
    let opened = w.client().watch_all_readiness(request).await.map(drop);
    pushes_back(&refused(opened, Code::ResourceExhausted, "LIMIT_EXCEEDED", "8 open waits"));
    let _open = join_all((0..7).map(|_| w.watch("absent", 600.0))).await;
}

#[tokio::test]
async fn a_large_health_check_is_refused_from_its_length() {
    let w = World::memory().await;
    let refusal = timeout(PATIENCE, stalled_upload(channel(&w).await, HEALTH, None, 3)).await.unwrap();
    assert_eq!(refusal.code(), Code::OutOfRange);
}

#[tokio::test]
async fn reflection_that_nobody_reads_is_bounded_and_takes_nothing_from_calls() {
    let w = World::memory().await.replica(&["--max-request-memory", "16"]).await;
    let reflect = async || endless_reflection(channel(&w).await).await;
    let _open = try_join_all((0..28).map(|_| reflect())).await.unwrap();
    is_shed(reflect().await.unwrap_err());
    w.ensure(web("")).await;
}

#[tokio::test]
async fn open_health_watches_are_bounded_and_give_their_places_back() {
    let w = World::memory().await.replica(&["--max-request-memory", "16"]).await;
    let client = HealthClient::new(channel(&w).await);
    let watch = async || client.clone().watch(HealthCheckRequest::default()).await;
    let mut open = try_join_all((0..224).map(|_| watch())).await.unwrap();
    is_shed(watch().await.unwrap_err());
    open.pop();
    until("its place is free again", async || watch().await.is_ok()).await;
}
