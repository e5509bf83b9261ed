//! Spans that are exported over OTLP.

use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use svcops::pb;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::TcpListener,
};
use tonic::Request;

use crate::{
    security::access::{as_user, every_rpc},
    support::{
        binary::Process,
        certs::Ca,
        collector::{Collector, attribute},
        gateways::{mutual_tls_front, tls_front},
        *,
    },
};

on_real!(callers_are_named_and_no_token_is_in_any_log_line_metric_or_span);

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const PARENT: &str = "b7ad6b7169203331";
const STATE: &str = "shop=1,edge=2";
const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn traced<T>(message: T) -> Request<T> {
    let mut request = Request::new(message);
    request.metadata_mut().insert("traceparent", format!("00-{TRACE}-{PARENT}-01").parse().unwrap());
    for state in ["shop=1", "edge=2"] {
        request.metadata_mut().append("tracestate", state.parse().unwrap());
    }
    request
}

async fn stop(svcops: &mut Process) {
    svcops.signal("TERM").await;
    assert!(svcops.exit().await.success(), "{}", svcops.log());
}

/// Runs a server for one traced write. Only the flush at shutdown can send its span.
async fn one_write(variables: &[(&str, &str)]) -> Process {
    let variables = [variables, &[("OTEL_BSP_SCHEDULE_DELAY", "3600000")]].concat();
    let mut svcops = Process::serve_with(&["--backend=memory"], &variables).await;
    let request = pb::EnsureServiceRequest {
        namespace: "shop".into(),
        source: Some(pb::ensure_service_request::Source::Service(web("ClusterIP"))),
        ..Default::default()
    };
    connect(svcops.address).await.ensure_service(traced(request)).await.unwrap();
    stop(&mut svcops).await;
    svcops
}

#[tokio::test]
async fn spans_join_the_callers_trace_over_both_protocols_whatever_the_log_level() {
    for (protocol, path) in
        [("http/protobuf", "/v1/traces"), ("grpc", "/opentelemetry.proto.collector.trace.v1.TraceService/Export")]
    {
        let collector = Collector::start().await;
        let svcops = one_write(&[
            (ENDPOINT, &collector.url()),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol),
            ("OTEL_EXPORTER_OTLP_HEADERS", "x-team=shop"),
            ("OTEL_SERVICE_NAME", "front-door"),
            ("RUST_LOG", "warn,svcops::server=info"),
        ])
        .await;

        let [span] = &collector.spans()[..] else { panic!("{:?}\n{}", collector.spans(), svcops.log()) };
        assert_eq!([hex(&span.trace_id), hex(&span.parent_span_id)], [TRACE, PARENT]);
        assert_eq!(span.trace_state, STATE);
        assert_eq!((span.name.as_str(), span.kind()), ("svcops.v1.ServiceOps/EnsureService", SpanKind::Server));
        assert_eq!(["svcops.namespace", "svcops.name"].map(|key| attribute(&span.attributes, key)), ["shop", "web"]);
        assert_eq!(attribute(&span.events[0].attributes, "verb"), "create");
        let export = &collector.exports()[0];
        assert_eq!((export.path.as_str(), export.headers["x-team"].to_str().unwrap()), (path, "shop"));
        let resource = export.message.resource_spans[0].resource.as_ref().unwrap();
        assert_eq!(attribute(&resource.attributes, "service.name"), "front-door");
        assert!(svcops.lines("write").is_empty() && !svcops.log().contains("WARN"), "{}", svcops.log());
    }
}

#[tokio::test]
async fn the_traces_endpoint_wins_and_may_use_tls() {
    let (collector, other, ca) = (Collector::start().await, Collector::start().await, Ca::new());
    let authority = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&authority, ca.pem()).unwrap();
    let url = format!("https://localhost:{}/spans", tls_front(&ca.issue(), collector.port).await);
    let svcops = one_write(&[
        (ENDPOINT, &other.url()),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", &url),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", authority.path().to_str().unwrap()),
    ])
    .await;

    let [export] = &collector.exports()[..] else { panic!("{}", svcops.log()) };
    assert_eq!((export.path.as_str(), other.exports().len()), ("/spans", 0));
    let resource = export.message.resource_spans[0].resource.as_ref().unwrap();
    assert_eq!(attribute(&resource.attributes, "service.name"), "svcops");
    assert_eq!(svcops.lines("write")[0]["span"]["span_id"], hex(&collector.spans()[0].span_id));
}

#[tokio::test]
async fn a_collector_that_wants_a_client_certificate_gets_it() {
    let (ca, files) = (Ca::new(), tempfile::tempdir().unwrap());
    let (certificate, key) = ca.issue();
    let [authority, certificate, key] = [("ca", ca.pem()), ("crt", certificate), ("key", key)].map(|(name, pem)| {
        std::fs::write(files.path().join(name), pem).unwrap();
        files.path().join(name).to_str().unwrap().to_owned()
    });
    for protocol in ["http/protobuf", "grpc"] {
        let collector = Collector::start().await;
        let url = format!("https://localhost:{}", mutual_tls_front(&ca, collector.port).await);
        let variables = [
            (ENDPOINT, url.as_str()),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol),
            ("OTEL_EXPORTER_OTLP_CERTIFICATE", &authority),
            ("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", &certificate),
            ("OTEL_EXPORTER_OTLP_TRACES_CLIENT_KEY", &key),
        ];
        let svcops = one_write(&variables).await;
        assert_eq!(collector.spans().len(), 1, "{protocol}: {}", svcops.log());
        let keyless = one_write(&variables[..4]).await;
        assert!(keyless.log().contains("CLIENT_KEY go together"), "{}", keyless.log());
    }
}

