//! Puts the parts together, runs them, and shuts them down.

mod admin;
mod background;
pub(crate) mod config;
mod connection;
mod descriptors;
pub(crate) mod embedded;
mod error;
mod gather;
mod hang_up;
mod linger;
mod listen;
mod otlp;
mod own_user;
mod places;
pub(crate) mod telemetry;
mod tls;

use std::{fmt, net::SocketAddr, sync::Arc, time::Duration};

use tokio::{net::TcpListener, sync::watch, time::timeout};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tonic_health::{ServingStatus, server::HealthReporter};

use self::{
    background::Background,
    config::{Admits, Backend, Flags},
    connection::Connections,
    places::Places,
};
pub use self::{config::Config, error::Error};
use crate::{
    cluster::{
        Cluster,
        kube::{self, KubeCluster},
        memory::{
            MemoryCluster,
            simulator::{self, SimulatedNetwork},
        },
    },
    dns::{HickoryResolver, Resolver},
    grpc::{self, Handlers},
    index::{Health, Index},
    knock::TcpKnocker,
    metrics::Metrics,
    model::reach::Permit,
    ops::{
        Network, Ops,
        base::{Lifecycle, Recreations, Settings},
    },
};

/// For the last answers to be sent. Health and reflection streams never end by themselves, so this cannot be open-ended.
const FLUSH_TIME: Duration = Duration::from_secs(1);

/// A running svcops server. Dropping it stops it abruptly; [`Server::shutdown`] does so gracefully.
pub struct Server {
    address: SocketAddr,
    admin_address: Option<SocketAddr>,
    synced: watch::Receiver<Health>,
    lifecycle: Lifecycle,
    health: HealthReporter,
    stop_listening: CancellationToken,
    grpc: AbortOnDropHandle<()>,
    background: Background,
    /// Why it has failed, once that is known.
    failure: Option<String>,
}

impl Server {
    /// Binds the listeners and starts serving, on the current Tokio runtime.
    pub async fn start(config: Config) -> Result<Self, Error> {
        let Config(flags) = config;
        flags.check().map_err(Error::new)?;
        if flags.backend == Backend::Memory {
            return Self::on_memory(flags, MemoryCluster::default(), true).await;
        }
        let metrics = Arc::<Metrics>::default();
        let kube::Loaded { config: settings, is_from_kubeconfig, warnings } =
            kube::load_config(flags.kubeconfig.as_deref(), flags.context.as_deref()).await.map_err(Error::new)?;
        for warning in warnings {
            tracing::warn!("{warning}");
        }
        let slots = kube::SlotLimits { each: flags.max_api_requests as usize, has_ceilings: !flags.no_ceiling };
        let cluster = KubeCluster::new(&settings, slots, metrics.clone()).map_err(Error::new)?;
        cluster.load_credentials().await.map_err(Error::new)?;
        tracing::info!(cluster = %settings.cluster_url, "connecting");
        let network =
            Network { resolver: Arc::new(HickoryResolver::new(flags.dns_server)), knocker: Arc::new(TcpKnocker) };
        let admits = flags.admits(is_from_kubeconfig);
        Self::assemble(flags, admits, Arc::new(cluster), network, metrics, Background::default()).await
    }

    pub(crate) async fn on_memory(flags: Flags, cluster: MemoryCluster, simulate: bool) -> Result<Self, Error> {
        let mut background = Background::default();
        if simulate {
            background.spawn("the simulator", simulator::attach(&cluster));
        }
        let simulated = Arc::new(SimulatedNetwork {
            cluster: cluster.clone(),
            cluster_domain: flags.cluster_domain.clone(),
            clusterset_domain: flags.clusterset_domain.clone(),
        });
        let resolver: Arc<dyn Resolver> = match flags.dns_server {
            Some(server) => Arc::new(HickoryResolver::new(Some(server))),
            None => simulated.clone(),
        };
        let network = Network { resolver, knocker: simulated };
        Self::assemble(flags, Admits::Everyone, Arc::new(cluster), network, Arc::default(), background).await
    }

