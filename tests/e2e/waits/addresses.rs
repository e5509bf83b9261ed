//! Which address is preferred, and the routes in front of it. Whatever connects is simulated here, and real under `nodes`.

use serde_json::{Value, json};
use svcops::pb::{self, AddressKind, ReadinessPolicy};
use tonic::Code;

use crate::support::{cli::manifest, table::causes, *};

on_both!(the_preferred_address_is_the_one_that_clients_use, a_policy_that_makes_no_sense_is_refused);
on_real!(
    a_headless_services_named_port_has_its_pods_number,
    an_ingress_gives_its_url_or_is_broken,
    routes_that_may_not_be_read_fail_only_those_who_name_them,
    a_shared_external_ip_is_named_only_to_those_who_may_see_the_other,
);

pub fn reaching(kind: AddressKind, path: &str) -> ReadinessPolicy {
    ReadinessPolicy { reach: Some(pb::Reach { kind: kind.into(), http_path: path.into() }), ..Default::default() }
}

/// Each path has the Service and the port that it leads to.
pub fn ingress(name: &str, host: &str, paths: &[(&str, &str, i32)]) -> Value {
    let path = |(path, service, port): &(&str, &str, i32)| json!({"path": path, "pathType": "Prefix", "backend": {"service": {"name": service, "port": {"number": port}}}});
    let rule = json!({"host": host, "http": {"paths": paths.iter().map(path).collect::<Value>()}});
    json!({"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": {"name": name}, "spec": {"rules": [rule]}})
}

async fn the_preferred_address_is_the_one_that_clients_use(w: World) {
    for (name, ports, preferred, is_web) in [
        ("redis", vec![port("http-metrics", 9121), port("redis", 6379)], 6379, false),
        ("rabbit", vec![port("amqp", 5672), port("http-stats", 15672)], 5672, false),
        ("otel", vec![udp("jaeger", 6831), port("otlp", 4317)], 4317, false),
        ("shop", vec![port("grpc", 9000), port("https", 8443)], 8443, true),
        ("api", vec![port("grpc", 9000), port("metrics", 9090), port("web", 8080)], 9000, false),
        ("plain", vec![port("", 80)], 80, true),
        ("exporter", vec![port("metrics", 9100)], 9100, true),
    ] {
        let definition = service(name, "ClusterIP").with(|spec| spec.ports = ports);
        let result = w.try_ensure(definition, |request| request.app = name.into()).await.unwrap();
        let chosen: Vec<_> = result.live().addresses.iter().filter(|address| address.preferred).collect();
        let [chosen] = chosen[..] else { panic!("{name}: {chosen:?}") };
        assert_eq!(
            (chosen.kind(), chosen.port, chosen.url.ends_with(&chosen.address)),
            (AddressKind::ClusterDns, preferred, is_web),
            "{name}"
        );
    }
    let host = |name| format!("{name}.{}.svc.cluster.local", w.ns);
    w.cli()
        .expect(&[
            ("wait redis --min-ready 0", 0, &format!("{}:6379\n also :9121 http-metrics\n", host("redis")), ""),
            ("status otel --min-ready 0", 0, ":4317\n also :6831/UDP jaeger\n", ""),
            ("wait shop --min-ready 0", 0, &format!("https://{}:8443", host("shop")), ""),
            ("find --app redis --url", 1, "", "has no URL"),
            ("find --app api --url", 0, &format!("http://{}:8080\n", host("api")), ""),
            ("find --app exporter --url", 0, &format!("http://{}:9100\n", host("exporter")), ""),
        ])
        .await;
}

async fn a_policy_that_makes_no_sense_is_refused(w: World) {
    for path in ["healthz", "/a b", "/a\r\nHost: other"] {
        bad_field(w.check("web", reaching(AddressKind::Unspecified, path)).await, "policy.reach.http_path");
    }
    for warning in ["NOT_LISTENING", "NOT_PROBED", "ROUTES_NOT_READ"] {
        bad_field(
            w.check("web", ReadinessPolicy { block_on: strings(&[warning]), probe: Some(false), ..Default::default() })
                .await,
            "policy.block_on",
        );
    }
    assert_eq!(w.count().await, (0, 0));
}

async fn a_headless_services_named_port_has_its_pods_number(w: World) {
    let _kubelet = w.run_workloads().await;
    let ports = json!([{"name": "http", "containerPort": 8080}]);
    w.deploy(&workloads::Workload::new(workloads::Kind::Deployment, "web").container("ports", ports)).await;
    w.ensure(web("headless").with(|spec| spec.ports = vec![named_target("http", 80, "http")])).await;
    let address = format!("web.{}.svc.cluster.local:8080", w.ns);
    assert_eq!(w.ready("web").await.addresses(AddressKind::ClusterDns), [&address]);
    w.make_alice_its_admin().await;
    w.cli_of_alice().expect(&[("find --app web --address", 0, &address, "")]).await;
}