#[tokio::test]
async fn a_timeout_of_zero_is_no_limit() {
    for protocol in ["http/protobuf", "grpc"] {
        // It never answers, so an export with any short limit fails before svcops gives up on it at the exit.
        let hung = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", hung.local_addr().unwrap());
        for (timeout, failures) in [("0", 0), ("1", 1)] {
            let settings = [("OTEL_EXPORTER_OTLP_PROTOCOL", protocol), ("OTEL_EXPORTER_OTLP_TIMEOUT", timeout)];
            let svcops = one_write(&[&settings[..], &[(ENDPOINT, &url)]].concat()).await;
            assert_eq!(svcops.lines("cannot export spans").len(), failures, "{settings:?}: {}", svcops.log());
        }
    }
}

#[tokio::test]
async fn nothing_is_sent_when_the_export_is_off_or_misconfigured() {
    let collector = Collector::start().await;
    for (variable, complaints) in [
        (("OTEL_SDK_DISABLED", "true"), 0),
        (("OTEL_TRACES_EXPORTER", "none"), 0),
        (("OTEL_TRACES_EXPORTER", "zipkin"), 1),
        (("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"), 1),
    ] {
        let svcops = one_write(&[(ENDPOINT, &collector.url()), variable]).await;
        assert_eq!(svcops.lines("spans are not exported").len(), complaints, "{variable:?}");
        assert!(collector.exports().is_empty(), "{variable:?}");
    }
}

#[tokio::test]
async fn a_collector_that_hangs_holds_up_neither_calls_nor_the_exit() {
    let hung = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let svcops = one_write(&[(ENDPOINT, &format!("http://{}", hung.local_addr().unwrap()))]).await;
    assert_eq!(svcops.lines("the last spans were not exported").len(), 1, "{}", svcops.log());
}

#[tokio::test]
async fn the_api_server_is_told_of_the_exported_span() {
    let collector = Collector::start().await;
    let api_server = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let kubeconfig = tempfile::NamedTempFile::new().unwrap();
    let settings = serde_json::json!({
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": format!("http://{}", api_server.local_addr().unwrap())}}],
    });
    std::fs::write(&kubeconfig, settings.to_string()).unwrap();
    let dns = dns::Dns::start().await;
    let mut command = tokio::process::Command::new(binary::SVCOPS);
    command.args(["serve", "--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0", "--log-format=json"]);
    command.arg(format!("--dns-server={}", dns.address)).arg("--kubeconfig").arg(kubeconfig.path());
    command.env_clear().env(ENDPOINT, collector.url());
    let mut svcops = Process::listening(command).await;

    // It hangs up on every request, and keeps the first trace context that it sees.
    let overheard = tokio::spawn(async move {
        loop {
            let mut lines = BufReader::new(api_server.accept().await.unwrap().0).lines();
            let mut context = Vec::new();
            while let Some(line) = lines.next_line().await.ok().flatten().filter(|line| !line.is_empty()) {
                context.extend(Some(line).filter(|line| line.starts_with("trace")));
            }
            if !context.is_empty() {
                context.sort();
                return context;
            }
        }
    });
    let request = pb::GetServiceRequest { namespace: "shop".into(), name: "web".into() };
    connect(svcops.address).await.get_service(traced(request)).await.unwrap_err();
    stop(&mut svcops).await;

    let span = &collector.spans()[0];
    let overheard = tokio::time::timeout(PATIENCE, overheard).await.unwrap().unwrap();
    assert_eq!(
        overheard,
        [format!("traceparent: 00-{TRACE}-{}-01", hex(&span.span_id)), format!("tracestate: {STATE}")]
    );
    assert_eq!(span.status.as_ref().unwrap().message, "CLUSTER_UNREACHABLE");
}

async fn callers_are_named_and_no_token_is_in_any_log_line_metric_or_span(w: World) {
    w.grant(&["get", "list", "create", "patch", "delete"], &["services"]).await;
    let collector = Collector::start().await;
    let (kubeconfig, dns) = (w.plane().kubeconfig("svcops"), w.dns.address.to_string());
    let flags = ["--kubeconfig", &kubeconfig, "--dns-server", &dns, "--auth=caller", "--namespace", &w.ns];
    let mut svcops = Process::serve_with(&flags, &[(ENDPOINT, &collector.url()), ("RUST_LOG", "trace")]).await;
    let mut client = connect(svcops.address).await;
    let tokens = ["alice-token", "bob-token", "wrong-token", "malformed token"];
    for token in tokens {
        every_rpc(client.clone(), &w.ns, token).await;
    }
    client.get_service(as_user("", pb::GetServiceRequest::default())).await.unwrap_err();
    let metrics = svcops.metrics().await;
    stop(&mut svcops).await;

    assert_eq!(svcops.lines("write")[0]["caller"], "alice");
    let failures = svcops.lines("a call failed");
    for (caller, reason) in [("bob", "FORBIDDEN"), ("127.0.0.1", "BAD_CREDENTIALS")] {
        assert!(failures.iter().any(|line| line["caller"] == caller && line["reason"] == reason), "{failures:?}");
    }
    assert!(metrics.contains(r#"svcops_errors_total{rpc="GetService",reason="BAD_CREDENTIALS"} 3"#), "{metrics}");
    assert!(collector.spans().iter().any(|span| attribute(&span.attributes, "svcops.caller") == "alice"));

    let own_settings = kube::config::Kubeconfig::read_from(&kubeconfig).unwrap();
    let own_token = own_settings.auth_infos[0].auth_info.clone().unwrap().token.unwrap();
    let everything = format!("{}{metrics}{:?}", svcops.log(), collector.exports());
    for token in tokens.into_iter().chain([secrecy::ExposeSecret::expose_secret(&own_token)]) {
        assert_eq!(everything.lines().find(|line| line.contains(token)), None);
    }
}
