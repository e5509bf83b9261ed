//! Probes, metrics, the log and traces.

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
        "svcops_open_waits 0",
        "svcops_watch_healthy 1",
        r#"svcops_watch_restarts_total{resource="endpointslices"} 0"#,
    ] {
        assert!(metrics.lines().any(|have| have == line), "{line} is not in {metrics}");
    }
    assert!(!metrics.contains(&w.ns));
    for name in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(include_str!("../../docs/operations.md").contains(&format!("| `{name}")), "{name} is not documented");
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
