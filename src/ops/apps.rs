//! Finds, lists and deletes an app's Services.

use std::collections::BTreeMap;

use super::{Deletion, Ops};
use crate::{
    cluster::{Call, Page, Paging},
    model::{
        error::Result,
        names::Namespace,
        outcome::{ServiceResult, all_or_error},
        ownership::App,
        service::Service,
    },
};

impl Ops {
    pub async fn find(&self, call: &Call, namespace: &Namespace, app: &App, allow_stale: bool) -> Result<Service> {
        let shard = self.index.shard(namespace)?;
        if allow_stale {
            self.grants.require(&*self.cluster, call, namespace).await?;
            if let Some(services) = shard.main_services(namespace, app) {
                return app.main_service(namespace, services);
            }
        }
        app.main_service(namespace, self.services_of(call, namespace, app).await?)
    }

    pub async fn list(&self, call: &Call, namespace: &Namespace, app: &App, paging: Paging<'_>) -> Result<Page> {
        self.serves(namespace)?;
        Ok(self.cluster.list(call, namespace, app, paging).await?)
    }

    async fn services_of(&self, call: &Call, namespace: &Namespace, app: &App) -> Result<Vec<Service>> {
        Ok(self.list(call, namespace, app, Paging::default()).await?.services)
    }

    pub(super) async fn by_name(
        &self,
        call: &Call,
        namespace: &Namespace,
        app: &App,
    ) -> Result<BTreeMap<String, Service>> {
        Ok(self
            .services_of(call, namespace, app)
            .await?
            .into_iter()
            .map(|live| (live.metadata.name.clone(), live))
            .collect())
    }

    pub async fn delete_app(
        &self,
        call: &Call,
        namespace: &Namespace,
        app: &App,
        how: Deletion,
    ) -> Result<Vec<ServiceResult>> {
        let services = self.services_of(call, namespace, app).await?;
        let mut results = all_or_error(self.delete_each(call, services, how, &|live| app.owns(&live.metadata)).await)?;
        self.outlast_finalizers(call, &mut results, how).await?;
        Ok(results)
    }
}
