//! Probes, metrics and the log.

use serde_json::Value;
use svcops::pb;
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};

use crate::support::{binary::Process, *};

on_real!(metrics_count_calls_outcomes_and_requests_and_are_all_documented);

async fn metrics_count_calls_outcomes_and_requests_and_are_all_documented(w: World) {
    w.ensure(web("ClusterIP")).await;
    w.ensure(web("ClusterIP")).await;
    w.try_ensure(web("headless"), |_| ()).await.unwrap_err();
    w.try_ensure(service("db", "ClusterIP"), |r| r.dry_run = true).await.unwrap();

    let metrics = w.admin("/metrics").await.1;
    for line in [
        r#"svcops_calls_total{rpc="EnsureService",code="OK"} 3"#,
        r#"svcops_calls_total{rpc="EnsureService",code="FAILED_PRECONDITION"} 1"#,
        r#"svcops_call_duration_seconds_count{rpc="EnsureService"} 4"#,
        r#"svcops_outcomes_total{rpc="EnsureService",outcome="CREATED"} 1"#,
        r#"svcops_api_requests_total{verb="get",resource="services",status="2xx"} 2"#,
        r#"svcops_errors_total{rpc="EnsureService",reason="IMMUTABLE_FIELD"} 1"#,
        concat!(r#"svcops_build_info{version=""#, env!("CARGO_PKG_VERSION"), r#""} 1"#),
        "svcops_open_waits 0",
        "svcops_watch_healthy 1",
        r#"svcops_watch_restarts_total{resource="endpointslices"} 0"#,
    ] {
        assert!(metrics.lines().any(|have| have == line), "{line} is not in {metrics}");
    }
    assert!(!metrics.contains(&w.ns));
    for name in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(
            include_str!("../../../docs/operations.md").contains(&format!("| `{name}")),
            "{name} is not documented"
        );
    }
}

#[tokio::test]
async fn health_and_readiness_follow_the_watches() {
    let w = World::memory().await;
    let channel = tonic::transport::Endpoint::new(format!("http://{}", w.server.address())).unwrap().connect_lazy();
    let request = HealthCheckRequest { service: "svcops.v1.ServiceOps".into() };
    let health =
        async || HealthClient::new(channel.clone()).check(request.clone()).await.unwrap().into_inner().status();
    for (state, status, code) in
        [("cluster-unreachable", ServingStatus::NotServing, 503), ("ready", ServingStatus::Serving, 200)]
    {
        w.ensure(web("ClusterIP").annotated(&format!("simulator.svcops/state={state}"))).await;
        until(state, async || health().await == status).await;
        assert_eq!((w.admin("/readyz").await.0, w.admin("/livez").await.0), (code, 200));
    }
}

#[tokio::test]
async fn each_write_is_one_log_line_in_the_callers_trace() {
    let svcops = Process::serve(&["--backend", "memory"]).await;
    let (mut client, trace) = (connect(svcops.address).await, "0af7651916cd43dd8448eb211c80319c");
    for (kind, dry_run) in [
        ("ClusterIP", false),
        ("ClusterIP", false),
        ("NodePort", true),
        ("NodePort", false),
        ("bad\n{\"forged\":1}", false),
    ] {
        let mut request = tonic::Request::new(pb::EnsureAppServicesRequest {
            namespace: "shop".into(),
            app: "web".into(),
            services: vec![web(kind)],
            dry_run,
            ..Default::default()
        });
        request.metadata_mut().insert("traceparent", format!("00-{trace}-b7ad6b7169203331-01").parse().unwrap());
        assert_eq!(client.ensure_app_services(request).await.is_ok(), !kind.starts_with("bad"));
    }

    let lines: Vec<Value> = svcops.log().lines().map(|line| line.parse().unwrap()).collect();
    assert!(lines.iter().all(|line| line["level"].is_string()));
    let fields = |line: &Value| {
        ["/verb", "/kind", "/namespace", "/name", "/outcome", "/span/rpc", "/span/trace_id"]
            .map(|path| line.pointer(path).unwrap().as_str().unwrap().to_owned())
    };
    let writes: Vec<_> = lines.iter().filter(|line| line["message"] == "write").map(fields).collect();
    assert_eq!(
        writes,
        ["create", "patch"].map(|verb| [verb, "Service", "shop", "web", "OK", "EnsureAppServices", trace])
    );
}

