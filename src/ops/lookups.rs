//! Looks up Pods and Events to explain a verdict, at a cost that stays bounded however many waits want it at once.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1 as core;
use tokio::{sync::Semaphore, time::timeout_at};

use super::{Ops, flights::Flights};
use crate::{
    cluster::{Call, Cluster, Paging, Query, Reply, call::CallerId},
    model::{
        diagnosis::{
            explain::{self, Event, Evidence, Pods},
            near_miss::{self, PodLabels},
            pods::summarize,
        },
        error::{Error, Reason},
        names::{Labels, Namespace, selects},
        readiness::{BlockerReason, Readiness},
        service::{Metadata, Service},
    },
};

/// Explaining must not crowd out the calls that do the work.
const IN_FLIGHT: usize = 8;
/// A shared look-up ends after this, or as soon as nobody waits for it.
const LONGEST: Duration = Duration::from_secs(10);

const PODS: usize = 200;
const LABELS_PAGE: usize = 1_000;
const LABELS_PAGES: usize = 5;
const EVENTS: usize = 100;

type Found<T> = Result<Arc<T>, Error>;

pub struct Lookups {
    slots: Arc<Semaphore>,
    pod_labels: Flights<(CallerId, Namespace), Found<PodLabels>>,
    /// By selector: whether any Pod may match it, and what to say if none does.
    misses: Flights<(CallerId, Namespace, Labels), Found<(bool, String)>>,
    /// By the Service's UID and selector.
    pods: Flights<(CallerId, String, Labels), Found<Pods>>,
    events: Flights<(CallerId, String), Found<Vec<Event>>>,
}

impl Default for Lookups {
    fn default() -> Self {
        Self {
            slots: Arc::new(Semaphore::new(IN_FLIGHT)),
            pod_labels: Flights::default(),
            misses: Flights::default(),
            pods: Flights::default(),
            events: Flights::default(),
        }
    }
}

impl Lookups {
    /// Runs `lookup` once it has a slot, and makes its result cheap to share.
    fn in_turn<T, F: Future<Output = Reply<T>>>(&self, lookup: F) -> impl Future<Output = Found<T>> + use<T, F> {
        let slots = self.slots.clone();
        async move {
            let _slot = slots.acquire().await;
            Ok(Arc::new(lookup.await?))
        }
    }
}

impl Ops {
    /// Whatever can be found out about `readiness` by the call's deadline, with the caller's rights.
    pub(super) async fn gather(&self, call: &Call, readiness: &Readiness) -> Evidence {
        let Some(service) = &readiness.service else { return Evidence::default() };
        let mut evidence = Evidence::default();
        let mut events = None;
        let about_pods = async {
            if explain::needs_pods(readiness) {
                evidence.pods_error = Some("that took too long".into());
                let found = self.find_pods(call, service, readiness, &mut evidence).await;
                evidence.pods_error = found.err().map(|error| error.message);
            }
            if !explain::needs_events(readiness)
                && evidence.pods.as_ref().is_some_and(|pods| pods.outnumber(readiness.ready))
            {
                evidence.events = self.find_events(call, service).await;
            }
        };
        let about_load_balancer = async {
            if explain::needs_events(readiness) {
                events = self.find_events(call, service).await;
            }
        };
        let _ = timeout_at(call.deadline, futures::future::join(about_pods, about_load_balancer)).await;
        Evidence { events: events.or(evidence.events), ..evidence }
    }

    async fn find_events(&self, call: &Call, service: &Arc<Service>) -> Option<Arc<Vec<Event>>> {
        let (cluster, own, subject) = (self.cluster.clone(), call.renewed(LONGEST), service.clone());
        let key = (call.caller(), service.metadata.uid.clone());
        self.lookups
            .events
            .join(key, self.lookups.in_turn(async move { read_warnings(&*cluster, &own, &subject).await }))
            .await
            .ok()
    }

    async fn find_pods(
        &self,
        call: &Call,
        service: &Arc<Service>,
        readiness: &Readiness,
        evidence: &mut Evidence,
    ) -> Result<(), Error> {
        let (lookups, selector) = (&self.lookups, service.spec.selector.clone());
        // With no endpoints at all the selector is suspect. One list of labels then serves every Service of the namespace.
        if readiness.total == 0 && readiness.has(BlockerReason::NoEndpoints) {
            let (cluster, own, namespace) =
                (self.cluster.clone(), call.renewed(LONGEST), service.key().namespace().clone());
            let key = (call.caller(), namespace.clone());
            let pod_labels = lookups
                .pod_labels
                .join(key, lookups.in_turn(async move { read_pod_labels(&*cluster, &own, &namespace).await }))
                .await?;
            // Comparing a selector with thousands of Pods takes milliseconds, too long for a thread that serves calls.
            let (key, wanted) =
                ((call.caller(), service.key().namespace().clone(), selector.clone()), selector.clone());
            let compare = async move {
                let compared = tokio::task::spawn_blocking(move || {
                    let may_match =
                        pod_labels.truncated || pod_labels.pods.iter().any(|labels| selects(&wanted, labels));
                    (may_match, near_miss::describe(&wanted, &pod_labels))
                });
                compared.await.map_err(|error| Error::new(Reason::Unexpected, error.to_string()).into())
            };
            let (may_match, hint) = &*lookups.misses.join(key, lookups.in_turn(compare)).await?;
            evidence.near_miss = Some(hint.clone());
            if !may_match {
                evidence.pods = Some(Arc::default());
                return Ok(());
            }
        }
        let (cluster, own, subject) = (self.cluster.clone(), call.renewed(LONGEST), service.clone());
        let key = (call.caller(), service.metadata.uid.clone(), selector);
        evidence.pods = Some(
            lookups.pods.join(key, lookups.in_turn(async move { read_pods(&*cluster, &own, &subject).await })).await?,
        );
        Ok(())
    }
}

async fn read_pods(cluster: &dyn Cluster, call: &Call, service: &Service) -> Reply<Pods> {
    let query = Query::all::<core::Pod>(Some(service.key().namespace())).labelled(cluster.pod_selector(service));
    let page = query.page(cluster, call, Paging { limit: Some(PODS), token: "" }).await?;
    Ok(Pods { items: page.items.iter().map(summarize).collect(), truncated: !page.next.is_empty() })
}

async fn read_pod_labels(cluster: &dyn Cluster, call: &Call, namespace: &Namespace) -> Reply<PodLabels> {
    #[derive(serde::Deserialize)]
    struct Pod {
        metadata: Metadata,
    }
    let query = Query::all::<core::Pod>(Some(namespace)).metadata_only();
    let mut pods = Vec::new();
    let mut token = String::new();
    for _ in 0..LABELS_PAGES {
        let page = query.page::<Pod>(cluster, call, Paging { limit: Some(LABELS_PAGE), token: &token }).await?;
        pods.extend(page.items.into_iter().map(|pod| pod.metadata.labels));
        token = page.next;
        if token.is_empty() {
            break;
        }
    }
    Ok(PodLabels { pods, truncated: !token.is_empty() })
}

async fn read_warnings(cluster: &dyn Cluster, call: &Call, service: &Service) -> Reply<Vec<Event>> {
    let query = Query::all::<core::Event>(Some(service.key().namespace()))
        .with_field("involvedObject.uid", &service.metadata.uid)
        .with_field("type", "Warning");
    Ok(Event::latest_first(query.page(cluster, call, Paging { limit: Some(EVENTS), token: "" }).await?.items))
}
