//! Which list answers each need of a diagnosis, and how much of it is read.

use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::{
    Resource,
    api::{
        apps::v1 as apps,
        batch::v1::Job,
        core::v1 as core,
        networking::v1::{Ingress, NetworkPolicy},
    },
};
use serde::{Deserialize, de::DeserializeOwned};

use super::pages::{Pages, SMALL_PAGE};
use crate::{
    call::Call,
    cluster::Query,
    model::{
        diagnosis::facts::{
            Events, Fact, GatewayName, List, Need, OtherService, Pod, PodLabels, Rollout, Route, RouteKind, Weight,
            Workload, WorkloadKind,
            gateway_api::{self, WireGateway, WireRoute},
        },
        error::{Reason, Result},
        names::{Labels, Namespace},
        service::{Metadata, Service},
    },
    ops::base::Base,
};

/// Of what can decide a verdict, and of what only explains one.
const DECIDING: usize = 30_000;
const EXPLAINING: usize = 5_000;
/// How many other namespaces are asked one by one.
const OTHER_NAMESPACES: usize = 3;

#[derive(Deserialize)]
struct OnlyMetadata {
    metadata: Metadata,
}

pub struct FactReader<'a> {
    pub base: &'a Base,
    pub pages: &'a Pages<'a>,
    pub call: &'a Call,
    pub namespace: &'a Namespace,
}

fn shared_pod(pod: core::Pod) -> Arc<Pod> {
    Arc::new(pod.into())
}

