//! Manifests, on their way to the cluster. The forms of the text itself are tested in `model::manifest`.

use svcops::pb::{self, Outcome::*, ensure_service_request::Source};
use tonic::{Code, Status};

use crate::support::*;

on_both!(
    a_manifest_gives_the_same_service_as_a_typed_definition,
    a_misspelt_field_is_refused_on_creation_and_on_update,
    a_saved_live_object_can_be_ensured_again,
    ensure_service_takes_exactly_one,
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
