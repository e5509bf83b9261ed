//! The workloads, Jobs and routes in a manifest, as far as a wait needs to know them.

use serde_json::Value;

use crate::model::names::Labels;

/// Each API group, and its kinds that svcops can wait for.
const KINDS: [(&str, &str); 8] = [
    ("apps", "Deployment"),
    ("apps", "StatefulSet"),
    ("apps", "DaemonSet"),
    ("batch", "Job"),
    ("argoproj.io", "Rollout"),
    ("networking.k8s.io", "Ingress"),
    ("gateway.networking.k8s.io", "HTTPRoute"),
    ("gateway.networking.k8s.io", "GRPCRoute"),
];
const HOOKS: [&str; 2] = ["helm.sh/hook", "argocd.argoproj.io/hook"];

pub struct Listed {
    pub kind: &'static str,
    pub is_route: bool,
    /// `None` if the cluster is to generate it.
    pub name: Option<String>,
    pub namespace: Option<String>,
    /// It may not have been created, or be deleted once it has run.
    pub may_be_absent: bool,
    pub has_no_replicas: bool,
    /// The labels of its Pods.
    pub template: Labels,
    /// For a Rollout: the Deployment that it takes its template from, and whose Pods it makes in its stead.
    pub stands_in_for: Option<String>,
}

pub fn objects_in(documents: &[Value]) -> Vec<Listed> {
    let of_document = |document: &Value| match document.as_array().or(document["items"].as_array()) {
        Some(items) => objects_in(items),
        None => Vec::from_iter(listed(document)),
    };
    documents.iter().flat_map(of_document).collect()
}

fn listed(object: &Value) -> Option<Listed> {
    let group = object["apiVersion"].as_str()?.split_once('/')?.0;
    let (_, kind) = KINDS.into_iter().find(|&(own, kind)| own == group && object["kind"] == kind)?;
    let (metadata, spec) = (&object["metadata"], &object["spec"]);
    let text = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(String::from);
    let labels = spec["template"]["metadata"]["labels"].as_object().or(spec["selector"]["matchLabels"].as_object());
    Some(Listed {
        kind,
        is_route: group.ends_with("networking.k8s.io"),
        name: text(&metadata["name"]),
        namespace: text(&metadata["namespace"]),
        may_be_absent: HOOKS.iter().any(|hook| !metadata["annotations"][hook].is_null())
            || spec["ttlSecondsAfterFinished"].is_number(),
        has_no_replicas: spec["replicas"] == 0,
        template: labels
            .into_iter()
            .flatten()
            .filter_map(|(key, value)| Some((key.clone(), value.as_str()?.into())))
            .collect(),
        stands_in_for: text(&spec["workloadRef"]["name"]),
    })
}
