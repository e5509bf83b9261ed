//! What stands behind a Service: its EndpointSlices and its ready Pods.

use std::sync::Arc;

use k8s_openapi::api::{core::v1::Pod, discovery::v1::EndpointSlice};

use super::{backend::Base, retry::persistently};
use crate::{
    call::Call,
    cluster::{Paging, Query},
    model::{
        endpoints::slice::{SERVICE_LABEL, Slice},
        error::{Error, Reason, Result},
        names::ServiceKey,
        service::Service,
        verdict::snapshot::is_ready,
    },
};

/// The first page nearly always has a ready Pod, if there is one.
const PAGE: usize = 100;
const PAGES: usize = 50;

impl Base {
    /// From the index, which costs no request, or where that does not watch, with the caller's rights.
    pub async fn slices_of(&self, call: &Call, key: &ServiceKey) -> Result<Vec<Arc<Slice>>> {
        if let Some(slices) = self.index.slices_of(key) {
            return Ok(slices);
        }
        let query = Query::all::<EndpointSlice>(Some(key.namespace()))
            .labelled([(SERVICE_LABEL.into(), key.name().into())].into());
        Ok(persistently(call, || query.page(&*self.cluster, call, Paging::default())).await?.items)
    }

    /// Some of the ready Pods that the Service's selector matches. Empty only if there is none.
    pub async fn some_ready_pods(&self, call: &Call, service: &Service) -> Result<Vec<Pod>> {
        let query = Query::pods_of(service);
        let mut token = String::new();
        for _ in 0..PAGES {
            let paging = Paging { limit: Some(PAGE), token: &token };
            let page = persistently(call, || self.cluster.pods_of(call, service, paging)).await?;
            let mut pods = page.items.iter().map(|json| query.parse(json)).collect::<Result<Vec<Pod>>>()?;
            pods.retain(is_ready);
            if !pods.is_empty() || page.next.is_empty() {
                return Ok(pods);
            }
            token = page.next;
        }
        Err(Error::new(Reason::LimitExceeded, format!("none of the first {} Pods is ready", PAGE * PAGES)))
    }
}
