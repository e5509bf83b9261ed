//! The server's flags.

use std::{ffi::OsString, net::SocketAddr, path::PathBuf, time::Duration};

use clap::{Parser, ValueEnum, value_parser};

use super::error::Error;
use crate::{
    grpc::Auth,
    model::{
        limits,
        names::{self, Namespace},
    },
};

/// A server's settings: the flags of `svcops serve`.
#[derive(Clone, Debug)]
pub struct Config(pub(crate) Flags);

#[derive(Clone, Debug, Parser)]
#[command(about = "Serve the gRPC API", long_about = None)]
pub(crate) struct Flags {
    /// Where Services are kept
    #[arg(long, env = "SVCOPS_BACKEND", default_value = "kube")]
    pub backend: Backend,
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the Pod's ServiceAccount]
    #[arg(long, env = "SVCOPS_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, env = "SVCOPS_CONTEXT")]
    pub context: Option<String>,
    /// Serve and watch only this namespace; repeatable [default: all]
    #[arg(long = "namespace", env = "SVCOPS_NAMESPACE", value_name = "NAME", value_delimiter = ',', value_parser = namespace)]
    pub namespaces: Vec<Namespace>,

    /// The address for gRPC and JSON
    #[arg(long, env = "SVCOPS_LISTEN", value_name = "IP:PORT", default_value = "127.0.0.1:50051")]
    pub listen: SocketAddr,
    /// The address for /livez, /readyz and /metrics, in plain HTTP [default: off]
    #[arg(long, env = "SVCOPS_ADMIN_LISTEN", value_name = "IP:PORT")]
    pub admin_listen: Option<SocketAddr>,
    /// How many gRPC connections may be open; beyond that, idle ones are closed and new ones wait
    #[arg(long, env = "SVCOPS_MAX_CONNECTIONS", value_name = "N", default_value = "1000", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    pub max_connections: u32,
    /// When a client is asked to connect again, such as 90s, 30m or 2h; its open calls go on. 0 is never
    #[arg(long, env = "SVCOPS_MAX_CONNECTION_AGE", value_name = "DURATION", default_value = "30m", value_parser = humantime::parse_duration)]
    pub max_connection_age: Duration,

    /// Whose rights calls are made with
    #[arg(long, env = "SVCOPS_AUTH", default_value = "gateway")]
    pub auth: Auth,
    /// The server's certificate chain, in PEM; read again when it changes
    #[arg(long, env = "SVCOPS_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, env = "SVCOPS_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// Admit only clients with a certificate from one of these CAs (mutual TLS)
    #[arg(long, env = "SVCOPS_TLS_CLIENT_CA", value_name = "FILE", requires = "tls_cert")]
    pub tls_client_ca: Option<PathBuf>,
    /// Listen off loopback without the TLS that the auth mode needs; on loopback, let every user of the host call a gateway
    #[arg(long, env = "SVCOPS_INSECURE")]
    pub insecure: bool,

    /// How many reads, and how many writes, may be at the API server at once
    #[arg(long, env = "SVCOPS_MAX_API_REQUESTS", value_name = "N", default_value_t = limits::API_REQUESTS, value_parser = value_parser!(u32).range(2..=10_000))]
    pub max_api_requests: u32,
    /// Let a busy tenant use its whole share of those requests, even if that slows a quiet one
    #[arg(long, env = "SVCOPS_NO_CEILING")]
    pub no_ceiling: bool,
    /// How many waits may be open at once
    #[arg(long, env = "SVCOPS_MAX_WAITS", value_name = "N", default_value_t = limits::OPEN_WAITS, value_parser = value_parser!(u32).range(2..=10_000_000))]
    pub max_waits: u32,
    /// How much memory requests and responses in flight may take
    #[arg(long, env = "SVCOPS_MAX_REQUEST_MEMORY", value_name = "MIB", default_value_t = limits::REQUEST_MEMORY_MIB, value_parser = value_parser!(u32).range(16..=65_536))]
    pub max_request_memory: u32,

    /// Let callers have the server connect to their Services' own addresses
    #[arg(long, env = "SVCOPS_ALLOW_REACH")]
    pub allow_reach: bool,
    /// Let it connect to load balancers in this range too, such as 203.0.113.0/24; repeatable
    #[arg(long, env = "SVCOPS_REACH_CIDR", value_name = "CIDR", value_delimiter = ',', requires = "allow_reach")]
    pub reach_cidr: Vec<ipnet::IpNet>,

    /// The DNS server that resolves exports, and names to reach [default: the system's]
    #[arg(long, env = "SVCOPS_DNS_SERVER", value_name = "IP:PORT")]
    pub dns_server: Option<SocketAddr>,
    /// The DNS domain of the cluster set
    #[arg(long, env = "SVCOPS_CLUSTERSET_DOMAIN", value_name = "DOMAIN", default_value = "clusterset.local", value_parser = domain)]
    pub clusterset_domain: String,
    /// The DNS domain of the cluster
    #[arg(long, env = "SVCOPS_CLUSTER_DOMAIN", value_name = "DOMAIN", default_value = "cluster.local", value_parser = domain)]
    pub cluster_domain: String,
    /// The IP or name to give with node ports [default: a ready Node's]
    #[arg(long, env = "SVCOPS_NODE_ADDRESS", value_name = "HOST", value_parser = host)]
    pub node_address: Option<String>,
    /// The format of the log, which goes to standard error; RUST_LOG sets its level
    #[arg(long, env = "SVCOPS_LOG_FORMAT", default_value = "text")]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Backend {
    /// A Kubernetes cluster
    Kube,
    /// A simulated cluster that is lost on exit
    Memory,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

/// Who may make calls, of those who can connect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Admits {
    Everyone,
    OwnUserAndRoot,
}