    async fn assemble(
        flags: Flags,
        admits: Admits,
        cluster: Arc<dyn Cluster>,
        network: Network,
        metrics: Arc<Metrics>,
        mut background: Background,
    ) -> Result<Self, Error> {
        let tls = tls::Tls::load(&flags, metrics.clone()).map_err(Error::new)?;
        let shares = descriptors::share_out(flags.max_connections as usize);
        let (listener, address) = bind("--listen", flags.listen).await?;
        let mut namespaces = flags.namespaces;
        namespaces.sort();
        namespaces.dedup();
        let index = Arc::new(Index::new(&namespaces));
        background.feed(&index, &cluster, &metrics);
        let synced = index.health();
        let lifecycle = Lifecycle::new(metrics.open_waits.clone(), flags.max_waits as usize);

        let mut admin_address = None;
        if let Some(wanted) = flags.admin_listen {
            let (listener, address) = bind("--admin-listen", wanted).await?;
            let state =
                admin::Admin { metrics: metrics.clone(), synced: synced.clone(), draining: lifecycle.draining.clone() };
            background.spawn("the admin port", admin::serve(listener, state, shares.admin));
            admin_address = Some(address);
        }
        let (health, health_service) = tonic_health::server::health_reporter();
        set_health(&health, false).await;
        background.spawn(
            "the health reporter",
            report_health(health.clone(), synced.clone(), lifecycle.draining.clone(), metrics.clone()),
        );

        let settings = Settings {
            cluster_domain: flags.cluster_domain.into(),
            clusterset_domain: flags.clusterset_domain,
            node_address: flags.node_address,
            reach: if flags.allow_reach {
                Permit::OwnPods { load_balancers: flags.reach_cidr }
            } else {
                Permit::Nothing
            },
        };
        let ops = Arc::new(Ops::new(cluster, index, network, settings, lifecycle.clone()));
        let routes = grpc::routes(
            Handlers { ops, metrics },
            flags.auth,
            (flags.max_request_memory as usize) << 20,
            health_service,
        )
        .map_err(Error::new)?;
        if let Some(tls) = &tls {
            background.spawn("the reloading of TLS files", tls.clone().follow_files());
        }
        let stop_listening = CancellationToken::new();
        let connections = Connections {
            routes: routes.prepare(),
            is_on_loopback: address.ip().to_canonical().is_loopback(),
            admits,
            max_age: Some(flags.max_connection_age).filter(|age| !age.is_zero()),
            crowded: Arc::default(),
            stop: stop_listening.clone(),
        };
        let grpc = tokio::spawn(listen::serve(listener, tls, connections, Places::new(shares.grpc, shares.waiting)));
        tracing::info!(%address, admin_address = admin_address.map(tracing::field::display), "listening");
        let grpc = AbortOnDropHandle::new(grpc);
        Ok(Self { address, admin_address, synced, lifecycle, health, stop_listening, grpc, background, failure: None })
    }

    /// Where gRPC and JSON are served. With port 0 in `--listen`, this has the port that was chosen.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Where `/livez`, `/readyz` and `/metrics` are served, if anywhere.
    pub fn admin_address(&self) -> Option<SocketAddr> {
        self.admin_address
    }

    /// Returns once the watches are in sync with the cluster, which is when health turns SERVING.
    pub async fn ready(&self) {
        let _ = self.synced.clone().wait_for(|health| health.is_serving()).await;
    }

    /// Returns if one of the server's own tasks dies, which none should. Without its watch, a server would look healthy
    /// and answer from an index that no longer changes, so shut it down then. It is safe to cancel, as in `select!`.
    pub async fn failed(&mut self) -> Error {
        if let Some(failure) = &self.failure {
            return Error::new(failure);
        }
        let error = tokio::select! {
            error = self.background.first_death() => error,
            ended = &mut self.grpc => background::death("the gRPC listener", ended.err()),
        };
        self.failure = Some(error.to_string());
        error
    }

    pub(crate) fn recreations(&self) -> Arc<Recreations> {
        self.lifecycle.recreations.clone()
    }

    /// Serves until `stop` or a failure, and then shuts down.
    pub(crate) async fn run_until(mut self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        tokio::select! {
            () = stop => {
                tracing::info!("shutting down");
                self.shutdown().await
            }
            error = self.failed() => {
                tracing::error!(%error, "shutting down");
                // Writes in flight still get to finish. The death is the error to report.
                let _ = self.shutdown().await;
                Err(error)
            }
        }
    }

    /// Ends waits with UNAVAILABLE, lets writes in flight finish, and returns within 10 seconds. Only a Service that has
    /// been deleted to be re-created holds it up for longer, until it is back.
    pub async fn shutdown(mut self) -> Result<(), Error> {
        self.lifecycle.draining.cancel();
        set_health(&self.health, false).await;
        self.stop_listening.cancel();
        self.lifecycle.drain().await;
        // A task's end can be awaited only once, and `failed` may have done so.
        if self.failure.is_some() && self.grpc.is_finished() {
            return Ok(());
        }
        match timeout(FLUSH_TIME, &mut self.grpc).await {
            Ok(ended) => ended.map_err(Error::new),
            Err(_streams_still_open) => Ok(()),
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Connections are tasks of their own, and would go on serving from an index that is no longer fed.
        self.lifecycle.draining.cancel();
        self.stop_listening.cancel();
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("address", &self.address).finish_non_exhaustive()
    }
}

async fn bind(flag: &str, address: SocketAddr) -> Result<(TcpListener, SocketAddr), Error> {
    let bound = TcpListener::bind(address).await.and_then(|listener| Ok((listener.local_addr()?, listener)));
    let (address, listener) = bound.map_err(|error| {
        Error::new(format!("cannot listen on {address}: {error}; choose another address with {flag}"))
    })?;
    Ok((listener, address))
}

async fn set_health(health: &HealthReporter, serving: bool) {
    for service in ["", grpc::SERVICE_NAME] {
        health
            .set_service_status(service, if serving { ServingStatus::Serving } else { ServingStatus::NotServing })
            .await;
    }
}

async fn report_health(
    health: HealthReporter,
    mut synced: watch::Receiver<Health>,
    draining: CancellationToken,
    metrics: Arc<Metrics>,
) {
    loop {
        let now = *synced.borrow_and_update();
        metrics.watch_healthy.set((now == Health::Synced).into());
        set_health(&health, now.is_serving() && !draining.is_cancelled()).await;
        if now == Health::Synced {
            tracing::info!("in sync with the cluster");
        }
        if synced.changed().await.is_err() {
            return;
        }
    }
}