async fn an_ingress_gives_its_url_or_is_broken(w: World) {
    w.pod("web-0", "app=web", true).await;
    w.ensure(web("ClusterIP")).await;
    let cli = w.cli();
    cli.expect(&[("find --app web --url", 0, &format!("http://web.{}.svc.cluster.local:80\n", w.ns), "")]).await;

    let mut front = ingress("front", "shop.example", &[("/api", "web", 80)]);
    front["spec"]["tls"] = json!([{"hosts": ["shop.example"]}]);
    let release = format!(
        "{}---\n{front}\n---\n{}\n",
        manifest("web", 80, ""),
        ingress("admin", "admin.example", &[("/", "web", 8080)])
    );
    w.apply(&release).await;
    cli.write("release.yaml", release);
    let verdict = w.wait("web", 60.0, ReadinessPolicy { routes: true, ..by_endpoints() }).await.unwrap();
    assert_eq!(
        verdict.routes,
        [pb::Route {
            url: "https://shop.example/api".into(),
            object: "Ingress/front".into(),
            port_name: "http".into()
        }]
    );
    assert!(
        table::is_only(&verdict.warnings, "ROUTE_BROKEN", "Ingress/admin", &["port 8080", "only 80 (http)"]),
        "{verdict:?}"
    );
    assert_eq!(w.ready("web").await.routes, []);
    cli.expect(&[
        ("find --app web --url", 0, "https://shop.example/api\n", "Ingress/admin"),
        ("wait web", 0, "https://shop.example/api Ingress/front", ""),
        ("wait -f release.yaml --fail-fast 1s", 1, "✗ Ingress/admin 0/1 ROUTE_BROKEN", "(STUCK)"),
        ("status --routes", 1, "✓ Ingress/front 1/1 https://shop.example/api", ""),
        ("wait -f release.yaml --skip Ingress/admin", 0, "✓ Ingress/front", ""),
        ("status web --routes", 1, "✗ web 1/1 ROUTE_BROKEN", ""),
        ("status HTTPRoute/front", 1, "OBJECT_NOT_FOUND", ""),
    ])
    .await;

    // A Service that is still to come is waited for.
    w.apply(&ingress("later", "later.example", &[("/", "later", 80)]).to_string()).await;
    let create = async {
        tokio::time::sleep(std::time::Duration::from_secs(3)).await;
        w.ensure(service("later", "ClusterIP")).await;
    };
    tokio::join!(cli.expect(&[("wait Ingress/later --fail-fast 1s", 0, "http://later.example/", "")]), create);
}

async fn routes_that_may_not_be_read_fail_only_those_who_name_them(w: World) {
    w.ensure(web("ClusterIP")).await;
    w.apply(&ingress("front", "shop.example", &[("/", "web", 80)]).to_string()).await;
    w.grant(&["list", "watch"], &["services", "endpointslices"]).await;
    let cli = w.cli_of_alice();
    let plain = cli.run("wait web --min-ready 0 --no-rollout").await;
    assert!(plain.exit == 0 && !plain.stdout.contains("ROUTE"), "{plain:?}");
    // The cluster has no Gateway API, so nothing is missed of that.
    cli.expect(&[
        ("find --app web --url", 0, "http://web.", "as the Ingresses could not be looked up"),
        ("wait Ingress/front", 2, "", "FORBIDDEN"),
    ])
    .await;
}

async fn a_shared_external_ip_is_named_only_to_those_who_may_see_the_other(w: World) {
    let (other, ip) = (World::real().await, format!("198.51.100.{}", free_node_port() % 100));
    for world in [&w, &other] {
        world.ensure(web("ClusterIP").with(|spec| spec.external_ips = vec![ip.clone()])).await;
    }
    w.make_alice_its_admin().await;
    w.cli()
        .expect(&[("status --min-ready 0", 0, &format!("EXTERNAL_IP_SHARED: the Service {}/web", other.ns), "")])
        .await;
    let hers = w.cli_of_alice().run("status --min-ready 0").await;
    assert!(hers.exit == 0 && !hers.stdout.contains("warning"), "{hers:?}");
}