impl FactReader<'_> {
    pub async fn read(&self, need: &Need) -> Result<Fact> {
        let pods = || self.all::<core::Pod>();
        let events = || self.all::<core::Event>();
        Ok(match need {
            Need::Pods(labels) => self.pods(pods().labelled(labels.clone())).await?,
            Need::HealthyPods { labels, ready } => self.healthy_pods(pods().labelled(labels.clone()), *ready).await?,
            Need::PodsAmong { shared, key, values } => {
                self.pods(pods().labelled(shared.clone()).labelled_one_of(key, values.clone())).await?
            }
            Need::PodLabels => {
                let labels = |pod: OnlyMetadata| pod.metadata.labels;
                let list = self.pages.list(self.call, &pods().metadata_only(), EXPLAINING, labels).await?;
                Fact::PodLabels(PodLabels::new(list.items, list.truncated))
            }
            Need::PodsElsewhere(labels) => Fact::Namespaces(self.other_namespaces_with(labels).await?),
            Need::Workloads(kind) => self.workloads(*kind, None).await?,
            Need::Workload(kind, name) => self.workloads(*kind, Some(name)).await?,
            Need::Events(object) | Need::Warnings(object) => {
                let query = events().with_field("involvedObject.kind", &object.kind);
                self.events(query.with_field("involvedObject.name", &object.name)).await?
            }
            Need::EventsOfKind(kind) => self.events(events().with_field("involvedObject.kind", kind)).await?,
            Need::AllWarnings => self.events(events().with_field("type", "Warning")).await?,
            Need::Claims => Fact::Claims(self.named::<core::PersistentVolumeClaim, _>(None).await?),
            Need::Claim(name) => Fact::Claims(self.named::<core::PersistentVolumeClaim, _>(Some(name)).await?),
            Need::NetworkPolicies => Fact::NetworkPolicies(self.named::<NetworkPolicy, _>(None).await?),
            Need::Namespace => {
                let query = Query::all::<core::Namespace>(None).named(Some(self.namespace.as_str())).metadata_only();
                let found = self.pages.list(self.call, &query, 1, |found: OnlyMetadata| found.metadata.labels).await?;
                Fact::Namespaces(found.items.iter().map(|_| self.namespace.to_string()).collect())
            }
            Need::Nodes => self.nodes(None).await?,
            Need::Node(name) => self.nodes(Some(name)).await?,
            Need::Routes(kind) => Fact::Routes(self.routes(*kind, None).await?),
            Need::Route(kind, name) => Fact::Routes(self.routes(*kind, Some(name)).await?),
            Need::Gateway(GatewayName { namespace, name }) => {
                let query = Query::of(gateway_api::API_VERSION, "gateways", Some(&Namespace::new(namespace)?))
                    .named(Some(name));
                Fact::Gateways(self.pages.list(self.call, &query, SMALL_PAGE, <WireGateway as Into<_>>::into).await?)
            }
            Need::Services => self.services(None).await?,
            Need::Service(name) => self.services(Some(name)).await?,
            Need::ServicesWithExternalIps => Fact::Services(self.services_with_external_ips().await?),
            Need::Probe(probe) => Fact::Probed(self.pages.probe(self.call, self.namespace, probe).await?),
        })
    }

    fn all<K: Resource>(&self) -> Query {
        Query::all::<K>(Some(self.namespace))
    }

    /// With no name, all of the namespace's.
    async fn named<K: Resource + DeserializeOwned, T: From<K> + Weight>(&self, name: Option<&str>) -> Result<List<T>> {
        self.pages.list(self.call, &self.all::<K>().named(name), DECIDING, T::from).await
    }

    async fn pods(&self, query: Query) -> Result<Fact> {
        self.pages.list(self.call, &query, DECIDING, shared_pod).await.map(Fact::Pods)
    }

    /// Unless etcd is recent, a live list reads every Pod in the namespace, whatever its selector. So the API server's cache
    /// is asked first, and believed if it has as many ready Pods as the Service has endpoints.
    async fn healthy_pods(&self, query: Query, ready: usize) -> Result<Fact> {
        if ready <= SMALL_PAGE
            && let Some(items) = self.pages.cached(self.call, &query, shared_pod).await?
            && items.iter().filter(|pod| pod.trouble.is_none()).count() == ready
        {
            return Ok(Fact::Pods(List { items, truncated: false }));
        }
        self.pods(query).await
    }

    async fn workloads(&self, kind: WorkloadKind, name: Option<&str>) -> Result<Fact> {
        let mut list: List<Workload> = match kind {
            WorkloadKind::Deployment => self.named::<apps::Deployment, _>(name).await,
            WorkloadKind::StatefulSet => self.named::<apps::StatefulSet, _>(name).await,
            WorkloadKind::DaemonSet => self.named::<apps::DaemonSet, _>(name).await,
            WorkloadKind::Job => self.named::<Job, _>(name).await,
            WorkloadKind::Rollout => {
                let query = Query::of(Rollout::API_VERSION, Rollout::RESOURCE, Some(self.namespace)).named(name);
                self.pages.list(self.call, &query, DECIDING, <Rollout as Into<_>>::into).await
            }
        }?;
        list.items.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Fact::Workloads(list))
    }

    async fn routes(&self, kind: RouteKind, name: Option<&str>) -> Result<List<Route>> {
        let (resource, reduce): (_, fn(WireRoute) -> Route) = match kind {
            RouteKind::Ingress => return self.named::<Ingress, _>(name).await,
            RouteKind::Http => ("httproutes", WireRoute::into_http),
            RouteKind::Grpc => ("grpcroutes", WireRoute::into_grpc),
        };
        let query = Query::of(gateway_api::API_VERSION, resource, Some(self.namespace)).named(name);
        self.pages.list(self.call, &query, DECIDING, reduce).await
    }

    async fn services(&self, name: Option<&str>) -> Result<Fact> {
        let query = self.all::<core::Service>().named(name);
        self.pages.list(self.call, &query, DECIDING, <Service as Into<_>>::into).await.map(Fact::Services)
    }

    /// Those of every namespace that svcops serves, or if the caller may not list them, of this one.
    async fn services_with_external_ips(&self) -> Result<List<OtherService>> {
        let reduce =
            |service: Service| (!service.spec.external_ips.is_empty()).then(|| Box::new(OtherService::from(service)));
        let list = match self.pages.list(self.call, &Query::all::<core::Service>(None), DECIDING, reduce).await {
            Err(error) if error.reason == Reason::Forbidden => {
                self.pages.list(self.call, &self.all::<core::Service>(), DECIDING, reduce).await
            }
            all => all,
        }?;
        let is_served = |service: &OtherService| {
            Namespace::new(&service.namespace).and_then(|namespace| self.base.serves(&namespace)).is_ok()
        };
        Ok(List {
            items: list.items.into_iter().flatten().map(|service| *service).filter(is_served).collect(),
            truncated: list.truncated,
        })
    }

    async fn events(&self, query: Query) -> Result<Fact> {
        let list = self.pages.list(self.call, &query, EXPLAINING, <core::Event as Into<_>>::into).await?;
        Ok(Fact::Events(Events::new(list.items, list.truncated)))
    }

    async fn nodes(&self, name: Option<&str>) -> Result<Fact> {
        let query = Query::all::<core::Node>(None).named(name);
        self.pages.list(self.call, &query, DECIDING, <core::Node as Into<_>>::into).await.map(Fact::Nodes)
    }

    /// The namespaces, other than this one, that svcops serves and in which the caller can list Pods with these labels.
    async fn other_namespaces_with(&self, labels: &Labels) -> Result<Vec<String>> {
        let (call, own) = (self.call, self.namespace);
        let search = async |call: &Call, namespace: Option<&Namespace>| {
            let query = Query::all::<core::Pod>(namespace).labelled(labels.clone()).metadata_only();
            let namespace_of = |pod: OnlyMetadata| pod.metadata.key().namespace().clone();
            let found = self.pages.list(call, &query, SMALL_PAGE, namespace_of).await?.items;
            let is_other = |namespace: &Namespace| namespace != own && self.base.serves(namespace).is_ok();
            Result::<BTreeSet<Namespace>>::Ok(found.into_iter().filter(is_other).collect())
        };
        let candidates = match search(call, None).await {
            Ok(found) => return Ok(found.iter().map(Namespace::to_string).collect()),
            Err(error) if error.reason != Reason::Forbidden => return Err(error),
            // Few callers may list Pods everywhere. svcops' own account may know where to look, and the caller's rights
            // then decide what is said.
            Err(_) => match self.base.index.namespaces() {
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
