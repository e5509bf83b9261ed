//! Reads each kind of fact that a diagnosis may need, within bounds.

use std::collections::BTreeSet;

use k8s_openapi::{
    Resource,
    api::{apps::v1 as apps, batch::v1::Job, core::v1 as core, networking::v1::NetworkPolicy},
};
use serde::{Deserialize, de::DeserializeOwned};

use crate::{
    call::Call,
    cluster::{Paging, Query},
    model::{
        diagnosis::facts::{Events, Fact, List, Need, Pod, PodLabels, Workload, WorkloadKind},
        error::{Reason, Result},
        names::{Labels, Namespace},
        service::Metadata,
    },
    ops::base::{Base, persistently},
};

/// How much of a list is read: so many pages of so many objects.
#[derive(Clone, Copy)]
struct Bound {
    pages: usize,
    each: usize,
}

const PODS_OF_ONE_SERVICE: Bound = Bound { pages: 1, each: 500 };
const LARGE_OBJECTS: Bound = Bound { pages: 10, each: 500 };
const SMALL_OBJECTS: Bound = Bound { pages: 5, each: 1_000 };
const EVENTS: Bound = Bound { pages: 3, each: 1_000 };
const A_SAMPLE: Bound = Bound { pages: 1, each: 100 };
/// How many other namespaces are asked one by one.
const OTHER_NAMESPACES: usize = 3;

#[derive(Deserialize)]
struct OnlyMetadata {
    metadata: Metadata,
}

impl From<OnlyMetadata> for Labels {
    fn from(pod: OnlyMetadata) -> Self {
        pod.metadata.labels
    }
}

impl From<OnlyMetadata> for Namespace {
    fn from(pod: OnlyMetadata) -> Self {
        pod.metadata.key().namespace().clone()
    }
}

pub struct FactReader<'a>(pub &'a Base);

