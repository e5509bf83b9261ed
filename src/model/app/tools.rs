//! Recognises the other tools that manage a Service, by the marks that they leave on it.

use super::record::Record;
use crate::model::{
    phrases::{clip, quoted},
    service::{Metadata, managers::SVCOPS},
};

const ARGO_MANAGER: &str = "argocd-controller";
const INSTANCE_LABEL: &str = "app.kubernetes.io/instance";

/// Each tool that still tracks the Service, and so may revert or delete it: `Helm (release "shop")`. A mark that `ours`
/// lists came with a definition, and means nothing.
pub fn tracking(metadata: &Metadata, ours: &Record) -> Vec<String> {
    let label = |key: &str| metadata.labels.get(key).filter(|_| !ours.labels.iter().any(|own| own == key));
    let annotation =
        |key: &str| metadata.annotations.get(key).filter(|_| !ours.annotations.iter().any(|own| own == key));
    let mut tools = Vec::new();

    if let Some(release) = annotation("meta.helm.sh/release-name") {
        tools.push(format!("Helm (release {})", quoted(release)));
    } else if label("app.kubernetes.io/managed-by").is_some_and(|tool| tool == "Helm") {
        tools.push("Helm".into());
    }

    // Before version 3, Argo CD tracked by a label that every Helm chart sets too.
    let written_by_argo = |_: &&String| metadata.managed_fields.spec_fields().contains_key(ARGO_MANAGER);
    let application = annotation("argocd.argoproj.io/tracking-id")
        .or_else(|| label("argocd.argoproj.io/instance"))
        .or_else(|| label(INSTANCE_LABEL).filter(written_by_argo));
    if let Some(id) = application {
        tools.push(format!("Argo CD (application {})", quoted(id.split(':').next().unwrap_or(id))));
    }

    for (key, kind) in
        [("kustomize.toolkit.fluxcd.io/name", "Kustomization"), ("helm.toolkit.fluxcd.io/name", "HelmRelease")]
    {
        tools.extend(label(key).map(|name| format!("Flux ({kind} {})", quoted(name))));
    }
    if let Some(owner) = ours.foreign_controller(metadata) {
        tools.push(format!("its controller, {} {}", clip(&owner.kind, 80), quoted(&owner.name)));
    }
    tools
}

/// Whether `tracking` would have to look at the field managers.
pub fn needs_field_managers(metadata: &Metadata) -> bool {
    let is_ours = || Record::read(metadata).is_some_and(|ours| ours.labels.iter().any(|own| own == INSTANCE_LABEL));
    metadata.labels.contains_key(INSTANCE_LABEL) && !is_ours()
}

/// The clients that have written the spec, for a Service that has no better mark.
pub fn writers(metadata: &Metadata) -> Vec<String> {
    let managers = metadata.managed_fields.spec_fields().into_iter();
    let of_spec = managers.filter(|(manager, fields)| manager != SVCOPS && manager != "unknown" && !fields.is_empty());
    of_spec.map(|(manager, _)| quoted(&manager)).collect()
}
