//! Looks beyond a wait's own namespace, as far as its caller may.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1 as core;
use serde::Deserialize;

use super::room::Room;
use crate::{
    call::Call,
    cluster::{Paging, Query},
    model::{
        error::{Reason, Result},
        names::{Labels, Namespace},
        service::{Metadata, Service},
        verdict::snapshot::{Kept, Objects, OtherService},
    },
    ops::base::{Base, persistently},
};

/// How many other namespaces are asked one by one.
const OTHER_NAMESPACES: usize = 3;
/// A few Pods are enough to name a namespace.
const SOME_PODS: Paging = Paging { limit: Some(50), token: "" };
const SOME_PODS_BYTES: usize = 512 << 10;

#[derive(Deserialize)]
struct OnlyMetadata {
    metadata: Metadata,
}

/// Those of every namespace that svcops serves, or if the caller may not list them, of their `own`.
pub async fn services_with_external_ips(base: &Base, room: &Room, call: &Call, own: &Namespace) -> Result<Objects> {
    let search = async |namespace| {
        let (query, mut charge, mut found) = (Query::all::<core::Service>(namespace), room.charge(call, 0), Vec::new());
        let take = |json: &_| {
            let service: Service = query.parse(json)?;
            if !service.spec.external_ips.is_empty() && base.serves(service.key().namespace()).is_ok() {
                let (name, service) = (service.key().to_string(), OtherService::from(service));
                charge.add(service.bytes())?;
                found.push((name.into(), std::sync::Arc::new(service) as _));
            }
            Ok(())
        };
        room.list(call, &query, take).await?;
        Result::<Objects>::Ok(Objects::new(found))
    };
    match search(None).await {
        Err(error) if error.reason == Reason::Forbidden => search(Some(own)).await,
        everywhere => everywhere,
    }
}

/// The namespaces, other than their `own`, that svcops serves and in which the caller can list Pods with these labels.
pub async fn namespaces_with_pods(base: &Base, call: &Call, own: &Namespace, labels: &Labels) -> Result<Vec<String>> {
    let search = async |call: &Call, namespace: Option<&Namespace>| {
        let query = Query::all::<core::Pod>(namespace).labelled(labels.clone()).metadata_only().within(SOME_PODS_BYTES);
        let pods = persistently(call, || query.page::<OnlyMetadata>(&*base.cluster, call, SOME_PODS)).await?.items;
        let found = pods.iter().map(|pod| pod.metadata.key().namespace().clone());
        Result::<BTreeSet<Namespace>>::Ok(found.filter(|other| other != own && base.serves(other).is_ok()).collect())
    };
    let candidates = match search(call, None).await {
        Ok(found) => return Ok(found.iter().map(Namespace::to_string).collect()),
        Err(error) if error.reason != Reason::Forbidden => return Err(error),
        // Few callers may list Pods everywhere. svcops' own account may know where to look, and the caller's rights
        // then decide what is said.
        Err(_) => match base.index.namespaces() {
            Some(served) => served.into_iter().filter(|namespace| namespace != own).collect(),
            None if call.token.is_some() => search(&Call::own(call.remaining()), None).await?,
            None => BTreeSet::new(),
        },
    };
    let mut found = Vec::new();
    for namespace in candidates.iter().take(OTHER_NAMESPACES) {
        found.extend(search(call, Some(namespace)).await.unwrap_or_default().iter().map(Namespace::to_string));
    }
    Ok(found)
}
