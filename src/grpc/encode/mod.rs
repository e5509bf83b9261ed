//! Turns operations' answers into responses.

mod service;

use std::{collections::HashMap, sync::Arc};

use serde_json::Value;

use crate::{
    model::{
        endpoints::Listed,
        ensure::{
            diff::Change,
            outcome::{Outcome, ServiceResult},
        },
        export::{Export, ExportState},
        finding::{Evidence, Finding, Named},
        limits,
        names::ServiceKey,
        service::{Port, Service},
        verdict::{Blocker, Readiness, RouteUrl},
    },
    ops::{base::Addressed, catalogue::CataloguePage, writes::Ensured},
    pb,
};

pub fn int(number: impl TryInto<i32>) -> i32 {
    number.try_into().unwrap_or(i32::MAX)
}

pub fn service(Addressed { value, addresses }: Addressed<Service>) -> pb::Service {
    service::service(value, addresses)
}

pub fn findings<R: Named>(findings: Vec<Finding<R>>) -> Vec<pb::Finding> {
    let encode = |Finding { reason, object, message, evidence }| {
        let Evidence { pod, container, since, log, .. } = evidence.map(|evidence| *evidence).unwrap_or_default();
        let since = since.map(|since| prost_types::Timestamp { seconds: since.as_second(), nanos: 0 });
        pb::Finding { reason: R::name(reason).into(), object, message, log, pod, container, since }
    };
    findings.into_iter().map(encode).collect()
}

pub fn routes(routes: Vec<RouteUrl>) -> Vec<pb::Route> {
    routes.into_iter().map(|RouteUrl { url, object, port_name }| pb::Route { url, object, port_name }).collect()
}

pub fn outcome(outcome: Outcome) -> pb::Outcome {
    match outcome {
        Outcome::Created => pb::Outcome::Created,
        Outcome::Updated => pb::Outcome::Updated,
        Outcome::Unchanged => pb::Outcome::Unchanged,
        Outcome::Recreated => pb::Outcome::Recreated,
        Outcome::Deleted => pb::Outcome::Deleted,
        Outcome::Terminating => pb::Outcome::Terminating,
        Outcome::Absent => pb::Outcome::Absent,
        Outcome::Skipped => pb::Outcome::Skipped,
        Outcome::Failed => pb::Outcome::Failed,
    }
}

pub fn results(results: Vec<Addressed<ServiceResult>>) -> Vec<pb::ServiceResult> {
    results.into_iter().map(result).collect()
}

/// Each result with its verdict, if it has one.
pub fn ensured(Ensured { results, verdicts }: Ensured) -> Vec<pb::ServiceResult> {
    let keyed = |verdict: pb::Readiness| ((verdict.namespace.clone(), verdict.name.clone()), verdict);
    let mut verdicts: HashMap<_, _> = self::verdicts(verdicts).into_iter().map(keyed).collect();
    let mut results = self::results(results);
    for result in &mut results {
        result.readiness = verdicts.remove(&(result.namespace.clone(), result.name.clone()));
    }
    results
}

pub fn result(Addressed { value: result, addresses }: Addressed<ServiceResult>) -> pb::ServiceResult {
    let json = |value: Option<Value>| value.map(|value| value.to_string()).unwrap_or_default();
    let change = |Change { path, before, after }| pb::FieldChange {
        path: path.to_string(),
        before: json(before),
        after: json(after),
    };
    pb::ServiceResult {
        name: result.key.name().into(),
        namespace: result.key.namespace().to_string(),
        risks: findings(result.risks),
        outcome: outcome(result.outcome).into(),
        service: result.service.map(|live| service::service(live, addresses)),
        changes: result.changes.into_iter().map(change).collect(),
        warnings: result.warnings,
        readiness: None,
        error: result.error.map(|error| pb::Failure { reason: error.reason.name().into(), message: error.message }),
    }
}

fn blocker(blocker: Blocker) -> pb::Blocker {
    pb::Blocker {
        reason: blocker.reason.name().into(),
        message: blocker.message,
        causes: findings(blocker.causes),
        port_name: blocker.port.unwrap_or_default(),
    }
}

pub fn verdicts(verdicts: Vec<Addressed<Readiness>>) -> Vec<pb::Readiness> {
    let each = (limits::ENDPOINTS_IN_ONE_ANSWER / verdicts.len().max(1)).min(limits::ENDPOINTS_OF_ONE_VERDICT);
    verdicts.into_iter().map(|verdict| readiness(verdict, each)).collect()
}

fn endpoint(Listed { ip, pod, node, is_ready }: &Listed) -> pb::Endpoint {
    pb::Endpoint { ip: ip.to_string(), pod: pod.to_string(), node: node.to_string(), ready: *is_ready }
}

pub fn readiness(
    Addressed { value: readiness, addresses }: Addressed<Readiness>,
    most_endpoints: usize,
) -> pb::Readiness {
    let state = match readiness.is_ready() {
        true => pb::ReadinessState::Ready,
        false if readiness.is_unknown() => pb::ReadinessState::Unknown,
        false => pb::ReadinessState::NotReady,
    };
    pb::Readiness {
        state: state.into(),
        blockers: readiness.blockers().iter().cloned().map(blocker).collect(),
        endpoints: readiness.endpoints.iter().take(most_endpoints).map(endpoint).collect(),
        has_left: readiness.has_left,
        name: readiness.name,
        kind: readiness.kind.into(),
        namespace: readiness.namespace,
        warnings: findings(readiness.warnings),
        routes: routes(readiness.routes),
        ready_endpoints: int(readiness.ready),
        total_endpoints: int(readiness.total),
        service: readiness.service.map(|live| service::service(Arc::unwrap_or_clone(live), addresses)),
    }
}

pub fn catalogue_page(
    CataloguePage { present, gone, completes_the_listing }: CataloguePage,
) -> pb::WatchServicesResponse {
    let entry = |(live, ready): (_, usize)| pb::ServiceEntry {
        service: Some(service(live)),
        deleted: false,
        ready_endpoints: int(ready),
    };
    let deleted = |key: ServiceKey| {
        let service =
            pb::Service { namespace: key.namespace().to_string(), name: key.name().into(), ..Default::default() };
        pb::ServiceEntry { service: Some(service), deleted: true, ready_endpoints: 0 }
    };
    let services = present.into_iter().map(entry).chain(gone.into_iter().map(deleted)).collect();
    pb::WatchServicesResponse { services, synced: completes_the_listing }
}

pub fn export(export: Export) -> pb::Export {
    let state = match export.state {
        ExportState::NotExported => pb::ExportState::NotExported,
        ExportState::Pending => pb::ExportState::Pending,
        ExportState::Exported => pb::ExportState::Exported,
        ExportState::Invalid => pb::ExportState::Invalid,
    };
    let conditions = export.conditions.into_iter();
    pb::Export {
        state: state.into(),
        conditions: conditions
            .map(|c| pb::ExportCondition { r#type: c.kind, status: c.status, reason: c.reason, message: c.message })
            .collect(),
        dns_name: export.dns_name,
        ports: export
            .ports
            .into_iter()
            .map(|port| service::port(Port { target_port: None, node_port: None, ..port }))
            .collect(),
        ips: export.ips.iter().map(ToString::to_string).collect(),
    }
}