#[tokio::test]
async fn the_simulator_is_probed_and_reached_and_has_routes() {
    let closed = World::memory().await;
    let w = closed.replica(&["--allow-reach", "--reach-cidr=203.0.113.0/24"]).await;
    for state in ["ready", "not-listening", "not-probed", "unreachable", "route", "route-broken"] {
        w.ensure(service(state, "LoadBalancer").annotated(&format!("simulator.svcops/state={state}"))).await;
    }
    let probing = ReadinessPolicy { probe: Some(true), fail_fast: seconds(0.1), ..Default::default() };
    let stuck = refused(
        w.wait("not-listening", 60.0, probing.clone()).await,
        Code::FailedPrecondition,
        "STUCK",
        "nothing listens",
    );
    assert_eq!(found(&causes(&detail(&stuck))), ["NOT_LISTENING"]);
    assert_eq!(found(&w.wait("not-probed", 60.0, probing).await.unwrap().warnings), ["NOT_PROBED"]);

    for kind in [AddressKind::ClusterDns, AddressKind::ClusterIp, AddressKind::NodePort, AddressKind::LoadBalancer] {
        w.wait("ready", 60.0, reaching(kind, "/")).await.unwrap();
        assert_eq!(reasons(&w.check("unreachable", reaching(kind, "")).await.unwrap()), ["UNREACHABLE"], "{kind:?}");
    }
    refused(
        closed.wait("ready", 60.0, reaching(AddressKind::ClusterIp, "")).await,
        Code::PermissionDenied,
        "REACH_REFUSED",
        "--allow-reach",
    );
    w.ensure(service("dns", "ClusterIP").with(|spec| spec.ports = vec![udp("dns", 53)])).await;
    let ports = vec![port("grpc", 9000), port("metrics", 9090), port("web", 8080)];
    w.ensure(
        service("api", "ClusterIP").with(|spec| spec.ports = ports).annotated("simulator.svcops/state=unreachable"),
    )
    .await;
    w.cli()
        .expect(&[
            ("wait api --reach=/healthz --timeout 1s", 1, ":8080/healthz is silent", "NOT_READY"),
            ("wait api --reach --timeout 1s", 1, ":9000 is silent", "NOT_READY"),
            ("wait ready route --strict --settle 0s --reach", 0, "https://route.shop.example/ Ingress/route", ""),
            ("wait unreachable --reach=/healthz --timeout 3s", 1, ":80/healthz is silent", "NOT_READY"),
            ("wait dns --reach", 0, "NOT_REACHED", ""),
            ("status ready --reach --reach-kind external-ip", 1, "it has no external IP to try", ""),
            ("status --strict", 1, "✗ Ingress/route-broken", ""),
            ("wait ready --reach=healthz", 2, "", "must begin with /"),
            ("wait ready --reach /healthz", 2, "", "--reach=/healthz"),
            ("wait route-broken --strict --fail-fast 1s", 1, "ROUTE_BROKEN", "(STUCK)"),
        ])
        .await;

    let mend = async {
        w.until_waiting(1).await;
        w.ensure(service("unreachable", "LoadBalancer")).await;
    };
    tokio::join!(w.wait("unreachable", 60.0, reaching(AddressKind::ClusterIp, "")), mend).0.unwrap();
}

#[tokio::test]
async fn a_service_that_is_a_hook_is_judged_only_if_it_is_there() {
    let w = World::memory().await;
    w.ensure(web("ClusterIP")).await;
    let cli = w.cli();
    cli.write(
        "release.yaml",
        [manifest("web", 80, ""), manifest("stub", 80, "annotations: {helm.sh/hook: post-install},")].join("---\n"),
    );
    cli.expect(&[
        ("wait -f release.yaml --timeout 10s", 0, "✓ web", ""),
        ("status -f release.yaml", 0, "✓ web", "not checked: Service/stub (not found)"),
    ])
    .await;

    w.ensure(service("stub", "ClusterIP").annotated("simulator.svcops/state=crashing")).await;
    cli.expect(&[("status -f release.yaml", 1, "✗ stub", "")]).await;
    let mut wait = cli.command("wait -f release.yaml").spawn().unwrap();
    // Its first line of progress.
    tokio::io::AsyncReadExt::read_u8(wait.stderr.as_mut().unwrap()).await.unwrap();
    w.remove("stub").await;
    let ran = cli::Ran::of(wait).await;
    assert!(ran.exit == 0 && !ran.stdout.contains("stub"), "{ran:?}");
}

#[tokio::test]
async fn a_bare_pod_is_named_as_unchecked_unless_it_is_served_or_a_test() {
    let w = World::memory().await;
    w.ensure(web("ClusterIP")).await;
    let pod = |metadata: &str| format!("---\n{{apiVersion: v1, kind: Pod, metadata: {{{metadata}}}}}\n");
    let pods =
        ["name: alone", "name: served, labels: {app: web}", "name: test, annotations: {helm.sh/hook: test}"].map(pod);
    let cli = w.cli();
    cli.write("release.yaml", manifest("web", 80, "") + &pods.concat());
    cli.expect(&[("wait -f release.yaml --workloads", 0, "✓ web", "not checked: Pod/alone\n")]).await;
}
