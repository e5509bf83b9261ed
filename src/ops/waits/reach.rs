//! Tries a Service's address from this process: picks it, asks whether that is permitted, resolves it and connects.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use tokio::time::sleep;

use super::clearance::Clearance;
use crate::{
    call::Call,
    cluster::Right,
    dns::Resolver,
    knock::{Knock, Knocker, Miss},
    model::{
        error::{Error, Reason, Result},
        names::Namespace,
        reach::{ANSWERS_IN_A_ROW, PROXY_LAG, Permit, Reach, Targets},
        service::{
            Port, Service,
            addresses::{Address, AddressKind},
        },
        verdict::{Policy, snapshot::Reached},
    },
    ops::{base::Base, callers::Grants},
    shares::Shares,
};

/// Each attempt has one connection open at a time, and one tenant gets at most half of these.
const ATTEMPTS_AT_ONCE: usize = 64;
/// Of a name's IPs, as many as a client would try.
const MOST_IPS: usize = 4;

pub struct Reacher {
    base: Arc<Base>,
    grants: Arc<Grants>,
    resolver: Arc<dyn Resolver>,
    knocker: Arc<dyn Knocker>,
    places: Arc<Shares>,
}

impl Reacher {
    pub fn new(base: Arc<Base>, grants: Arc<Grants>, resolver: Arc<dyn Resolver>, knocker: Arc<dyn Knocker>) -> Self {
        Self { base, grants, resolver, knocker, places: Shares::new(ATTEMPTS_AT_ONCE, 1) }
    }

    fn permit(&self) -> &Permit {
        &self.base.settings.reach
    }

    /// Refuses what can be refused before any Service is read.
    pub(super) async fn admit(&self, call: &Call, namespace: &Namespace, policy: &Policy) -> Result<()> {
        let Some(reach) = &policy.reach else { return Ok(()) };
        self.permit().check_any()?;
        self.base.serves(namespace)?;
        self.check_proxy_right(call, namespace, reach).await
    }

    async fn check_proxy_right(&self, call: &Call, namespace: &Namespace, reach: &Reach) -> Result<()> {
        if reach.http_path.is_some() && !self.grants.has(&*self.base.cluster, call, Right::Proxy, namespace).await? {
            let message = format!(
                "reach with an http_path sends a request for the caller, and so takes get on services/proxy in {namespace}"
            );
            return Err(Error::new(Reason::Forbidden, message));
        }
        Ok(())
    }

    /// One attempt, which ends at its first miss. Fails if svcops may not connect there.
    pub(super) async fn attempt(
        &self,
        call: &Call,
        clearance: &Clearance,
        policy: &Policy,
        service: &Service,
        dead_ports: &[String],
        patience: Duration,
    ) -> Result<Reached> {
        let Some(reach) = &policy.reach else { return Ok(Reached::Answered) };
        self.permit().check_service(service, None)?;
        let ports: Vec<_> = policy.ports(service).filter(|port| !dead_ports.contains(&port.name)).collect();
        let addresses = self.base.addresses_of(call, service).await;
        let targets = match reach.targets(service, &addresses, &ports, !policy.port_names.is_empty()) {
            Targets::Some(targets) => targets,
            Targets::NoTcpPort => return Ok(Reached::NoTcpPort),
            Targets::Missing(why) => return Ok(Reached::Failed(why)),
        };
        if let Some(address) = targets.iter().find(|address| self.permit().needs_the_proxy_first(address.kind)) {
            self.permit().check_kind(service, address.kind)?;
            sleep(PROXY_LAG).await;
        }
        let _place = self.places.take(&call.tenant, None).await.map_err(|shed| shed.into_error("attempts to reach"))?;
        for address in &targets {
            for _ in 0..ANSWERS_IN_A_ROW {
                let key = service.key();
                let rights = async {
                    clearance.confirm(call).await?;
                    self.check_proxy_right(call, key.namespace(), reach).await
                };
                match rights.await {
                    Err(error) if error.is_transient() => {
                        return Ok(Reached::Failed(format!("the caller's right cannot be confirmed: {error}")));
                    }
                    rights => rights?,
                }
                if let Err(what) = self.try_once(reach, service, address, patience).await? {
                    return Ok(Reached::Failed(what));
                }
            }
        }
        Ok(Reached::Answered)
    }

    /// The inner error says what happened in place of an answer.
    async fn try_once(
        &self,
        reach: &Reach,
        service: &Service,
        address: &Address,
        patience: Duration,
    ) -> Result<Result<(), String>> {
        let Some(slices) = self.base.index.slices_of(&service.key()) else {
            return Ok(Err("its EndpointSlices cannot be seen right now".into()));
        };
        let foreign = slices.iter().find(|slice| !slice.is_from_selector());
        self.permit().check_service(service, foreign.map(|slice| &*slice.name))?;
        self.permit().check_kind(service, address.kind)?;
        let is_outdated = self.base.index.version_of(&service.key()).is_none_or(|now| now > service.metadata.version());
        if is_outdated && self.permit().needs_the_proxy_first(address.kind) {
            return Ok(Err("the Service has just changed".into()));
        }
        let ips = match self.resolve(address).await {
            Ok(ips) => ips,
            Err(what) => return Ok(Err(what + self.remark(service, address))),
        };

        // One path is given for a whole set, which may have a database in it.
        let takes_no_request = |port: &Port| port.name == address.port_name && port.speaks_another_protocol();
        let path = reach.http_path.as_ref().filter(|_| !service.spec.ports.iter().any(takes_no_request));
        let port = address.port.and_then(|port| port.try_into().ok()).unwrap_or_default();
        let mut what =
            format!("{} gives another IP than the Service's own, and a server connects to no other", address.host);
        for ip in self.permit().choose(service, address, ips)?.into_iter().take(MOST_IPS) {
            let knock = Knock { to: SocketAddr::new(ip, port), address, path, patience };
            let Err(miss) = self.knocker.knock(knock).await else { return Ok(Ok(())) };
            let remark = if matches!(miss, Miss::Refused | Miss::NoHttp | Miss::Status(_)) {
                ""
            } else {
                self.remark(service, address)
            };
            what = format!("{}{} {miss}{remark}", address.host_port(), path.map_or("", |path| path.as_str()));
        }
        Ok(Err(what))
    }

    async fn resolve(&self, Address { host, .. }: &Address) -> Result<Vec<IpAddr>, String> {
        match host.parse() {
            Ok(ip) => Ok(vec![ip]),
            Err(_) => self
                .resolver
                .resolve(host.trim_end_matches('.'))
                .await
                .map_err(|why| format!("{host} does not resolve: {why}")),
        }
    }

    /// For someone who may well be outside the cluster.
    fn remark(&self, service: &Service, address: &Address) -> &'static str {
        let is_internal = address.kind == AddressKind::ClusterIp
            || address.host.trim_end_matches('.').ends_with(&*self.base.settings.cluster_domain);
        match self.permit() {
            Permit::Anything if is_internal && address.is_preferred && service.spec.has_node_ports() => {
                "\nthat address answers only inside its cluster, and no Node's address could be read for the node port; that takes list on Nodes, or --node-address"
            }
            Permit::Anything if is_internal => "\nthat address answers only inside its cluster",
            _ => "",
        }
    }
}
