//! Finds, lists and deletes an app's Services.

use super::{Addressed, Answer, Deletion, Ops, answer::all_or_error, retry::persistently};
use crate::{
    cluster::{Call, Page, Paging},
    model::{app::App, ensure::outcome::ServiceResult, error::Result, names::Namespace, service::Service},
};

const DEFAULT_PAGE: usize = 100;
const LARGEST_PAGE: usize = 1_000;

pub struct FindRequest {
    pub namespace: Namespace,
    pub app: App,
    pub allow_stale: bool,
}

pub struct ListRequest {
    pub namespace: Namespace,
    pub app: App,
    /// `None`: the default.
    pub page_size: Option<usize>,
    pub page_token: String,
}

pub struct DeleteAppRequest {
    pub namespace: Namespace,
    pub app: App,
    pub how: Deletion,
}

impl Ops {
    pub async fn find(&self, call: &Call, request: FindRequest) -> Answer<Addressed<Service>> {
        let FindRequest { namespace, app, allow_stale } = &request;
        let shard = self.index.shard(namespace)?;
        let mut indexed = None;
        if *allow_stale {
            self.grants.require(&*self.cluster, call, namespace).await?;
            indexed = shard.main_services(namespace, app);
        }
        let services = match indexed {
            Some(services) => services,
            None => self.services_of(call, namespace, app).await?,
        };
        Ok(self.address_service(call, app.main_service(namespace, services)?).await)
    }

    pub async fn list(&self, call: &Call, request: ListRequest) -> Answer<Page<Addressed<Service>>> {
        self.serves(&request.namespace)?;
        let limit = request.page_size.unwrap_or(DEFAULT_PAGE).min(LARGEST_PAGE);
        let paging = Paging { limit: Some(limit), token: &request.page_token };
        let page = self.cluster.list(call, &request.namespace, &request.app, paging).await?;
        let mut items = Vec::with_capacity(page.items.len());
        for service in page.items {
            items.push(self.address_service(call, service).await);
        }
        Ok(Page { items, next: page.next })
    }

    pub async fn delete_app(&self, call: &Call, request: DeleteAppRequest) -> Answer<Vec<Addressed<ServiceResult>>> {
        let DeleteAppRequest { namespace, app, how } = request;
        let call = &call.waiting(how.wait);
        let services = self.services_of(call, &namespace, &app).await?;
        let mut results = all_or_error(self.delete_each(call, services, how, &|live| app.owns(&live.metadata)).await)?;
        self.outlast_finalizers(call, &mut results, how).await?;
        Ok(self.address_results(call, results).await)
    }

    pub(super) async fn services_of(&self, call: &Call, namespace: &Namespace, app: &App) -> Result<Vec<Service>> {
        self.serves(namespace)?;
        Ok(persistently(call, || self.cluster.list(call, namespace, app, Paging::default())).await?.items)
    }
}
