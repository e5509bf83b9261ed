//! Exports, with a real API server and DNS server, and the test as the controller.

use std::time::Duration;

use svcops::pb::ExportState;
use tonic::Code;

use crate::support::*;

on_both!(only_an_existing_service_with_ips_can_be_exported);
on_real!(
    an_export_returns_all_addresses_and_is_owned_by_its_service,
    a_record_is_noticed_despite_a_long_negative_ttl,
    a_timeout_shows_both_dns_and_the_conditions,
    a_conflict_is_a_warning,
    a_service_with_no_ready_endpoint_is_exported_with_a_warning,
    a_final_refusal_fails_at_once_and_a_passing_one_does_not,
    a_cluster_id_is_part_of_the_name,
    a_dns_server_that_is_down_is_named,
);

async fn prepare(w: &World) {
    w.install_exports().await;
    w.pod("web-0", "app=web", true).await;
    w.ensure(web("ClusterIP")).await;
    w.wait("web", 60.0, by_endpoints()).await.unwrap();
}

fn unconfirmed(request: &mut svcops::pb::ExportServiceRequest) {
    request.require_confirmed = Some(false);
}

async fn only_an_existing_service_with_ips_can_be_exported(w: World) {
    w.install_exports().await;
    refused(w.export(5.0, |_| ()).await, Code::NotFound, "SERVICE_NOT_FOUND", "web");
    w.ensure(web("ExternalName")).await;
    refused(w.export(5.0, |_| ()).await, Code::FailedPrecondition, "EXPORT_INVALID", "ExternalName");
    assert_eq!(w.count().await.1, 1);
}

async fn an_export_returns_all_addresses_and_is_owned_by_its_service(w: World) {
    prepare(&w).await;
    let controller = async {
        w.answer_export(&["Valid/True/Valid", "Ready/True/Exported"]).await;
        w.dns.publish(&w.export_name(), &["2001:db8::1", "198.51.100.10", "198.51.100.9"]).await;
    };
    let response = tokio::join!(w.export(60.0, |_| ()), controller).0.unwrap();
    assert_eq!((response.export.as_ref().unwrap().state(), response.warnings), (ExportState::Exported, vec![]));

    w.count().await;
    let again = w.export(60.0, |_| ()).await.unwrap().export.unwrap();
    assert_eq!((again.dns_name, again.conditions.len(), w.count().await.1), (w.export_name(), 2, 0));
    assert_eq!(again.ips, ["198.51.100.9", "198.51.100.10", "2001:db8::1"]);
    assert_eq!(
        w.plane().get(&w.export_path()).await.unwrap()["metadata"]["ownerReferences"][0]["uid"],
        w.read("web").await.unwrap()["metadata"]["uid"]
    );
}

async fn a_record_is_noticed_despite_a_long_negative_ttl(w: World) {
    prepare(&w).await;
    refused(w.export(2.0, unconfirmed).await, Code::DeadlineExceeded, "EXPORT_PENDING", "NXDOMAIN");
    let publish = async {
        w.until_waiting(1).await;
        w.dns.publish(&w.export_name(), &["198.51.100.1"]).await;
    };
    // A resolver that kept the NXDOMAIN would go on believing it for 30 s.
    let response = tokio::join!(w.export(8.0, unconfirmed), publish).0.unwrap();
    assert_eq!(response.export.unwrap().state(), ExportState::Pending);
    assert!(response.warnings[0].contains("another cluster may be the one answering"), "{:?}", response.warnings);
}

async fn a_timeout_shows_both_dns_and_the_conditions(w: World) {
    prepare(&w).await;
    refused(w.export(2.0, |_| ()).await, Code::DeadlineExceeded, "EXPORT_PENDING", "no controller has answered");
    w.answer_export(&["Ready/True/Exported"]).await;

    let mut request = tonic::Request::new(svcops::pb::ExportServiceRequest {
        namespace: w.ns.clone(),
        name: "web".into(),
        ..Default::default()
    });
    request.set_timeout(Duration::from_secs(5));
    let status =
        refused(w.client().export_service(request).await, Code::DeadlineExceeded, "EXPORT_PENDING", &w.export_name());
    assert!(
        status.message().contains("NXDOMAIN") && status.message().contains("Ready=True (Exported"),
        "{}",
        status.message()
    );
    assert!(w.plane().get(&w.export_path()).await.is_some());
}

async fn a_conflict_is_a_warning(w: World) {
    prepare(&w).await;
    w.just_export().await;
    w.answer_export(&["Valid/True/Valid", "Conflict/True/PortConflict"]).await;
    w.dns.publish(&w.export_name(), &["198.51.100.1"]).await;
    let warnings = w.export(60.0, |_| ()).await.unwrap().warnings;
    assert!(warnings.len() == 1 && warnings[0].contains("PortConflict"), "{warnings:?}");
}

async fn a_service_with_no_ready_endpoint_is_exported_with_a_warning(w: World) {
    w.install_exports().await;
    w.ensure(web("NodePort")).await;
    let response = tokio::join!(w.export(60.0, |r| r.skip_dns = true), w.answer_export(&["Ready/True/"])).0.unwrap();
    assert!(response.warnings.len() == 1 && response.warnings[0].contains("no ready endpoint"), "{response:?}");
    assert_eq!(
        response.export.unwrap().ports,
        [svcops::pb::ServicePort { protocol: "TCP".into(), ..port("http", 80) }]
    );
}

async fn a_final_refusal_fails_at_once_and_a_passing_one_does_not(w: World) {
    prepare(&w).await;
    let result = tokio::join!(w.export(3.0, |_| ()), w.answer_export(&["Valid/False/NoService"])).0;
    refused(result, Code::DeadlineExceeded, "EXPORT_PENDING", "NoService");

    let refuse = async {
        w.until_waiting(1).await;
        w.answer_export(&["Valid/True/Valid", "Valid/False/RestrictedNamespace"]).await;
    };
    let result = tokio::join!(tokio::time::timeout(PATIENCE, w.export(3600.0, |_| ())), refuse).0.unwrap();
    refused(result, Code::FailedPrecondition, "EXPORT_INVALID", "says the controller");
}

async fn a_cluster_id_is_part_of_the_name(w: World) {
    prepare(&w).await;
    w.dns.publish(&w.export_name(), &["198.51.100.1"]).await;
    w.dns.publish(&format!("east.{}", w.export_name()), &["198.51.100.2"]).await;
    assert_eq!(
        w.export(60.0, |r| (r.cluster_id, r.require_confirmed) = ("east".into(), Some(false)))
            .await
            .unwrap()
            .export
            .unwrap()
            .ips,
        ["198.51.100.2"]
    );
}

async fn a_dns_server_that_is_down_is_named(w: World) {
    prepare(&w).await;
    let silent = tokio::net::UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let w = w.replica(&["--dns-server", &silent.local_addr().unwrap().to_string()]).await;
    refused(w.export(2.0, unconfirmed).await, Code::DeadlineExceeded, "EXPORT_PENDING", "DNS server");
    assert_eq!(
        w.export(2.0, |r| (r.skip_dns, r.require_confirmed) = (true, Some(false))).await.unwrap().export.unwrap().ips,
        [""; 0]
    );
}