pub(crate) fn namespace(text: &str) -> Result<Namespace, String> {
    Namespace::new(text).map_err(|error| error.message)
}

pub(crate) fn domain(text: &str) -> Result<String, String> {
    let domain = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    names::dns_name(&domain).map(|()| domain)
}

pub(crate) fn host(text: &str) -> Result<String, String> {
    text.parse::<std::net::IpAddr>().map(|ip| ip.to_string()).or_else(|_| domain(text))
}

impl Config {
    /// Reads the flags of `svcops serve`, such as `["--backend", "memory"]`, and the `SVCOPS_*` variables.
    pub fn from_args(args: impl IntoIterator<Item = impl Into<OsString>>) -> Result<Self, Error> {
        Flags::try_parse_from(std::iter::once("svcops serve".into()).chain(args.into_iter().map(Into::into)))
            .map(Self)
            .map_err(Error::new)
    }
}

impl Flags {
    /// A gateway with neither mutual TLS nor `--insecure` passes `check` only on loopback, where Linux can tell who calls.
    pub fn admits(&self, has_kubeconfig: bool) -> Admits {
        let is_open_gateway = self.auth == Auth::Gateway && self.tls_client_ca.is_none();
        if cfg!(target_os = "linux") && has_kubeconfig && is_open_gateway && !self.insecure {
            Admits::OwnUserAndRoot
        } else {
            Admits::Everyone
        }
    }

    /// Refuses settings that would expose the cluster, or that promise what they cannot do.
    pub fn check(&self) -> Result<(), &'static str> {
        if self.backend == Backend::Memory && self.auth == Auth::Caller {
            return Err("--auth caller needs a real cluster to check tokens, and cannot be used with --backend memory");
        }
        if self.backend == Backend::Memory && (self.kubeconfig.is_some() || self.context.is_some()) {
            return Err("--backend memory touches no cluster, so it cannot be used with --kubeconfig or --context");
        }
        match self.auth {
            _ if self.insecure || self.listen.ip().to_canonical().is_loopback() => Ok(()),
            Auth::Caller if self.tls_cert.is_none() => {
                Err("refusing to listen off loopback: callers' tokens would cross the \
                 network in clear; set --tls-cert and --tls-key, or --insecure")
            }
            Auth::Gateway if self.tls_client_ca.is_none() => {
                Err("refusing to listen off loopback: anyone who can connect \
                 would get svcops' own rights; use --auth caller with TLS, or mutual TLS (--tls-client-ca), or --insecure")
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn off_loopback_the_server_needs_protection_or_the_insecure_flag() {
        let tls = "--tls-cert c --tls-key k";
        for (flags, allowed) in [
            ("--listen 127.0.0.1:1".to_owned(), true),
            ("--listen [::1]:1 --auth caller".into(), true),
            ("--listen 0.0.0.0:1".into(), false),
            ("--listen [::]:1 --auth caller".into(), false),
            (format!("--listen 0.0.0.0:1 {tls}"), false),
            (format!("--listen 0.0.0.0:1 {tls} --auth caller"), true),
            (format!("--listen 0.0.0.0:1 {tls} --tls-client-ca ca"), true),
            ("--listen 0.0.0.0:1 --insecure".into(), true),
            ("--backend memory --auth caller".into(), false),
        ] {
            assert_eq!(Config::from_args(flags.split(' ')).unwrap().0.check().is_ok(), allowed, "{flags}");
        }
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn only_a_gateway_that_lends_a_kubeconfig_to_unknown_clients_is_kept_to_its_user() {
        for (flags, has_kubeconfig, expected) in [
            ("--auth gateway", true, Admits::OwnUserAndRoot),
            ("--tls-cert c --tls-key k", true, Admits::OwnUserAndRoot),
            ("--tls-cert c --tls-key k --tls-client-ca ca", true, Admits::Everyone),
            ("--auth gateway", false, Admits::Everyone),
        ] {
            assert_eq!(Config::from_args(flags.split(' ')).unwrap().0.admits(has_kubeconfig), expected, "{flags}");
        }
    }

    #[test]
    fn every_flag_and_its_variable_is_documented() {
        let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/configuration.md")).unwrap();
        for argument in <Flags as clap::CommandFactory>::command().get_arguments() {
            let flag = argument.get_long().unwrap();
            assert!(page.contains(&format!("| `--{flag}")), "docs/configuration.md lacks --{flag}");
            assert_eq!(*argument.get_env().unwrap(), *format!("SVCOPS_{}", flag.to_uppercase().replace('-', "_")));
        }
    }
}
