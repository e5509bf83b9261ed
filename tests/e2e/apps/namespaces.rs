//! Manifests whose Services are in several namespaces.

use svcops::pb::{self, Outcome::*};
use tonic::{Code, Status};

use crate::{ensure::manifests::WEB, support::*};

on_both!(
    each_service_goes_where_the_manifest_says,
    every_namespace_is_checked_before_the_first_write,
    prune_works_only_in_the_namespaces_that_are_named,
);

/// One Service for each "namespace/name". The namespace may be empty.
fn manifest(keys: &[String]) -> String {
    let document = |key: &String| {
        let (namespace, name) = key.split_once('/').unwrap();
        WEB.replace("  name: web", &format!("  name: {name}\n  namespace: \"{namespace}\""))
    };
    keys.iter().map(document).collect::<Vec<_>>().join("---\n")
}

async fn apply(
    w: &World,
    keys: &[String],
    edit: impl FnOnce(&mut pb::EnsureAppServicesRequest),
) -> Result<Vec<(String, pb::Outcome)>, Status> {
    let results = w.batch(Vec::new(), |r| {
        (r.manifest, r.all_namespaces) = (manifest(keys), true);
        edit(r);
    });
    Ok(results
        .await?
        .iter()
        .map(|result| (format!("{}/{}", result.namespace, result.name), result.outcome()))
        .collect())
}

async fn each_service_goes_where_the_manifest_says(w: World) {
    let other = w.other_namespace().await;
    let keys = ["/web".into(), format!("{other}/web")];
    refused(
        apply(&w, &keys, |r| r.all_namespaces = false).await,
        Code::InvalidArgument,
        "INVALID_MANIFEST",
        "metadata.namespace",
    );
    refused(
        apply(&w, &keys, |r| r.namespace.clear()).await,
        Code::InvalidArgument,
        "INVALID_MANIFEST",
        "the request has no namespace",
    );
    for outcome in [Created, Unchanged] {
        assert_eq!(
            apply(&w, &keys, |_| ()).await.unwrap(),
            [(format!("{}/web", w.ns), outcome), (keys[1].clone(), outcome)]
        );
    }
    let twice = ["/web".into(), format!("{}/web", w.ns)];
    refused(apply(&w, &twice, |_| ()).await, Code::InvalidArgument, "INVALID_MANIFEST", "is repeated");
}

async fn every_namespace_is_checked_before_the_first_write(w: World) {
    let other = w.other_namespace().await;
    let keys = ["/first".into(), format!("{other}/theirs")];
    apply(&w, &keys[1..], |r| r.app = "db".into()).await.unwrap();
    refused(apply(&w, &keys, |_| ()).await, Code::FailedPrecondition, "NOT_OWNED", &keys[1]);
    let narrow = w.replica(&["--namespace", &w.ns]).await;
    refused(apply(&narrow, &keys, |_| ()).await, Code::PermissionDenied, "NAMESPACE_NOT_SERVED", &other);
    if w.try_plane().is_some() {
        refused(
            apply(&w, &["/first".into(), "nowhere/web".into()], |_| ()).await,
            Code::NotFound,
            "NAMESPACE_NOT_FOUND",
            "nowhere",
        );
    }
    assert_eq!(w.read("first").await, None);
}

async fn prune_works_only_in_the_namespaces_that_are_named(w: World) {
    let (named, unnamed) = (w.other_namespace().await, w.other_namespace().await);
    let before = [format!("{named}/a"), format!("{named}/b"), format!("{unnamed}/a"), format!("{}/a", w.ns)];
    apply(&w, &before, |_| ()).await.unwrap();
    let mut results = apply(&w, &before[..1], |r| r.prune = true).await.unwrap();
    results.retain(|(_, outcome)| *outcome == Deleted);
    assert_eq!(results.len(), 2, "{results:?}");
    let after: Vec<_> = apply(&w, &before, |_| ()).await.unwrap().into_iter().map(|(_, outcome)| outcome).collect();
    assert_eq!(after, [Unchanged, Created, Unchanged, Created]);
}
