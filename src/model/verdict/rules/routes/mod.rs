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
        Policy, RouteUrl,
        snapshot::{Backend, BackendPort, Gap, Reader, Route, RouteKind, Unresolved},
    },
};

/// What a verdict's routes come to.
#[derive(Default)]
struct Survey {
    urls: Vec<RouteUrl>,
    broken: Vec<Found>,
    without_address: Vec<Found>,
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
            let ports = |backend| destination(route, backend, &service.spec.ports, service.spec.is_external_name());
            let is_about_it = |fault: &Unresolved| fault.only_backend.as_ref() == Some(&service.metadata.name);
            let backends = own.map(|backend| (backend, ports(backend))).collect();
            survey.add(route, backends, route.unresolved.as_ref().filter(|fault| is_about_it(fault)), &mut gateways);
        }
    }
    let policy = reader.target.policy;
    let blocks = policy.blocks_on(Warning::RouteBroken);
    let mut gaps = [ingresses.take_gaps(), gateways.take_gaps()].concat();
    let is_deciding = |gap: &mut Gap| blocks && (gap.error.reason != Reason::Forbidden || ingresses.has_gaps());
    let deciding = gaps.extract_if(.., is_deciding).collect();
    survey.finish(inspection, policy, blocks, deciding, gaps)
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
            destination(
                route,
                backend,
                &service.ok_or_else(missing)?.ports,
                service.is_some_and(|service| service.is_external_name),
            )
        });
        backends.extend(port.map(|port| (backend, port)));
    }
    let each: BTreeMap<_, bool> =
        backends.iter().map(|(backend, port)| ((&backend.service, &backend.port), port.is_ok())).collect();
    let is_attached = survey.add(route, backends, route.unresolved.as_ref(), &mut gateways);
    inspection.readiness.total = each.len();
    inspection.readiness.ready = each.values().filter(|&&works| works && is_attached).count();
    survey.finish(inspection, reader.target.policy, true, reader.take_gaps(), gateways.take_gaps())
}

/// The port that a backend leads to.
struct Destination {
    port_name: String,
    /// The route gets there only because its controller also matches targets.
    caveat: Option<String>,
}

/// An ExternalName need not list its ports.
fn destination(route: &Route, backend: &Backend, ports: &[Port], is_external_name: bool) -> Result<Destination, Break> {
    if let Some(port) = ports.iter().find(|port| backend.port.is(port)) {
        return Ok(Destination { port_name: port.name.clone(), caveat: None });
    }
    let wanted = match &backend.port {
        BackendPort::Number(_) if is_external_name => {
            return Ok(Destination { port_name: String::new(), caveat: None });
        }
        BackendPort::Number(number) => number.to_string(),
        BackendPort::Name(name) => words(name, 63),
    };
    let spell = |port: &Port| {
        if port.name.is_empty() { port.port.to_string() } else { format!("{} ({})", port.port, port.name) }
    };
    let has =
        if ports.is_empty() { "no ports".into() } else { format!("only {}", some_of(ports.iter().map(spell), 5)) };
    let statement = format!("it names port {wanted} of the Service {}, which has {has}", backend.service);
    match ports.iter().find(|port| route.accepts_targets && backend.port.is_the_target_of(port)) {
        Some(port) => {
            let caveat = format!("{statement}; ingress-nginx takes that for the target, but other controllers do not");
            Ok(Destination { port_name: port.name.clone(), caveat: Some(caveat) })
        }
        None => Err(Break { statement, needs_a_person: true }),
    }
}

impl Survey {
    /// `unresolved` is the Gateway's word against these backends. Returns whether requests get through to them.
    fn add(
        &mut self,
        route: &Route,
        backends: Vec<(&Backend, Result<Destination, Break>)>,
        unresolved: Option<&Unresolved>,
        gateways: &mut Reader,
    ) -> bool {
        let mut entrances = Entrances::of(route, gateways).map_err(|fault| self.note(route, fault)).ok();
        // Where svcops can see which backend is wrong, its own words say more.
        if let Some(fault) = unresolved.filter(|_| entrances.is_some() && backends.iter().all(|(_, port)| port.is_ok()))
        {
            let statement = format!("its Gateway cannot use a backend ({})", fault.words);
            self.note(route, Break { statement, needs_a_person: !fault.is_only_missing });
            entrances = None;
        }
        let (object, mut said) = (route.object(), BTreeSet::new());
        let mut remark = |statement: &str| {
            said.insert(statement.to_owned()).then(|| Found::new(&object, format!("{object}: {statement}")))
        };
        for (backend, port) in backends {
            match (port, &entrances) {
                (Ok(Destination { port_name, caveat }), Some(entrances)) if self.urls.len() < ROUTES_OF_ONE_VERDICT => {
                    let listed = |url| RouteUrl { url, object: object.to_string(), port_name: port_name.clone() };
                    self.urls.extend(entrances.urls(backend).into_iter().map(listed));
                    self.broken.extend(
                        caveat.and_then(|caveat| remark(&caveat)).map(|found| Found { may_block: false, ..found }),
                    );
                    if entrances.lack_an_address(backend) {
                        self.without_address
                            .extend(remark("it names no host and has no address yet, so it has no URL"));
                    }
                }
                (Err(fault), _) if remark(&fault.statement).is_some() => self.note(route, fault),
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
    fn finish(
        mut self,
        inspection: &mut Inspection,
        policy: &Policy,
        blocks: bool,
        deciding: Vec<Gap>,
        other: Vec<Gap>,
    ) -> Result<()> {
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
        inspection.add(
            Warning::NoRouteAddress,
            self.without_address,
            Vec::new(),
            policy.blocks_on(Warning::NoRouteAddress),
        )?;
        inspection.add(Warning::RouteBroken, self.broken, deciding, blocks)
    }
}
