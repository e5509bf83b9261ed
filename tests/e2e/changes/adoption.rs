//! Taking a Service over from Helm, Argo CD, Flux or a controller, and living beside their copies.

use serde_json::{Value, json};
use svcops::pb::{self, LabelScheme, Outcome::*, ensure_service_request::Source};
use tonic::Code;

use crate::support::*;

on_both!(
    adoption_claims_only_what_it_adds_or_changes,
    each_tool_is_named_until_it_lets_go,
    a_tools_marks_in_a_definition_mean_nothing,
    another_controllers_copy_is_found_past_and_spared,
    a_service_whose_controller_svcops_set_is_pruned,
);

/// Of a kind that the cluster does not serve, so that the garbage collector leaves what it owns.
fn controller() -> Value {
    json!([{"apiVersion": "example.com/v1", "kind": "Scaler", "name": "web", "uid": "u-1", "controller": true}])
}

async fn adoption_claims_only_what_it_adds_or_changes(w: World) {
    w.insert("web", "team=a,tier=old").await;
    let theirs = json!({"argocd.argoproj.io/tracking-id": "shop:/Service:shop/web", "service.beta.kubernetes.io/aws-load-balancer-type": "nlb"});
    w.edit("web", json!({"metadata": {"annotations": theirs}})).await;
    let copy = w.manifest_of("web").await.replace("\"tier\":\"old\"", "\"tier\":\"new\",\"added\":\"1\"");
    let adopt = async || {
        let source = Some(Source::Manifest(copy.clone()));
        w.try_ensure(web(""), |r| (r.source, r.adopt, r.allow) = (source, true, strings(&["STILL_MANAGED"])))
            .await
            .unwrap()
            .outcome()
    };
    assert_eq!([adopt().await, adopt().await], [Updated, Unchanged]);

    let mut live = w.force(web("")).await.service.unwrap();
    live.labels.retain(|key, _| !key.starts_with("svcops/"));
    live.annotations.remove("svcops/managed");
    assert_eq!((live.labels, json!(live.annotations)), (map("team=a"), theirs));
}

async fn each_tool_is_named_until_it_lets_go(w: World) {
    let null_each = |marks: &Value| match marks {
        Value::Object(keys) => keys.keys().map(|key| (key.clone(), Value::Null)).collect(),
        _ => Value::Null,
    };
    for (name, field, marks, words) in [
        ("helm", "annotations", json!({"meta.helm.sh/release-name": "shop"}), "Helm (release \"shop\")"),
        (
            "argo",
            "annotations",
            json!({"argocd.argoproj.io/tracking-id": "shop:/Service:a/b"}),
            "Argo CD (application \"shop\")",
        ),
        ("argo2", "labels", json!({"app.kubernetes.io/instance": "shop"}), "Argo CD (application \"shop\")"),
        ("flux", "labels", json!({"kustomize.toolkit.fluxcd.io/name": "apps"}), "Flux (Kustomization \"apps\")"),
        ("owned", "ownerReferences", controller(), "Scaler"),
    ] {
        w.insert(name, "").await;
        let manager = if name == "argo2" { "argocd-controller" } else { "some-tool" };
        let spec = json!({"selector": {"app": name}, "ports": [{"name": "http", "port": 80}]});
        w.edit_as(manager, name, json!({"metadata": {field: marks}, "spec": spec})).await;
        refused(w.try_ensure(service(name, ""), |_| ()).await, Code::FailedPrecondition, "NOT_OWNED", words);
        let guarded = w.try_ensure(service(name, ""), |r| r.adopt = true).await;
        refused(guarded, Code::FailedPrecondition, "DISRUPTIVE_CHANGE", words);
        let allowed = w.try_ensure(service(name, ""), |r| (r.adopt, r.allow) = (true, strings(&["STILL_MANAGED"])));
        assert_eq!(found(&allowed.await.unwrap().risks), ["STILL_MANAGED"]);

        w.edit(name, json!({"metadata": {field: null_each(&marks)}})).await;
        assert_eq!(w.ensure(service(name, "").annotated("a=1")).await.risks, []);
    }
    w.insert("plain", "").await;
    w.edit_as("terraform", "plain", json!({"spec": {"selector": {"app": "plain"}}})).await;
    refused(w.try_ensure(service("plain", ""), |_| ()).await, Code::FailedPrecondition, "NOT_OWNED", "\"terraform\"");
}

async fn a_tools_marks_in_a_definition_mean_nothing(w: World) {
    w.insert("web", "").await;
    let rendered = pb::ServiceDefinition { labels: map("app.kubernetes.io/managed-by=Helm"), ..web("") };
    assert_eq!(w.try_ensure(rendered, |r| r.adopt = true).await.unwrap().risks, []);
}

async fn another_controllers_copy_is_found_past_and_spared(w: World) {
    let record = w.ensure(web("")).await.live().annotations.clone();
    w.insert("web-private", "svcops/app=web,svcops/generation=1").await;
    w.edit("web-private", json!({"metadata": {"annotations": record, "ownerReferences": controller()}})).await;
    assert_eq!(w.find("web", LabelScheme::Unspecified, false).await.unwrap(), "web");
    w.ensure(web("").annotated("seen=1")).await;
    until("the index has both", async || w.check("web-private", Default::default()).await.is_ok()).await;
    until("the index agrees", async || {
        w.find("web", LabelScheme::Unspecified, true).await.is_ok_and(|name| name == "web")
    })
    .await;

    let request = pb::EnsureAppServicesRequest {
        namespace: w.ns.clone(),
        app: "web".into(),
        services: vec![web("")],
        prune: true,
        ..Default::default()
    };
    let response = w.client().ensure_app_services(request).await.unwrap().into_inner();
    assert_eq!(outcomes(&response.results), [("web", Updated)]);
    assert!(response.warnings[0].contains("web-private was not pruned, as Scaler"), "{:?}", response.warnings);

    w.remove("web").await;
    assert_eq!(w.find("web", LabelScheme::Unspecified, false).await.unwrap(), "web-private");
}

async fn a_service_whose_controller_svcops_set_is_pruned(w: World) {
    let owner = pb::OwnerReference {
        api_version: "example.com/v1".into(),
        kind: "Shop".into(),
        name: "shop".into(),
        uid: "u-2".into(),
        controller: true,
        ..Default::default()
    };
    w.ensure(pb::ServiceDefinition { owner_references: vec![owner], ..service("old", "") }).await;
    assert_eq!(
        outcomes(&w.batch(vec![web("")], |r| r.prune = true).await.unwrap()),
        [("web", Created), ("old", Deleted)]
    );
}
