//! The one risk that takes a look at the cluster: a new selector that matches no ready Pod.

use k8s_openapi::api::core::v1::Pod;

use super::state::Writes;
use crate::{
    call::Call,
    cluster::{Paging, Query},
    model::{
        diagnosis::facts::is_ready,
        ensure::risks::{self, Protection},
        error::{Error, Reason, Result},
        finding::{Finding, Risk},
        service::Service,
    },
    ops::base::persistently,
};

/// The first page nearly always has a ready Pod, if there is one.
const PAGE: usize = 100;
const PAGES: usize = 50;

/// What was found out about the Pods.
pub enum PodCheck {
    Fine,
    Risk(Finding<Risk>),
    /// They could not be read, and the caller did not ask for protection.
    Warning(String),
}

impl Writes {
    pub(super) async fn check_pods(
        &self,
        call: &Call,
        live: &Service,
        target: &Service,
        protection: &Protection,
    ) -> Result<PodCheck> {
        let loses_all =
            async { Ok::<_, Error>(!self.has_ready_pod(call, target).await? && self.has_ready_pod(call, live).await?) };
        match loses_all.await {
            Ok(false) => Ok(PodCheck::Fine),
            Ok(true) => Ok(PodCheck::Risk(risks::no_ready_pods(live, target))),
            Err(error) if !protection.forbids(Risk::NoReadyPods) => {
                Ok(PodCheck::Warning(risks::pods_unknown(target, error).message))
            }
            Err(error) if error.is_transient() => {
                Err(error.context("cannot check that the new selector matches a ready Pod"))
            }
            Err(error) => Ok(PodCheck::Risk(risks::pods_unknown(target, error))),
        }
    }

    async fn has_ready_pod(&self, call: &Call, service: &Service) -> Result<bool> {
        let query = Query::all::<Pod>(Some(service.key().namespace())).labelled(service.spec.selector.clone());
        let mut token = String::new();
        for _ in 0..PAGES {
            let paging = Paging { limit: Some(PAGE), token: &token };
            let page = persistently(call, || query.page::<Pod>(&*self.base.cluster, call, paging)).await?;
            if page.items.iter().any(is_ready) {
                return Ok(true);
            }
            if page.next.is_empty() {
                return Ok(false);
            }
            token = page.next;
        }
        Err(Error::new(Reason::LimitExceeded, format!("none of the first {} Pods is ready", PAGE * PAGES)))
    }
}
