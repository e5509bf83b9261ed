//! The workloads, Jobs and routes in a manifest, as far as a wait needs to know them.

use serde_json::Value;

use super::hooks::Hook;
use crate::model::names::Labels;

/// The kinds that make Pods or lead to them, each with its API group.
const KINDS: [(&str, &str, Sort); 11] = [
    ("apps", "Deployment", Sort::Workload),
    ("apps", "StatefulSet", Sort::Workload),
    ("apps", "DaemonSet", Sort::Workload),
    ("batch", "Job", Sort::Workload),
    ("argoproj.io", "Rollout", Sort::Workload),
    ("networking.k8s.io", "Ingress", Sort::Route),
    ("gateway.networking.k8s.io", "HTTPRoute", Sort::Route),
    ("gateway.networking.k8s.io", "GRPCRoute", Sort::Route),
    ("", "Pod", Sort::Other),
    ("", "ReplicationController", Sort::Other),
    ("apps", "ReplicaSet", Sort::Other),
];
#[derive(Clone, Copy, PartialEq)]
pub enum Sort {
    Workload,
    Route,
    /// It runs Pods, but cannot be a member of a set.
    Other,
}

pub struct Listed {
    pub kind: &'static str,
    pub sort: Sort,
    /// `None` if the cluster is to generate it.
    pub name: Option<String>,
    pub namespace: Option<String>,
    /// It may not have been created, or be deleted once it has run.
    pub may_be_absent: bool,
    /// It is a hook that no install or upgrade runs, such as a test.
    pub is_beside_the_release: bool,
    pub has_no_replicas: bool,
    /// By the names of its containers and init containers.
    pub images: Labels,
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

/// The documents that are Services, workloads, Jobs or routes. The rest, Secrets among them, are of no use to a wait.
pub fn possible_members(documents: &[Value]) -> Vec<&Value> {
    let mut members = Vec::new();
    for document in documents {
        let has_services =
            document["apiVersion"] == "v1" && document["kind"] == "Service" || document["kind"] == "ServiceList";
        if has_services || listed(document).is_some_and(|object| object.sort != Sort::Other) {
            members.push(document);
        } else if let Some(items) = document.as_array().or(document["items"].as_array()) {
            members.extend(possible_members(items));
        }
    }
    members
}

fn listed(object: &Value) -> Option<Listed> {
    let group = object["apiVersion"].as_str()?.split_once('/').map_or("", |(group, _)| group);
    let (_, kind, sort) = KINDS.into_iter().find(|&(own, kind, _)| own == group && object["kind"] == kind)?;
    let (metadata, spec) = (&object["metadata"], &object["spec"]);
    let text = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(String::from);
    let pod = if kind == "Pod" { object } else { &spec["template"] };
    let labels = pod["metadata"]["labels"].as_object().or(spec["selector"]["matchLabels"].as_object());
    let hook = Hook::of(|key| metadata["annotations"][key].as_str());
    let containers =
        ["containers", "initContainers"].into_iter().filter_map(|list| pod["spec"][list].as_array()).flatten();
    Some(Listed {
        kind,
        sort,
        name: text(&metadata["name"]),
        namespace: text(&metadata["namespace"]),
        may_be_absent: hook.is_some() || spec["ttlSecondsAfterFinished"].is_number(),
        is_beside_the_release: hook == Some(Hook::Other),
        images: containers.filter_map(|container| text(&container["name"]).zip(text(&container["image"]))).collect(),
        has_no_replicas: sort == Sort::Workload && spec["replicas"] == 0,
        template: labels
            .into_iter()
            .flatten()
            .filter_map(|(key, value)| Some((key.clone(), value.as_str()?.into())))
            .collect(),
        stands_in_for: text(&spec["workloadRef"]["name"]),
    })
}
