//! Gets a Service, and finds and lists an app's.

use std::sync::Arc;

use super::{
    base::{Addressed, Answer, Base},
    callers::Grants,
    waits::Waits,
};
use crate::{
    call::Call,
    cluster::{Page, Paging, Right},
    model::{
        app::Group,
        finding::{Finding, Warning},
        names::{Namespace, ServiceKey},
        service::Service,
        verdict::RouteUrl,
    },
};

const DEFAULT_PAGE: usize = 100;
const LARGEST_PAGE: usize = 1_000;

pub struct FindRequest {
    pub namespace: Namespace,
    pub group: Group,
    pub allow_stale: bool,
    pub routes: bool,
}

pub struct FoundService {
    pub service: Addressed<Service>,
    pub routes: Vec<RouteUrl>,
    pub warnings: Vec<Finding<Warning>>,
}

pub struct ListRequest {
    pub namespace: Namespace,
    pub group: Group,
    /// `None`: the default.
    pub page_size: Option<usize>,
    pub page_token: String,
}

pub struct Finds {
    base: Arc<Base>,
    grants: Arc<Grants>,
    waits: Arc<Waits>,
}

impl Finds {
    pub fn new(base: Arc<Base>, grants: Arc<Grants>, waits: Arc<Waits>) -> Self {
        Self { base, grants, waits }
    }

    pub async fn get(&self, call: &Call, key: &ServiceKey) -> Answer<Addressed<Service>> {
        Ok(self.base.address_service(call, self.base.existing(call, key).await?).await)
    }

    pub async fn find(&self, call: &Call, request: FindRequest) -> Answer<FoundService> {
        let FindRequest { namespace, group, allow_stale, routes } = &request;
        let shard = self.base.index.shard(namespace)?;
        let mut indexed = None;
        // The index knows Services by app, not by any label.
        if let (true, Group::App(app)) = (allow_stale, group)
            && self.grants.has(&*self.base.cluster, call, Right::List, namespace).await?
        {
            indexed = shard.main_services(namespace, app);
        }
        let services = match indexed {
            Some(services) => services,
            None => self.base.labelled(call, namespace, &group.labels()).await?,
        };
        let service = self.base.address_service(call, group.main_service(namespace, services)?).await;
        let verdict =
            if *routes { Box::pin(self.waits.routes_to(call, vec![service.value.clone()])).await?.pop() } else { None };
        let (routes, warnings) = verdict.map(|verdict| (verdict.routes, verdict.warnings)).unwrap_or_default();
        Ok(FoundService { service, routes, warnings })
    }

    pub async fn list(&self, call: &Call, request: ListRequest) -> Answer<Page<Addressed<Service>>> {
        self.base.serves(&request.namespace)?;
        let limit = request.page_size.unwrap_or(DEFAULT_PAGE).min(LARGEST_PAGE);
        let paging = Paging { limit: Some(limit), token: &request.page_token };
        let page = self.base.cluster.list(call, &request.namespace, &request.group.labels(), paging).await?;
        let items = self.base.address_services(call, page.items).await;
        Ok(Page { items, next: page.next, remaining: page.remaining, version: page.version })
    }
}
