//! The ServiceExport API as it comes, goes and differs between clusters.

use serde_json::json;
use svcops::pb::{ExportState, Outcome};
use tonic::Code;

use crate::support::{mcs::CRDS, plane::Plane, *};

on_both!(an_export_can_be_read_and_undone);
on_real!(an_export_left_by_an_earlier_service_is_replaced_and_a_held_one_is_terminating);

async fn an_export_can_be_read_and_undone(w: World) {
    w.install_exports().await;
    w.ensure(web("ClusterIP").annotated("simulator.svcops/state=export-pending")).await;
    assert_eq!((w.get_export().await.state(), w.unexport().await), (ExportState::NotExported, Outcome::Absent));
    w.just_export().await;
    let export = w.get_export().await;
    assert_eq!((export.state(), export.dns_name), (ExportState::Pending, w.export_name()));
    assert_eq!((w.unexport().await, w.get_export().await.state()), (Outcome::Deleted, ExportState::NotExported));
}

async fn an_export_left_by_an_earlier_service_is_replaced_and_a_held_one_is_terminating(w: World) {
    w.install_exports().await;
    for _ in 0..5 {
        w.delete_app("web", |_| ()).await.unwrap();
        let uid = w.ensure(web("ClusterIP")).await.live().uid.clone();
        w.just_export().await;
        assert_eq!(w.plane().get(&w.export_path()).await.unwrap()["metadata"]["ownerReferences"][0]["uid"], uid);
    }
    w.plane().patch(&w.export_path(), json!({"metadata": {"finalizers": ["example.com/hold"]}})).await;
    assert_eq!(w.unexport().await, Outcome::Terminating);
}

#[tokio::test]
#[ignore = "needs a control plane: run scripts/test-real"]
async fn the_served_version_is_found_whenever_it_is_installed() {
    let w = World::on(Plane::private().await).await;
    w.ensure(web("ClusterIP")).await;
    w.dns.publish(&w.export_name(), &["198.51.100.1"]).await;
    // The preferred group is served, but not for exports.
    w.plane().install_crd("multicluster.x-k8s.io", "v1beta1", "ServiceImport").await;

    for (group, version) in
        [("net.gke.io", "v1"), ("multicluster.x-k8s.io", "v1alpha1"), ("multicluster.x-k8s.io", "v1beta1")]
    {
        refused(w.export(60.0, |_| ()).await, Code::FailedPrecondition, "MCS_NOT_INSTALLED", "install");
        assert_eq!((w.get_export().await.state(), w.unexport().await), (ExportState::NotExported, Outcome::Absent));

        w.plane().install_crd(group, version, "ServiceExport").await;
        assert_eq!(
            w.export(4.0, |r| r.require_confirmed = Some(false)).await.unwrap().export.unwrap().ips,
            ["198.51.100.1"]
        );
        let path = format!("/apis/{group}/{version}/namespaces/{}/serviceexports/web/status", w.ns);
        w.plane().patch(&path, json!({"status": {"conditions": [{"type": "Valid", "status": "True"}]}})).await;
        assert_eq!((w.get_export().await.state(), w.unexport().await), (ExportState::Exported, Outcome::Deleted));

        let (crd, api) = (format!("{CRDS}/serviceexports.{group}"), format!("/apis/{group}/{version}"));
        w.plane().delete(&crd).await;
        let listed = async || {
            w.plane()
                .send("GET", &api, &json!(null))
                .await
                .is_ok_and(|list| list.to_string().contains("serviceexports"))
        };
        until("the CRD is gone", async || w.plane().get(&crd).await.is_none() && !listed().await).await;
    }
}
