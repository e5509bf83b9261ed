//! The risks that take a look at the cluster: those that depend on ready endpoints, and a selector with no ready Pod.

use std::sync::Arc;

use super::state::Writes;
use crate::{
    call::Call,
    model::{
        endpoints::slice::Slice,
        ensure::{
            definition::Definition,
            plan::{Intent, Plan},
            risks::{self, Protection},
        },
        error::{Error, Result},
        finding::{Finding, Risk},
        service::{Port, Service},
    },
};

/// What was found out about the Pods.
enum PodCheck {
    Fine,
    Risk(Finding<Risk>),
    /// They could not be read, and the caller accepts the risk.
    Warning(String),
}

impl Writes {
    /// Adds those risks to `plan`. Most changes can have neither kind, and cost no request.
    pub(super) async fn add_live_risks(
        &self,
        call: &Call,
        definition: &Definition,
        plan: &mut Plan,
        live: Option<&Service>,
        intent: &Intent,
    ) -> Result<()> {
        let (Some(live), Some(target)) = (live, plan.action.target()) else { return Ok(()) };
        plan.risks.extend(self.risks_under_traffic(call, definition, live, target, &intent.protection).await?);
        if (intent.protection.is_on() || intent.dry_run) && risks::moves_selector(live, target) {
            match self.check_pods(call, live, target, &intent.protection).await? {
                PodCheck::Fine => {}
                PodCheck::Risk(risk) => plan.risks.push(risk),
                PodCheck::Warning(warning) => plan.warnings.push(warning),
            }
        }
        Ok(())
    }

    async fn risks_under_traffic(
        &self,
        call: &Call,
        definition: &Definition,
        live: &Service,
        target: &Service,
        protection: &Protection,
    ) -> Result<Vec<Finding<Risk>>> {
        let mut possible = risks::under_traffic(definition, live, target, |_| true);
        if possible.is_empty() {
            return Ok(possible);
        }
        match self.base.slices_of(call, &live.key()).await {
            Ok(slices) => Ok(risks::under_traffic(definition, live, target, |port| is_served(live, port, &slices))),
            Err(error) if error.is_transient() && protection.check(&possible).is_err() => {
                Err(error.context("cannot check whether the Service has ready endpoints"))
            }
            Err(error) => {
                for risk in &mut possible {
                    risk.message += &format!("; its endpoints are taken to be ready, as they cannot be read: {error}");
                }
                Ok(possible)
            }
        }
    }

    async fn check_pods(
        &self,
        call: &Call,
        live: &Service,
        target: &Service,
        protection: &Protection,
    ) -> Result<PodCheck> {
        let loses_all = async {
            let finds_none = self.base.some_ready_pods(call, target).await?.is_empty();
            Ok::<_, Error>(finds_none && !self.base.some_ready_pods(call, live).await?.is_empty())
        };
        match loses_all.await {
            Ok(false) => Ok(PodCheck::Fine),
            Ok(true) => Ok(PodCheck::Risk(risks::no_ready_pods(live, target))),
            // A caller who may not list Pods can still mend a selector that matches nothing.
            Err(_) if self.is_known_to_serve_nothing(live) => Ok(PodCheck::Fine),
            Err(error) if !protection.forbids(Risk::NoReadyPods) => {
                Ok(PodCheck::Warning(risks::pods_unknown(target, error).message))
            }
            Err(error) if error.is_transient() => {
                Err(error.context("cannot check that the new selector matches a ready Pod"))
            }
            Err(error) => Ok(PodCheck::Risk(risks::pods_unknown(target, error))),
        }
    }

    /// Whether the index has EndpointSlices for the Service as it is now, and none has an endpoint that gets traffic.
    fn is_known_to_serve_nothing(&self, service: &Service) -> bool {
        self.base.index.slices_of(&service.key()).is_some_and(|slices| {
            slices.iter().any(|slice| slice.is_current_for(service))
                && !slices.iter().any(|slice| gets_traffic(service, slice))
        })
    }
}

/// Proxies use a slice even while it is behind the Service's latest change, so every slice counts.
fn is_served(service: &Service, port: &Port, slices: &[Arc<Slice>]) -> bool {
    slices.iter().any(|slice| slice.serves(port) && gets_traffic(service, slice))
}

fn gets_traffic(service: &Service, slice: &Slice) -> bool {
    let publishes_all = service.spec.publish_not_ready_addresses;
    slice.is_of_family_for(service) && slice.endpoints.iter().any(|endpoint| publishes_all || endpoint.is_ready())
}
