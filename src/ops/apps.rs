//! Finds, lists and deletes an app's Services.

use super::{Addressed, Answer, Deletion, Ops, answer::all_or_error, retry::persistently};
use crate::{
    cluster::{Call, Page, Paging, Right},
    model::{
        app::{App, Group},
        ensure::outcome::ServiceResult,
        error::Result,
        names::{Labels, Namespace},
        service::Service,
    },
};

const DEFAULT_PAGE: usize = 100;
const LARGEST_PAGE: usize = 1_000;

pub struct FindRequest {
    pub namespace: Namespace,
    pub group: Group,
    pub allow_stale: bool,
}

pub struct ListRequest {
    pub namespace: Namespace,
    pub group: Group,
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
        let FindRequest { namespace, group, allow_stale } = &request;
        let shard = self.index.shard(namespace)?;
        let mut indexed = None;
        // The index knows Services by app, not by any label.
        if let (true, Group::App(app)) = (allow_stale, group)
            && self.grants.has(&*self.cluster, call, Right::List, namespace).await?
        {
            indexed = shard.main_services(namespace, app);
        }
        let services = match indexed {
            Some(services) => services,
            None => self.labelled(call, namespace, &group.labels()).await?,
        };
        Ok(self.address_service(call, group.main_service(namespace, services)?).await)
    }

    pub async fn list(&self, call: &Call, request: ListRequest) -> Answer<Page<Addressed<Service>>> {
        self.serves(&request.namespace)?;
        let limit = request.page_size.unwrap_or(DEFAULT_PAGE).min(LARGEST_PAGE);
        let paging = Paging { limit: Some(limit), token: &request.page_token };
        let page = self.cluster.list(call, &request.namespace, &request.group.labels(), paging).await?;
        let items = self.address_services(call, page.items).await;
        Ok(Page { items, next: page.next, version: page.version })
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
        self.labelled(call, namespace, &app.labels()).await
    }

    async fn labelled(&self, call: &Call, namespace: &Namespace, labels: &Labels) -> Result<Vec<Service>> {
        self.serves(namespace)?;
        Ok(persistently(call, || self.cluster.list(call, namespace, labels, Paging::default())).await?.items)
    }
}
