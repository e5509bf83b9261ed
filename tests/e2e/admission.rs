//! What only a real API server does to a write: namespaces, admission policies and warnings.

use serde_json::{Value, json};
use svcops::pb::Outcome::*;
use tonic::Code;

use crate::support::*;

on_real!(
    a_missing_or_terminating_namespace_is_named,
    a_policys_denial_is_passed_on,
    a_patch_that_admission_undoes_is_unchanged_with_a_warning,
    the_api_servers_warnings_are_passed_on,
);

impl World {
    /// Applies an admission policy to this namespace's Services. `kind` is "validating" or "mutating".
    async fn admit(&self, kind: &str, mut spec: Value, mut binding: Value) {
        let api = format!(
            "/apis/admissionregistration.k8s.io/{}/{kind}admission",
            if kind == "mutating" { "v1beta1" } else { "v1" }
        );
        spec["matchConstraints"] = json!({
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.ns}},
            "resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["services"], "operations": ["CREATE", "UPDATE"]}],
        });
        binding["policyName"] = json!(self.ns);
        self.plane().post(&format!("{api}policies"), json!({"metadata": {"name": self.ns}, "spec": spec})).await;
        self.plane()
            .post(&format!("{api}policybindings"), json!({"metadata": {"name": self.ns}, "spec": binding}))
            .await;
    }

    /// Denies the writes for which the CEL expression `denied` holds, as it does for `example`.
    pub async fn deny(&self, denied: &str, example: svcops::pb::ServiceDefinition) {
        let spec = json!({"validations": [{"expression": format!("!({denied})"), "message": "not here"}]});
        self.admit("validating", spec, json!({"validationActions": ["Deny"]})).await;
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

async fn a_patch_that_admission_undoes_is_unchanged_with_a_warning(w: World) {
    w.ensure(web("ClusterIP")).await;
    let pin = json!({"expression": "[JSONPatch{op: 'replace', path: '/spec/selector/app', value: 'web'}]"});
    w.admit(
        "mutating",
        json!({"reinvocationPolicy": "Never", "mutations": [{"patchType": "JSONPatch", "jsonPatch": pin}]}),
        json!({}),
    )
    .await;
    let changed = || web("ClusterIP").with(|s| s.selector = map("app=other"));
    until("the policy is in force", async || {
        w.try_ensure(changed(), |r| r.dry_run = true).await.is_ok_and(|r| r.outcome() == Unchanged)
    })
    .await;

    let result = w.ensure(changed()).await;
    assert_eq!((result.outcome(), &result.spec().selector, result.changes.len()), (Unchanged, &map("app=web"), 0));
    assert!(result.warnings[0].contains("did not store spec.selector as sent"), "{:?}", result.warnings);
}

async fn the_api_servers_warnings_are_passed_on(w: World) {
    let result = w.ensure(web("ClusterIP").with(|s| s.external_name = "ignored.example.com".into())).await;
    assert_eq!(result.warnings, ["spec.externalName is ignored when spec.type is not \"ExternalName\""]);
}
