//! Manifests, on their way to the cluster. The forms of the text itself are tested in `model::manifest`.

use svcops::pb::{self, Outcome::*, ensure_service_request::Source};
use tonic::{Code, Status};

use crate::support::*;

on_both!(
    a_manifest_gives_the_same_service_as_a_typed_definition,
    a_misspelt_field_is_refused_on_creation_and_on_update,
    a_saved_live_object_can_be_ensured_again,
    ensure_service_takes_exactly_one,
    a_commit_that_looks_like_a_number_and_a_port_with_a_fraction_are_stored_as_by_kubectl,
    a_template_with_resource_version_zero_keeps_its_cluster_ip,
    a_no_break_space_and_an_openshift_template_are_named,
);

pub const WEB: &str = "\
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector:
    app: web
  ports:
  - name: http
    port: 80
";

async fn ensure(w: &World, text: &str) -> Result<pb::ServiceResult, Status> {
    w.try_ensure(Default::default(), |r| r.source = Some(Source::Manifest(text.into()))).await
}

async fn a_manifest_gives_the_same_service_as_a_typed_definition(w: World) {
    let saved_on_windows =
        format!("\u{feff}# größe\n{WEB}  clusterIP: \"\"\n---\nkind: Deployment\n").replace('\n', "\r\n");
    let result = ensure(&w, &saved_on_windows).await.unwrap();
    assert_eq!(
        (result.outcome(), result.warnings),
        (Created, vec!["skipped what is not a Service: Deployment".into()])
    );
    assert_eq!(ensure(&w, WEB).await.unwrap().outcome(), Unchanged);
    assert_eq!(w.ensure(web("ClusterIP")).await.outcome(), Unchanged);

    let annotated = WEB.replace("  name: web", "  name: web\n  annotations: {note: größe ✓}");
    assert_eq!(ensure(&w, &annotated).await.unwrap().live().annotations["note"], "größe ✓");
}

async fn a_misspelt_field_is_refused_on_creation_and_on_update(w: World) {
    for exists in [false, true] {
        for (text, expected) in [
            (
                WEB.replace("selector", "selctor"),
                "document 1 (Service \"web\"): spec.selctor: unknown field (did you mean selector?)",
            ),
            (format!("{WEB}  selctor:"), "spec.selctor: unknown field"),
            (format!("{WEB}  externalIps: []"), "spec.externalIps: unknown field"),
            (
                format!("{WEB}    targetport: null"),
                "spec.ports[0].targetport: unknown field (did you mean targetPort?)",
            ),
            (
                format!("{WEB}  sessionAffinityConfig: {{ClientIP: {{}}}}"),
                "spec.sessionAffinityConfig.ClientIP: unknown field",
            ),
        ] {
            refused(ensure(&w, &text).await, Code::InvalidArgument, "INVALID_MANIFEST", expected);
        }
        assert_eq!((w.count().await.1, w.read("web").await.is_some()), (0, exists));
        w.ensure(web("ClusterIP")).await;
        w.count().await;
    }
}

async fn a_saved_live_object_can_be_ensured_again(w: World) {
    w.ensure(web("NodePort")).await;
    let saved = w.read("web").await.unwrap().to_string();
    let request =
        |r: &mut pb::EnsureServiceRequest| (r.namespace, r.source) = (String::new(), Some(Source::Manifest(saved)));
    let result = w.try_ensure(Default::default(), request).await.unwrap();
    assert_eq!(result.outcome(), Unchanged);
    assert!(result.warnings[0].contains("a copy of a live object"), "{:?}", result.warnings);
}

async fn ensure_service_takes_exactly_one(w: World) {
    let two = format!("{WEB}---\n{}", WEB.replace("web", "db"));
    refused(ensure(&w, &two).await, Code::InvalidArgument, "INVALID_MANIFEST", "holds 2 Services (web, db)");
    refused(ensure(&w, "").await, Code::InvalidArgument, "INVALID_MANIFEST", "holds no Service");
}

async fn a_commit_that_looks_like_a_number_and_a_port_with_a_fraction_are_stored_as_by_kubectl(w: World) {
    let metadata = "  name: web\n  labels: {commit: 12e45678}\n  annotations: {commit: 12e45678}";
    ensure(&w, &WEB.replace("  name: web", metadata).replace("port: 80", "port: 80.0")).await.unwrap();
    let stored = w.read("web").await.unwrap();
    assert_eq!(stored["metadata"]["labels"]["commit"], "12e45678");
    assert_eq!(stored["metadata"]["annotations"]["commit"], "12e45678");
    assert_eq!(stored["spec"]["ports"][0]["port"], 80);
}

async fn a_template_with_resource_version_zero_keeps_its_cluster_ip(w: World) {
    let ip = free_ip();
    let template = WEB.replace("  name: web", "  name: web\n  resourceVersion: \"0\"") + &format!("  clusterIP: {ip}");
    assert_eq!(ensure(&w, &template).await.unwrap().warnings, [""; 0]);
    assert_eq!(w.read("web").await.unwrap()["spec"]["clusterIP"], ip);
    assert_eq!(ensure(&w, &template).await.unwrap().outcome(), Unchanged);
}

async fn a_no_break_space_and_an_openshift_template_are_named(w: World) {
    for (text, expected) in [
        (WEB.replace("port: 80", "port:\u{a0}80"), "line 10 has a no-break space"),
        (WEB.replace("selector:", "selector\u{a0}:"), "the key has a no-break space"),
        ("apiVersion: template.openshift.io/v1\nkind: Template\nobjects: []".into(), "oc process"),
    ] {
        refused(ensure(&w, &text).await, Code::InvalidArgument, "INVALID_MANIFEST", expected);
    }
    assert_eq!(w.count().await, (0, 0));
}
