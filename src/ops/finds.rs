//! Gets a Service, and finds and lists an app's.

use std::sync::Arc;

use tokio::time::Instant;

use super::{
    base::{Addressed, Answer, Base},
    callers::Grants,
    look_ups::{Inquiry, LookUps, time_for},
};
use crate::{
    call::Call,
    cluster::{Page, Paging, Right},
    model::{
        app::Group,
        finding::{Finding, Warning},
        names::{Namespace, ServiceKey},
        readiness::RouteUrl,
        service::Service,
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
    look_ups: Arc<LookUps>,
}

impl Finds {
    pub fn new(base: Arc<Base>, grants: Arc<Grants>, look_ups: Arc<LookUps>) -> Self {
        Self { base, grants, look_ups }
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
        if !routes {
            return Ok(FoundService { service, routes: Vec::new(), warnings: Vec::new() });
        }
        let call = call.renewed(time_for(1).min(call.remaining()));
        let inquiry = Inquiry { call, namespace: namespace.clone(), fresh_since: Instant::now() };
        let verdict = Box::pin(self.look_ups.routes_to(&inquiry, service.value.clone())).await?;
        Ok(FoundService { service, routes: verdict.routes, warnings: verdict.warnings })
    }

    pub async fn list(&self, call: &Call, request: ListRequest) -> Answer<Page<Addressed<Service>>> {
        self.base.serves(&request.namespace)?;
        let limit = request.page_size.unwrap_or(DEFAULT_PAGE).min(LARGEST_PAGE);
        let paging = Paging { limit: Some(limit), token: &request.page_token };
        let page = self.base.cluster.list(call, &request.namespace, &request.group.labels(), paging).await?;
        let items = self.base.address_services(call, page.items).await;
        Ok(Page { items, next: page.next, version: page.version })
    }
}
