//! The resolver that asks real DNS servers.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use async_trait::async_trait;
use hickory_resolver::{
    TokioResolver,
    config::{LookupIpStrategy, NameServerConfig, ResolveHosts, ResolverConfig},
    net::{NetError, runtime::TokioRuntimeProvider},
};
use tokio::sync::OnceCell;

use super::Resolver;

pub struct HickoryResolver {
    /// `None`: the system's servers.
    server: Option<SocketAddr>,
    /// Made when first needed, so that a host with no resolv.conf can still do everything that needs no DNS.
    resolver: OnceCell<TokioResolver>,
}

impl HickoryResolver {
    pub fn new(server: Option<SocketAddr>) -> Self {
        Self { server, resolver: OnceCell::new() }
    }

    fn build(&self) -> Result<TokioResolver, NetError> {
        let mut builder = match self.server {
            None => TokioResolver::builder_tokio()?,
            Some(address) => {
                let mut server = NameServerConfig::udp_and_tcp(address.ip());
                server.connections.iter_mut().for_each(|connection| connection.port = address.port());
                TokioResolver::builder_with_config(
                    ResolverConfig::from_name_servers(vec![server]),
                    TokioRuntimeProvider::default(),
                )
            }
        };
        let options = builder.options_mut();
        // The name is expected to appear at any moment, and a cached NXDOMAIN would hide it.
        options.cache_size = 0;
        options.negative_max_ttl = Some(Duration::ZERO);
        options.positive_max_ttl = Some(Duration::ZERO);
        options.ip_strategy = LookupIpStrategy::Ipv4AndIpv6;
        options.use_hosts_file = ResolveHosts::Never;
        // The caller asks again.
        options.timeout = Duration::from_secs(2);
        options.attempts = 0;
        builder.build()
    }
}

#[async_trait]
impl Resolver for HickoryResolver {
    async fn resolve(&self, name: &str) -> Result<Vec<IpAddr>, String> {
        let resolver = self.resolver.get_or_try_init(|| async { self.build() }).await;
        let resolver =
            resolver.map_err(|error| format!("cannot read the system's DNS settings ({error}); set --dns-server"))?;
        let no_address = || "the name has no A or AAAA record".to_owned();
        // The final dot keeps the search path out of it.
        let answer = match resolver.lookup_ip(format!("{name}.")).await {
            Ok(found) => Some(found.iter().collect::<Vec<_>>()).filter(|ips| !ips.is_empty()).ok_or_else(no_address),
            Err(error) if error.is_nx_domain() => Err("no such name (NXDOMAIN)".into()),
            Err(error) if error.is_no_records_found() => Err(no_address()),
            Err(error) => Err(error.to_string()),
        };
        answer.map_err(|error| match self.server {
            Some(server) => format!("{error}, from the DNS server {server}"),
            None => format!("{error}, from the system's DNS server (svcops' --dns-server names another)"),
        })
    }
}
