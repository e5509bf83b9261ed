//! Gives a command its client: of svcops in this process, or of a `remote` one. Both are called through gRPC.

mod client;
mod journal;
mod remote;
mod retry;
mod token_file;
mod version;

use std::{net::SocketAddr, path::PathBuf};

use clap::Args;
use tokio::sync::{OnceCell, SetOnce};

pub use self::client::{ANSWER_TIME, Client, time_left};
use self::{journal::FileJournal, remote::RemoteFlags};
use super::failure::{Failure, Result};
use crate::{
    cluster::kube::{ConnectError, Loaded, load_config},
    model::{
        names::{Namespace, ServiceKey},
        reach::Permit,
    },
    ops::base::{Recreations, Settings},
    server::{config, embedded::Embedded},
};

#[derive(Args)]
pub struct ConnectionFlags {
    /// The namespace [default: the context's]
    #[arg(short, long, value_name = "NAME", value_parser = config::namespace)]
    namespace: Option<Namespace>,
    #[command(flatten)]
    local: LocalFlags,
    #[command(flatten)]
    remote: RemoteFlags,
}

// A server has its own cluster and settings. To ignore `--context prod` could mean to write to the wrong cluster.
#[derive(Args)]
#[command(next_help_heading = "With no server")]
#[group(conflicts_with = "server")]
struct LocalFlags {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the Pod's ServiceAccount]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The DNS domain of the cluster
    #[arg(long, value_name = "DOMAIN", default_value = "cluster.local", value_parser = config::domain, hide_short_help = true)]
    cluster_domain: String,
    /// The IP or name to give with node ports [default: a ready Node's]
    #[arg(long, value_name = "HOST", value_parser = config::host, hide_short_help = true)]
    node_address: Option<String>,
    /// The DNS server that resolves exports, and names to reach [default: the system's]
    #[arg(long, value_name = "IP:PORT", hide_short_help = true)]
    dns_server: Option<SocketAddr>,
    /// The DNS domain of the cluster set
    #[arg(long, value_name = "DOMAIN", default_value = "clusterset.local", value_parser = config::domain, hide_short_help = true)]
    clusterset_domain: String,
}

pub struct Connection {
    flags: ConnectionFlags,
    /// Kept, as the file may be a pipe that can be read only once.
    kubeconfig: OnceCell<Loaded>,
    embedded: SetOnce<Embedded>,
}

impl Connection {
    pub fn new(flags: ConnectionFlags) -> Self {
        Self { flags, kubeconfig: OnceCell::new(), embedded: SetOnce::new() }
    }

    async fn kubeconfig(&self) -> std::result::Result<&kube::Config, ConnectError> {
        let LocalFlags { kubeconfig, context, .. } = &self.flags.local;
        let loaded = self.kubeconfig.get_or_try_init(|| load_config(kubeconfig.as_deref(), context.as_deref())).await?;
        Ok(&loaded.config)
    }

    pub fn has_explicit_namespace(&self) -> bool {
        self.flags.namespace.is_some()
    }

    pub async fn namespace(&self) -> Result<Namespace> {
        if let Some(namespace) = &self.flags.namespace {
            return Ok(namespace.clone());
        }
        let is_remote = self.flags.remote.server.is_some();
        let name = match self.kubeconfig().await {
            Ok(config) => config.default_namespace.as_str(),
            Err(ConnectError::NoCluster(_)) if is_remote => "default",
            Err(error) if is_remote => {
                return Err(Failure::new(error).with_hint("with --namespace, the kubeconfig is not read"));
            }
            Err(error) => return Err(unusable(error)),
        };
        Namespace::new(name).map_err(Failure::new)
    }

    /// A command calls this once. `watched` has the namespaces in which it will wait, or ask for verdicts.
    pub async fn client(&self, watched: impl IntoIterator<Item = &Namespace>) -> Result<Client> {
        self.client_watching(Some(watched.into_iter().cloned().collect())).await
    }

    pub async fn client_for_all_namespaces(&self) -> Result<Client> {
        self.client_watching(None).await
    }

    async fn client_watching(&self, watched: Option<Vec<Namespace>>) -> Result<Client> {
        if let Some(server) = &self.flags.remote.server {
            return self.flags.remote.client(server).await;
        }
        let local = &self.flags.local;
        let settings = Settings {
            cluster_domain: local.cluster_domain.clone().into(),
            clusterset_domain: local.clusterset_domain.clone(),
            node_address: local.node_address.clone(),
            reach: Permit::Anything,
        };
        let config = self.kubeconfig().await.map_err(unusable)?;
        let recreations = Recreations::with_journal(FileJournal);
        let embedded = Embedded::start(config, settings, local.dns_server, watched.as_deref(), recreations)
            .await
            .map_err(Failure::new)?;
        let client = Client::in_process(embedded.routes.clone(), embedded.closing())?;
        self.embedded.set(embedded).map_err(|_| Failure::new("svcops was started twice"))?;
        Ok(client)
    }

    pub fn advise(&self, failure: Failure) -> Failure {
        self.flags.remote.advise(failure)
    }

    /// What is doubtful in the kubeconfig, if that was used to connect.
    pub fn warnings(&self) -> &[String] {
        match self.kubeconfig.get() {
            Some(loaded) if self.flags.remote.server.is_none() => &loaded.warnings,
            _ => &[],
        }
    }

    /// Whether svcops has been started in this process.
    pub fn is_in_process(&self) -> bool {
        self.embedded.initialized()
    }

    /// Returns if svcops in this process breaks.
    pub async fn death(&self) -> Failure {
        Failure::new(self.embedded.wait().await.death().await)
    }

    /// The Services that this process is in the middle of re-creating.
    pub fn recreations(&self) -> Vec<ServiceKey> {
        self.embedded.get().map(|embedded| embedded.recreations().under_way()).unwrap_or_default()
    }

    /// In place of `close`. It says which Services are gone.
    pub fn abandon(&self) {
        if let Some(embedded) = self.embedded.get() {
            embedded.recreations().abandon();
        }
    }

    pub async fn close(&self) {
        if let Some(embedded) = self.embedded.get() {
            embedded.shutdown().await;
        }
    }
}

fn unusable(error: ConnectError) -> Failure {
    match error {
        // The error's own advice is for `svcops serve`.
        ConnectError::NoCluster(_) => Failure::new("no cluster is configured: there is no kubeconfig")
            .with_hint("pass --kubeconfig, or call a running svcops with --server"),
        other => Failure::new(other),
    }
}
