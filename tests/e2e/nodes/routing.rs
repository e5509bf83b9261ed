//! Each warning about routing is held against real traffic.

use serde_json::json;

use super::support::*;
use crate::support::{workloads::Kind, *};

on_nodes!(
    a_slice_whose_port_has_another_name_carries_nothing,
    a_published_dead_pod_gets_traffic,
    the_first_of_two_ports_with_one_name_gets_the_traffic,
    another_proxys_service_and_an_ip_for_a_name_do_not_answer,
    only_one_of_two_services_gets_an_external_ip,
    a_headless_service_answers_at_its_named_ports_number,
);

async fn a_slice_whose_port_has_another_name_carries_nothing(w: &World) {
    w.deploy(&web_app().running("exec httpd -f -p 80 -h /www")).await;
    w.pod_where("it has an IP", |pod| pod["status"]["podIP"].is_string()).await;
    let endpoints = json!([{"addresses": [w.pods().await[0]["status"]["podIP"]]}]);
    for (name, port_name) in [("right", "http"), ("wrong", "web")] {
        w.ensure(
            service(name, "ClusterIP").with(|spec| (spec.selector, spec.ports) = (map(""), vec![port(port_name, 80)])),
        )
        .await;
        w.slice(name, name, "IPv4", endpoints.clone()).await;
    }
    w.until_proxied().await;
    w.svcops("status right wrong")
        .await
        .expect(1, &["right  1/1", "wrong  0/0", "NO_ENDPOINTS", "under the name \"web\""]);
    assert!(w.answers(&w.dns_name("right")).await && !w.answers(&w.dns_name("wrong")).await);
}

async fn a_published_dead_pod_gets_traffic(w: &World) {
    let script = format!("[ $HOSTNAME = web-0 ] && {SERVE}; sleep 600");
    w.deploy(&app(Kind::StatefulSet, "web").replicas(2).running(&script).probed()).await;
    w.ensure(in_front_of("web").with(|spec| spec.publish_not_ready_addresses = true)).await;
    w.status_saying("1 of 2 endpoints is not ready, and still gets traffic").await;
    w.until_answered(&w.dns_name("web")).await;
    until("a request goes to the dead Pod", async || !w.answers(&w.dns_name("web")).await).await;
}

async fn the_first_of_two_ports_with_one_name_gets_the_traffic(w: &World) {
    let mut app = web_app();
    let agent = json!({"name": "agent", "image": "busybox:1", "command": shell("sleep 600"), "ports": [{"name": "http", "containerPort": 9000}]});
    app.pod["containers"].as_array_mut().unwrap().insert(0, agent);
    w.deploy(&app).await;
    w.ensure(web("ClusterIP").with(|spec| spec.ports = vec![named_target("http", 80, "http")])).await;
    w.status_saying("NOT_LISTENING").await.expect(1, &["TARGET_PORT_AMBIGUOUS", "goes to 9000 of the container agent"]);
    w.until_proxied().await;
    assert!(!w.answers(&w.dns_name("web")).await);
}

async fn another_proxys_service_and_an_ip_for_a_name_do_not_answer(w: &World) {
    w.deploy(&web_app()).await;
    w.ensure(svcops::pb::ServiceDefinition {
        labels: map("service.kubernetes.io/service-proxy-name=mesh"),
        ..in_front_of("web")
    })
    .await;
    w.svcops("wait web").await.expect(0, &["OTHER_SERVICE_PROXY"]);
    let ip = w.pods().await[0]["status"]["podIP"].as_str().unwrap().to_owned();
    w.ensure(service("alias", "ExternalName").with(|spec| spec.external_name.clone_from(&ip))).await;
    w.svcops("wait alias").await.expect(0, &["EXTERNAL_NAME_IS_IP"]);
    w.until_proxied().await;
    w.until_answered(&format!("{ip}:8080")).await;
    assert!(!w.answers(&w.dns_name("web")).await && !w.answers(&format!("{}:8080", w.dns_name("alias"))).await);
}

async fn only_one_of_two_services_gets_an_external_ip(w: &World) {
    const IP: &str = "198.18.0.77";
    w.deploy(&web_app()).await;
    w.deploy(&app(Kind::Deployment, "other").running("echo other >/tmp/index.html; exec httpd -f -p 8080 -h /tmp"))
        .await;
    for name in ["web", "other"] {
        w.ensure(in_front_of(name).with(|spec| spec.external_ips = strings(&[IP]))).await;
    }
    w.svcops("wait")
        .await
        .expect(0, &["EXTERNAL_IP_SHARED: the Service web has", "EXTERNAL_IP_SHARED: the Service other has"]);
    w.until_proxied().await;
    let pages = futures::future::join_all([(); 6].map(|()| w.page_at(IP))).await;
    assert!(pages.iter().all(|page| !page.is_empty() && *page == pages[0]), "{pages:?}");
}

async fn a_headless_service_answers_at_its_named_ports_number(w: &World) {
    w.deploy(&web_app()).await;
    w.ensure(web("headless").with(|spec| spec.ports = vec![named_target("http", 80, "http")])).await;
    let address = format!("{}:8080", w.dns_name("web"));
    w.svcops("wait").await.expect(0, &[&address]);
    w.until_answered(&address).await;
}
