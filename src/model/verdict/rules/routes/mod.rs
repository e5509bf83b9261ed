//! The routes in front of Services: by which URLs they lead there, and whether they are broken.
//!
//! Many controllers write no status, so a route counts as working unless something is seen to be wrong with it.

mod entrances;

use std::collections::{BTreeMap, BTreeSet};

use self::entrances::{Break, Entrances};
use super::{
    causes::Trace,
    warnings::{Found, Inspection},
};
use crate::model::{
    error::{Reason, Result},
    finding::{Named, Warning},
    limits::ROUTES_OF_ONE_VERDICT,
    phrases::{some_of, words},
    service::{Port, Service},
    verdict::{
        RouteUrl,
        snapshot::{Backend, BackendPort, Gap, Reader, Route, RouteKind},
    },
};

/// What a verdict's routes come to.
#[derive(Default)]
struct Survey {
    urls: Vec<RouteUrl>,
    broken: Vec<Found>,
}

/// Adds the routes of the Service's namespace that lead to it.
pub fn add_to(service: &Service, inspection: &mut Inspection, reader: &Reader) -> Result<()> {
    // Kubernetes' `view` role has Ingresses, but none of the Gateway API's kinds.
    let (mut ingresses, mut gateways) = (reader.aside(), reader.aside());
    let lists =
        [ingresses.routes(RouteKind::Ingress), gateways.routes(RouteKind::Http), gateways.routes(RouteKind::Grpc)];
    let mut survey = Survey::default();
    for route in lists.into_iter().flatten().flatten() {
        let mut own = route.backends.iter().filter(|backend| backend.service == service.metadata.name).peekable();
        if own.peek().is_some() {
            reader.rely_on(&route.object());
            let ports = |backend: &Backend| port_name(backend, &service.spec.ports, service.spec.is_external_name());
            survey.add(route, own.map(|backend| (backend, ports(backend))), &mut gateways);
        }
    }
    let blocks = reader.target.policy.block_on.contains(&Warning::RouteBroken);
    let mut gaps = [ingresses.take_gaps(), gateways.take_gaps()].concat();
    let is_deciding = |gap: &mut Gap| blocks && (gap.error.reason != Reason::Forbidden || ingresses.has_gaps());
    let deciding = gaps.extract_if(.., is_deciding).collect();
    survey.finish(inspection, blocks, deciding, gaps)
}

/// The verdict on a route that is a member of a set.
pub fn judge(route: &Route, inspection: &mut Inspection, reader: &mut Reader) -> Result<()> {
    let (mut survey, mut gateways) = (Survey::default(), reader.aside());
    let mut backends = Vec::new();
    for backend in &route.backends {
        let missing = || Break {
            statement: format!("it names the Service {}, which does not exist", backend.service),
            needs_a_person: false,
        };
        let port = reader.service(&backend.service).map(|service| {
            port_name(
                backend,
                &service.ok_or_else(missing)?.ports,
                service.is_some_and(|service| service.is_external_name),
            )
        });
        backends.extend(port.map(|port| (backend, port)));
    }
    let each: BTreeMap<_, bool> =
        backends.iter().map(|(backend, port)| ((&backend.service, &backend.port), port.is_ok())).collect();
    let is_attached = survey.add(route, backends.into_iter(), &mut gateways);
    inspection.readiness.total = each.len();
    inspection.readiness.ready = each.values().filter(|&&works| works && is_attached).count();
    if let Some(fault) = route.foreign_fault.as_ref().filter(|_| survey.broken.is_empty()) {
        survey.note(
            route,
            Break { statement: format!("its Gateway cannot use a backend ({fault})"), needs_a_person: false },
        );
    }
    survey.finish(inspection, true, reader.take_gaps(), gateways.take_gaps())
}

/// The name of the port that `backend` leads to. An ExternalName need not list its ports.
fn port_name(backend: &Backend, ports: &[Port], is_external_name: bool) -> Result<String, Break> {
    let (found, wanted) = match &backend.port {
        BackendPort::Number(number) => (ports.iter().find(|port| port.port == *number), number.to_string()),
        BackendPort::Name(name) => (ports.iter().find(|port| port.name == *name), words(name, 63)),
    };
    match found {
        Some(port) => Ok(port.name.clone()),
        None if is_external_name && matches!(backend.port, BackendPort::Number(_)) => Ok(String::new()),
        None => {
            let spell = |port: &Port| {
                if port.name.is_empty() { port.port.to_string() } else { format!("{} ({})", port.port, port.name) }
            };
            let has = if ports.is_empty() {
                "no ports".into()
            } else {
                format!("only {}", some_of(ports.iter().map(spell), 5))
            };
            Err(Break {
                statement: format!("it names port {wanted} of the Service {}, which has {has}", backend.service),
                needs_a_person: true,
            })
        }
    }
}

impl Survey {
    /// Each backend comes with the name of its port. Returns whether requests get as far as the route.
    fn add<'a>(
        &mut self,
        route: &Route,
        backends: impl Iterator<Item = (&'a Backend, Result<String, Break>)>,
        gateways: &mut Reader,
    ) -> bool {
        let entrances = Entrances::of(route, gateways).map_err(|fault| self.note(route, fault)).ok();
        let mut said = BTreeSet::new();
        for (backend, port) in backends {
            match (port, &entrances) {
                (Ok(port_name), Some(entrances)) if self.urls.len() < ROUTES_OF_ONE_VERDICT => {
                    let listed =
                        |url| RouteUrl { url, object: route.object().to_string(), port_name: port_name.clone() };
                    self.urls.extend(entrances.urls(backend).into_iter().map(listed));
                }
                (Err(fault), _) if said.insert(fault.statement.clone()) => self.note(route, fault),
                _ => {}
            }
        }
        entrances.is_some()
    }

    fn note(&mut self, route: &Route, Break { statement, needs_a_person }: Break) {
        let mut trace = Trace::default();
        if needs_a_person {
            trace.signs.add_failing(route.object().to_string(), None);
        }
        if self.broken.len() < ROUTES_OF_ONE_VERDICT {
            self.broken.push(Found::new(route.object(), format!("{}: {statement}", route.object())).traced(trace));
        }
    }

    /// The `deciding` gaps keep a verdict from being ready, and the `other` ones only cost it URLs.
    fn finish(mut self, inspection: &mut Inspection, blocks: bool, deciding: Vec<Gap>, other: Vec<Gap>) -> Result<()> {
        // The most useful first: one for a browser, one with TLS, and then the one nearest to its host's root.
        self.urls.sort_by_cached_key(|RouteUrl { url, object, port_name }| {
            let depth = url.trim_end_matches('/').matches('/').count();
            (
                url.is_empty(),
                object.starts_with(RouteKind::Grpc.name()),
                !url.starts_with("https:"),
                depth,
                object.clone(),
                url.clone(),
                port_name.clone(),
            )
        });
        self.urls.dedup();
        self.urls.truncate(ROUTES_OF_ONE_VERDICT);
        inspection.readiness.routes = self.urls;
        if let Some(gaps) = Gap::describe(&other) {
            let warning = Warning::RoutesNotRead.about(
                inspection.readiness.object(),
                format!("some routes were neither listed nor checked, as {gaps}"),
            );
            inspection.readiness.warnings.push(warning);
        }
        inspection.add(Warning::RouteBroken, self.broken, deciding, blocks)
    }
}
