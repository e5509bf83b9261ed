//! svcops inside a command's own process: the same routes as a server's, with no port, on the user's credentials.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use k8s_openapi::api::{core::v1::Service, discovery::v1::EndpointSlice};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;

use super::{background::Background, error::Error};
use crate::{
    call::Call,
    cluster::{Cluster, Paging, Query, Reply, kube::KubeCluster},
    dns::HickoryResolver,
    grpc::{self, Auth, Handlers},
    index::{Health, Index},
    knock::TcpKnocker,
    metrics::Metrics,
    model::{limits, names::Namespace},
    ops::{
        Network, Ops,
        base::{Lifecycle, Recreations, Settings},
    },
};

/// The index announces that it is in sync, but has to be asked whether a watch has failed.
const LOOK_FOR_FAILURE: Duration = Duration::from_millis(20);
/// How long a watch may go on failing although lists work, and how long those lists may take.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Embedded {
    pub routes: Routes,
    lifecycle: Lifecycle,
    background: tokio::sync::Mutex<Background>,
}

impl Embedded {
    /// Returns once the `watched` namespaces are in sync, or with the reason why they cannot be. `None` is all of them.
    pub async fn start(
        config: &kube::Config,
        settings: Settings,
        dns_server: Option<SocketAddr>,
        watched: Option<&[Namespace]>,
        recreations: Recreations,
    ) -> Result<Self, Error> {
        let metrics = Arc::<Metrics>::default();
        let cluster = KubeCluster::new(config, Default::default(), metrics.clone()).map_err(Error::new)?;
        cluster.load_credentials().await.map_err(Error::new)?;
        let cluster: Arc<dyn Cluster> = Arc::new(cluster);
        let index = Arc::new(watched.map_or_else(|| Index::new(&[]), Index::watching_only));
        let mut background = Background::default();
        if watched.is_none_or(|watched| !watched.is_empty()) {
            background.feed(&index, &cluster, &metrics);
            let mut health = index.health();
            tokio::select! {
                _ = health.wait_for(|health| *health == Health::Synced) => {}
                error = failure_to_watch(&index, &*cluster) => return Err(error),
                error = background.first_death() => return Err(error),
            }
        }

        let lifecycle =
            Lifecycle::new(metrics.open_waits.clone(), limits::OPEN_WAITS as usize).with_recreations(recreations);
        let network = Network { resolver: Arc::new(HickoryResolver::new(dns_server)), knocker: Arc::new(TcpKnocker) };
        let ops = Arc::new(Ops::new(cluster, index, network, settings, lifecycle.clone()));
        let (_, health) = tonic_health::server::health_reporter();
        let memory = (limits::REQUEST_MEMORY_MIB as usize) << 20;
        let routes = grpc::routes(Handlers { ops, metrics }, Auth::Gateway, memory, health).map_err(Error::new)?;
        Ok(Self { routes, lifecycle, background: background.into() })
    }

    /// Returns if a watch's task dies, after which the index would no longer change.
    pub async fn death(&self) -> Error {
        self.background.lock().await.first_death().await
    }

    pub fn recreations(&self) -> &Recreations {
        &self.lifecycle.recreations
    }

    /// Cancelled when the shutdown begins, after which every new call is refused.
    pub fn closing(&self) -> CancellationToken {
        self.lifecycle.draining.clone()
    }

    /// Starts no more writes, and lets those in flight finish. A Service that is being re-created would otherwise stay
    /// deleted.
    pub async fn shutdown(&self) {
        self.lifecycle.stop_writing.cancel();
        self.lifecycle.drain().await;
    }
}

/// A server keeps trying to watch, and logs why it cannot. A person at a prompt wants to be told at once.
async fn failure_to_watch(index: &Index, cluster: &dyn Cluster) -> Error {
    let mut listed_at = None;
    loop {
        sleep(LOOK_FOR_FAILURE).await;
        let Some(namespace) = index.failing_namespace() else { continue };
        let place = namespace.map_or("all namespaces".into(), |namespace| format!("the namespace {namespace}"));
        match listed_at {
            None => match list_both(cluster, namespace).await {
                Ok(()) => listed_at = Some(Instant::now()),
                Err(fault) => return Error::new(format!("cannot watch {place}: {fault}")),
            },
            Some(at) if at.elapsed() > PATIENCE => {
                return Error::new(format!(
                    "cannot watch {place}, although lists work: this needs the right to watch \
                     services and endpointslices there. RUST_LOG=warn shows the API server's answer"
                ));
            }
            Some(_) => {}
        }
    }
}

async fn list_both(cluster: &dyn Cluster, namespace: Option<&Namespace>) -> Reply<()> {
    let call = Call::own(PATIENCE);
    let one = Paging { limit: Some(1), token: "" };
    cluster.look_up(&call, &Query::all::<Service>(namespace), one).await?;
    cluster.look_up(&call, &Query::all::<EndpointSlice>(namespace), one).await?;
    Ok(())
}
