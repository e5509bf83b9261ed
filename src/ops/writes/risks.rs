//! The risks that take a look at the cluster: at ready endpoints, at the Pods that would get the traffic, and at routes.

use std::collections::HashMap;

use super::state::Writes;
use crate::{
    call::Call,
    model::{
        app::record::RECIPE_LABEL,
        cutover::{self, Traffic, targets},
        ensure::{
            definition::Definition,
            outcome::{Outcome, ServiceResult},
            plan::{Action, Plan},
            risks::{self, Protection},
        },
        error::{Reason, Result},
        finding::{Finding, Risk, Warning},
        service::Service,
        verdict::Readiness,
    },
};

/// Which of the risks that cost requests are looked for.
#[derive(Clone, Copy)]
pub struct Look<'a> {
    pub protection: &'a Protection,
    pub at_routes: bool,
    pub at_pods: bool,
}

impl<'a> Look<'a> {
    /// With `protect` off, only a dry run pays for them.
    pub fn new(protection: &'a Protection, is_dry_run: bool) -> Self {
        let is_wanted = protection.is_on() || is_dry_run;
        Self { protection, at_routes: is_wanted, at_pods: is_wanted }
    }
}

impl Writes {
    /// Adds those risks to `plan`. Most changes can have none, and a Service that serves nothing has nothing to lose. Neither
    /// costs a request.
    pub(super) async fn add_live_risks(
        &self,
        call: &Call,
        definition: &Definition,
        plan: &mut Plan,
        live: Option<&Service>,
        look: Look<'_>,
    ) -> Result<()> {
        let Plan { action: Action::Create(target) | Action::Patch(target) | Action::Recreate(target), risks, warnings } =
            plan
        else {
            return Ok(());
        };
        if cutover::risks::begins_to_be_fed(live, target) {
            // A caller may well create Services and not read slices. The verdict on the Service then still warns.
            let slices = self.base.slices_of(call, &definition.key).await.unwrap_or_default();
            risks.extend(cutover::risks::foreign_endpoints(target, &slices));
        }
        let Some(live) = live else { return Ok(()) };
        if targets::lose_the_last_ip(live, target) {
            let slices = self.base.slices_of(call, &definition.key).await.unwrap_or_default();
            risks.extend(cutover::risks::last_ip_lost(live, target, &slices));
        }
        let mut possible = risks::under_traffic(definition, live, target, |_| true);
        let moves = look.at_pods && targets::differ(live, target);
        let loses_a_port =
            look.at_routes && targets::lose_a_port(live, target) && !risks::recipe_owns_ports(definition, live);
        if possible.is_empty() && !moves && !loses_a_port {
            return Ok(());
        }

        let traffic = match self.base.slices_of(call, &definition.key).await {
            Ok(slices) => {
                let traffic = Traffic::of(live, &slices);
                risks.extend(risks::under_traffic(definition, live, target, |port| traffic.ports.contains(port)));
                traffic
            }
            Err(error) if error.is_transient() && look.protection.check(&possible).is_err() => {
                return Err(error.context("cannot check whether the Service has ready endpoints"));
            }
            Err(error) => {
                for risk in &mut possible {
                    risk.message += &format!("; its endpoints are taken to be ready, as they cannot be read: {error}");
                }
                risks.extend(possible);
                Traffic::assumed(live)
            }
        };
        if traffic.is_none() {
            return Ok(());
        }
        if loses_a_port {
            let routes_to = |service: &Service| self.waits.routes_to(call, vec![service.clone()]);
            let (before, after) = tokio::try_join!(routes_to(live), routes_to(target))?;
            for before in &before {
                risks.extend(cutover::risks::routes_broken(live, before, after.first()));
                warnings.extend(unread_routes(before));
            }
        }
        if moves {
            match self.risk_of_pods(call, traffic, live, target).await {
                Ok(risk) => risks.extend(risk),
                Err(error) if !look.protection.forbids(Risk::NoReadyPods) => {
                    warnings.push(cutover::risks::pods_unknown(target, error).message);
                }
                Err(error) if error.is_transient() || error.reason == Reason::ShuttingDown => {
                    return Err(error.context("cannot check that the new targets are ready"));
                }
                Err(error) => risks.push(cutover::risks::pods_unknown(target, error)),
            }
        }
        Ok(())
    }

    async fn risk_of_pods(
        &self,
        call: &Call,
        traffic: Traffic,
        live: &Service,
        target: &Service,
    ) -> Result<Option<Finding<Risk>>> {
        let verdict = self.waits.try_out(call, target, traffic.port_numbers()).await?;
        if cutover::risks::of_pods(&traffic, live, target, &verdict).is_none() {
            return Ok(None);
        }
        // The old Pods may be no better.
        Ok(cutover::risks::of_pods(&self.real_traffic(call, traffic, live).await?, live, target, &verdict))
    }

    /// What is left of `traffic` once the Service's own Pods have been asked.
    pub(super) async fn real_traffic(&self, call: &Call, traffic: Traffic, live: &Service) -> Result<Traffic> {
        if !live.spec.selects_pods() {
            return Ok(traffic);
        }
        let verdict = self.waits.try_out(call, live, traffic.port_numbers()).await?;
        Ok(traffic.limited_to(&verdict.capacity.unwrap_or_default()))
    }

    /// Adds ROUTE_BROKEN to the `results` of pruning the `surplus`.
    pub(super) async fn add_risks_of_pruning(
        &self,
        call: &Call,
        surplus: &[Service],
        results: &mut [ServiceResult],
    ) -> Result<()> {
        let may_be_named =
            |live: &&Service| !live.metadata.is_terminating() && !live.metadata.labels.contains_key(RECIPE_LABEL);
        let services: Vec<Service> = surplus.iter().filter(may_be_named).cloned().collect();
        if services.is_empty() {
            return Ok(());
        }
        let verdicts = self.waits.routes_to(call, services).await?;
        let by_key: HashMap<_, _> =
            verdicts.iter().filter_map(|verdict| Some((verdict.service.as_ref()?.key(), verdict))).collect();
        for result in
            results.iter_mut().filter(|result| matches!(result.outcome, Outcome::Deleted | Outcome::Terminating))
        {
            let Some((verdict, Some(live))) = by_key.get(&result.key).map(|verdict| (verdict, &verdict.service)) else {
                continue;
            };
            result.risks.extend(cutover::risks::routes_broken(live, verdict, None));
            result.warnings.extend(unread_routes(verdict));
        }
        Ok(())
    }
}

fn unread_routes(verdict: &Readiness) -> Option<String> {
    let unread = verdict.warnings.iter().find(|warning| warning.reason == Warning::RoutesNotRead)?;
    Some(format!("a route may break: {}", unread.message))
}