impl FactReader<'_> {
    pub(super) async fn read_fact(&self, call: &Call, namespace: &Namespace, need: &Need) -> Result<Fact> {
        let pods = || Query::all::<core::Pod>(Some(namespace));
        let events = || Query::all::<core::Event>(Some(namespace));
        Ok(match need {
            Need::Pods(labels) => {
                let bound = if labels.is_empty() { LARGE_OBJECTS } else { PODS_OF_ONE_SERVICE };
                Fact::Pods(self.read_list::<core::Pod, _>(call, &pods().labelled(labels.clone()), bound).await?)
            }
            Need::HealthyPods { labels, ready } => {
                Fact::Pods(self.healthy_pods(call, pods().labelled(labels.clone()), *ready).await?)
            }
            Need::PodLabels => {
                let list = self.read_list::<OnlyMetadata, Labels>(call, &pods().metadata_only(), SMALL_OBJECTS).await?;
                Fact::PodLabels(PodLabels::new(list.items, list.truncated))
            }
            Need::PodsElsewhere(labels) => Fact::Namespaces(self.other_namespaces_with(call, namespace, labels).await?),
            Need::Workloads(kind) => self.workloads(call, namespace, *kind, None).await?,
            Need::Workload(kind, name) => self.workloads(call, namespace, *kind, Some(name)).await?,
            Need::WarningEvents => self.events(call, events().with_field("type", "Warning")).await?,
            Need::Events { kind, name } => {
                let query = events().with_field("involvedObject.kind", kind);
                let named = name.as_ref().map(|name| query.clone().with_field("involvedObject.name", name));
                self.events(call, named.unwrap_or(query)).await?
            }
            Need::Claims => Fact::Claims(self.read_all::<core::PersistentVolumeClaim, _>(call, Some(namespace)).await?),
            Need::NetworkPolicies => {
                Fact::NetworkPolicies(self.read_all::<NetworkPolicy, _>(call, Some(namespace)).await?)
            }
            Need::Nodes => Fact::Nodes(self.read_all::<core::Node, _>(call, None).await?),
            Need::Node(name) => {
                let query = Query::all::<core::Node>(None).named(Some(name));
                Fact::Nodes(self.read_list::<core::Node, _>(call, &query, A_SAMPLE).await?)
            }
        })
    }

    async fn workloads(
        &self,
        call: &Call,
        namespace: &Namespace,
        kind: WorkloadKind,
        name: Option<&str>,
    ) -> Result<Fact> {
        async fn of<K: Resource + DeserializeOwned>(
            reader: &FactReader<'_>,
            call: &Call,
            namespace: &Namespace,
            name: Option<&str>,
        ) -> Result<Fact>
        where
            Workload: From<K>,
        {
            let query = Query::all::<K>(Some(namespace)).named(name);
            reader.read_list::<K, _>(call, &query, LARGE_OBJECTS).await.map(Fact::Workloads)
        }
        match kind {
            WorkloadKind::Deployment => of::<apps::Deployment>(self, call, namespace, name).await,
            WorkloadKind::StatefulSet => of::<apps::StatefulSet>(self, call, namespace, name).await,
            WorkloadKind::DaemonSet => of::<apps::DaemonSet>(self, call, namespace, name).await,
            WorkloadKind::Job => of::<Job>(self, call, namespace, name).await,
        }
    }

    async fn events(&self, call: &Call, query: Query) -> Result<Fact> {
        Ok(Fact::Events(Events::new(self.read_list::<core::Event, _>(call, &query, EVENTS).await?.items)))
    }

    /// Unless etcd is recent, a live list reads every Pod in the namespace, whatever its selector. So the API server's cache
    /// is asked first, and believed if it has as many ready Pods as the Service has endpoints.
    async fn healthy_pods(&self, call: &Call, query: Query, ready: usize) -> Result<List<Pod>> {
        if ready <= A_SAMPLE.each {
            let cached: List<Pod> =
                self.read_list::<core::Pod, _>(call, &query.clone().allowing_stale(), A_SAMPLE).await?;
            if !cached.truncated && cached.items.iter().filter(|pod| pod.trouble.is_none()).count() == ready {
                return Ok(cached);
            }
        }
        self.read_list::<core::Pod, _>(call, &query, PODS_OF_ONE_SERVICE).await
    }

    async fn read_all<K: Resource + DeserializeOwned, T: From<K>>(
        &self,
        call: &Call,
        namespace: Option<&Namespace>,
    ) -> Result<List<T>> {
        self.read_list::<K, T>(call, &Query::all::<K>(namespace), LARGE_OBJECTS).await
    }

    /// Reads objects of the kind `K`, and keeps only the `T` of each.
    async fn read_list<K: DeserializeOwned, T: From<K>>(
        &self,
        call: &Call,
        query: &Query,
        bound: Bound,
    ) -> Result<List<T>> {
        let mut items = Vec::new();
        let mut token = String::new();
        for _ in 0..bound.pages {
            let paging = Paging { limit: Some(bound.each), token: &token };
            let page = persistently(call, || self.0.cluster.look_up(call, query, paging)).await?;
            for json in page.items {
                items.push(T::from(query.parse(&json)?));
                // A page takes milliseconds to parse, and calls are waiting for this thread.
                tokio::task::consume_budget().await;
            }
            token = page.next;
            if token.is_empty() {
                break;
            }
        }
        Ok(List { items, truncated: !token.is_empty() })
    }

    /// The namespaces, other than `own`, that svcops serves and in which the caller can list Pods with these labels.
    async fn other_namespaces_with(&self, call: &Call, own: &Namespace, labels: &Labels) -> Result<Vec<String>> {
        let search = async |call: &Call, namespace: Option<&Namespace>| {
            let query = Query::all::<core::Pod>(namespace).labelled(labels.clone()).metadata_only();
            let found = self.read_list::<OnlyMetadata, Namespace>(call, &query, A_SAMPLE).await?.items;
            let is_other = |namespace: &Namespace| namespace != own && self.0.serves(namespace).is_ok();
            Result::<BTreeSet<Namespace>>::Ok(found.into_iter().filter(is_other).collect())
        };
        let candidates = match search(call, None).await {
            Ok(found) => return Ok(found.iter().map(Namespace::to_string).collect()),
            Err(error) if error.reason != Reason::Forbidden => return Err(error),
            // Few callers may list Pods everywhere. svcops' own account may know where to look, and the caller's rights
            // then decide what is said.
            Err(_) => match self.0.index.namespaces() {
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
}