fn texts<const N: usize>(line: &Value, fields: [&str; N]) -> [String; N] {
    fields.map(|field| line[field].as_str().unwrap_or_else(|| panic!("no {field} in {line}")).to_owned())
}

#[tokio::test]
async fn a_writes_line_has_the_caller_the_changed_paths_and_the_risks() {
    let svcops = Process::serve(&["--backend", "memory"]).await;
    let mut client = connect(svcops.address).await;
    let moved = web("ClusterIP").with(|spec| spec.ports = vec![port("http", 81)]).annotated("note=private");
    let headless = web("headless").with(|spec| spec.ports = vec![port("http", 81)]).annotated("note=private");
    for services in [vec![web("ClusterIP"), service("edge", "LoadBalancer")], vec![moved], vec![headless]] {
        let request = pb::EnsureAppServicesRequest {
            namespace: "shop".into(),
            app: "web".into(),
            services,
            prune: true,
            recreate: true,
            allow: strings(&["PORT_REMOVED", "LOAD_BALANCER_RELEASED"]),
            ..Default::default()
        };
        client.ensure_app_services(request).await.unwrap();
    }

    let lines = svcops.lines("write");
    assert!(lines.iter().all(|line| line["caller"] == "127.0.0.1"), "{lines:?}");
    let writes: Vec<_> = lines.iter().map(|line| texts(line, ["verb", "name", "changes", "risks"])).collect();
    let has = |verb: &str, name: &str, change: &str, risk: &str| {
        writes.iter().any(|w| w[0] == verb && w[1] == name && w[2].contains(change) && w[3].contains(risk))
    };
    assert!(has("patch", "web", "spec.ports, metadata.annotations[note]", "PORT_REMOVED"), "{writes:?}");
    assert!(has("delete", "edge", "", "LOAD_BALANCER_RELEASED"), "{writes:?}");
    assert!(has("create", "web", "spec.clusterIP", ""), "{writes:?}");
    // An annotation's value is only in the one line from which a lost Service can be restored.
    assert_eq!(svcops.log().matches("private").count(), 1);
    assert!(texts(&svcops.lines("re-creating")[0], ["replacement"])[0].contains("private"));
}

fn get(name: &str) -> pb::GetServiceRequest {
    pb::GetServiceRequest { namespace: "shop".into(), name: name.into() }
}

#[tokio::test]
async fn each_failed_call_is_one_line_and_a_callers_text_stays_text() {
    let svcops = Process::serve(&["--backend", "memory"]).await;
    let mut client = connect(svcops.address).await;
    client.get_service(get("db")).await.unwrap_err();
    client.get_service(get(&format!("a\n\u{1b}[2J\u{9b}b {}", "c".repeat(100_000)))).await.unwrap_err();
    Verdicts::open(client, "shop", "late", 0.05).await.end().await.unwrap_err();

    let lines = svcops.lines("a call failed");
    let failures: Vec<_> = lines.iter().map(|l| texts(l, ["rpc", "caller", "namespace", "name", "reason"])).collect();
    let tidied = format!("a [2J b {}...", "c".repeat(245));
    assert_eq!(
        failures,
        [
            ["GetService", "127.0.0.1", "shop", "db", "SERVICE_NOT_FOUND"],
            ["GetService", "127.0.0.1", "shop", &tidied, "INVALID_FIELD"],
            ["WatchReadiness", "127.0.0.1", "shop", "late", "NOT_READY"],
        ]
    );
}

#[tokio::test]
async fn a_flood_of_failures_is_logged_in_part_and_the_rest_are_counted() {
    let svcops = Process::serve(&["--backend", "memory"]).await;
    let mut client = connect(svcops.address).await;
    for _ in 0..400 {
        client.get_service(get("db")).await.unwrap_err();
    }
    client.get_service(get("Not a name")).await.unwrap_err();

    let logged = svcops.lines("a call failed");
    assert!(logged.len() < 400);
    assert_eq!(logged.last().unwrap()["reason"], "INVALID_FIELD");
    until("the log accounts for every failure", async || {
        let reports = svcops.lines("more calls failed than were logged");
        reports.iter().map(|line| line["suppressed"].as_u64().unwrap()).sum::<u64>() + logged.len() as u64 == 401
    })
    .await;
    assert!(svcops.metrics().await.contains(r#"svcops_errors_total{rpc="GetService",reason="SERVICE_NOT_FOUND"} 400"#));
}
