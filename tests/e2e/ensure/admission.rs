//! What only a real API server does to a write: namespaces, admission policies, webhooks and warnings.

use serde_json::json;
use svcops::pb::Outcome::*;
use tonic::Code;

use crate::support::{webhook::Answer, *};

on_real!(
    a_missing_or_terminating_namespace_is_named,
    a_policys_denial_is_passed_on,
    a_webhooks_denial_and_warning_are_passed_on,
    a_patch_that_admission_undoes_is_unchanged_with_a_warning,
    the_api_servers_warnings_are_passed_on,
    a_bad_value_that_reads_like_another_refusal_is_an_invalid_field,
);

impl World {
    /// Has an admission policy deny this namespace's Service writes for which the CEL expression `denied` holds, as it
    /// does for `example`.
    pub async fn deny(&self, denied: &str, example: svcops::pb::ServiceDefinition) {
        let policy = json!({
            "validations": [{"expression": format!("!({denied})"), "message": "not here"}],
            "matchConstraints": {
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.ns}},
                "resourceRules": [
                    {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["services"], "operations": ["CREATE", "UPDATE"]},
                ],
            },
        });
        let binding = json!({"policyName": self.ns, "validationActions": ["Deny"]});
        for (resource, spec) in
            [("validatingadmissionpolicies", policy), ("validatingadmissionpolicybindings", binding)]
        {
            let path = format!("/apis/admissionregistration.k8s.io/v1/{resource}");
            self.plane().post(&path, json!({"metadata": {"name": self.ns}, "spec": spec})).await;
        }
        until("the policy is in force", async || self.try_ensure(example.clone(), |r| r.dry_run = true).await.is_err())
            .await;
    }
}

async fn a_missing_or_terminating_namespace_is_named(w: World) {
    refused(
        w.try_ensure(web("ClusterIP"), |r| r.namespace = "nowhere".into()).await,
        Code::NotFound,
        "NAMESPACE_NOT_FOUND",
        "nowhere",
    );

    w.insert("anchor", "").await;
    w.hold("anchor", true).await;
    w.plane().delete(&format!("/api/v1/namespaces/{}", w.ns)).await;
    let result =
        eventually("creation is refused", async || w.try_ensure(web("ClusterIP"), |r| r.dry_run = true).await.err())
            .await;
    refused(Err::<(), _>(result), Code::FailedPrecondition, "NAMESPACE_TERMINATING", &w.ns);
}

async fn a_policys_denial_is_passed_on(w: World) {
    w.deny("object.spec.type == 'NodePort'", web("NodePort")).await;
    refused(w.try_ensure(web("NodePort"), |_| ()).await, Code::FailedPrecondition, "ADMISSION_DENIED", "not here");
}

async fn a_webhooks_denial_and_warning_are_passed_on(w: World) {
    w.webhook(|write| async move {
        match write.service["spec"]["type"].as_str() {
            Some("NodePort") => Answer::Deny("no node ports"),
            _ => Answer::Warn("mind the gap"),
        }
    })
    .await;
    refused(w.try_ensure(web("NodePort"), |_| ()).await, Code::FailedPrecondition, "ADMISSION_DENIED", "no node ports");
    assert_eq!(w.ensure(web("ClusterIP")).await.warnings, ["mind the gap"]);
}

async fn a_patch_that_admission_undoes_is_unchanged_with_a_warning(w: World) {
    w.ensure(web("ClusterIP")).await;
    let pin = || json!([{"op": "replace", "path": "/spec/selector/app", "value": "web"}]);
    w.webhook(move |_| async move { Answer::Mutate(pin()) }).await;
    let changed = || web("ClusterIP").with(|s| s.selector = map("app=other"));
    assert_eq!(w.try_ensure(changed(), |r| r.dry_run = true).await.unwrap().outcome(), Unchanged);

    let result = w.ensure(changed()).await;
    assert_eq!((result.outcome(), &result.spec().selector, result.changes.len()), (Unchanged, &map("app=web"), 0));
    assert!(result.warnings[0].contains("did not store spec.selector as sent"), "{:?}", result.warnings);
}

async fn the_api_servers_warnings_are_passed_on(w: World) {
    let result = w.ensure(web("ClusterIP").with(|s| s.external_name = "ignored.example.com".into())).await;
    assert_eq!(result.warnings, ["spec.externalName is ignored when spec.type is not \"ExternalName\""]);
}

async fn a_bad_value_that_reads_like_another_refusal_is_an_invalid_field(w: World) {
    let svcops = w.process("svcops", &["--namespace", &w.ns]).await;
    let mut client = connect(svcops.address).await;
    w.ensure(service("patched", "ClusterIP")).await;
    for words in [
        "denied the request",
        "x is forbidden: admission webhook \"x\" denied the request",
        "ValidatingAdmissionPolicy",
        "provided port is already allocated",
        "exceeded quota",
        "strict decoding error: unknown field \"x\"",
        "too large",
        "range is full",
        "Client sent an HTTP request to an HTTPS server",
    ] {
        for name in ["created", "patched"] {
            // svcops leaves this field's values to the cluster, which adds new ones.
            let bad = service(name, "ClusterIP").with(|s| s.traffic_distribution = words.into());
            let result = client.ensure_service(w.request(bad)).await;
            bad_field(result.as_ref().map_err(Clone::clone), "service.spec.trafficDistribution");
            assert!(result.unwrap_err().message().contains("Unsupported value"), "the API server was not asked");
        }
    }
}
