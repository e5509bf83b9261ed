//! The tasks that must run for as long as the server does.

use std::{collections::HashMap, fmt::Display, sync::Arc};

use tokio::task::{Id, JoinSet};

use super::error::Error;
use crate::{
    cluster::{Cluster, Watched},
    index::Index,
    metrics::Metrics,
};

/// Dropping it stops the tasks.
#[derive(Default)]
pub struct Background {
    tasks: JoinSet<()>,
    names: HashMap<Id, String>,
}

impl Background {
    pub fn spawn(&mut self, name: impl Into<String>, task: impl Future<Output = ()> + Send + 'static) {
        self.names.insert(self.tasks.spawn(task).id(), name.into());
    }

    /// Starts the watches that feed `index`, and the guard that notices when they have gone stale.
    pub fn feed(&mut self, index: &Arc<Index>, cluster: &Arc<dyn Cluster>, metrics: &Arc<Metrics>) {
        for what in [Watched::Services, Watched::Slices] {
            let (index, cluster, metrics) = (index.clone(), cluster.clone(), metrics.clone());
            let name = format!("the watch of {}", what.resource());
            self.spawn(name, async move { index.follow(&*cluster, what, &metrics).await });
        }
        let (index, cluster) = (index.clone(), cluster.clone());
        self.spawn("the guard against a stale index", async move { index.guard(&*cluster).await });
    }

    /// Returns when a task panics or returns, which none should.
    pub async fn first_death(&mut self) -> Error {
        let (id, panic) = match self.tasks.join_next_with_id().await {
            Some(Ok((id, ()))) => (id, None),
            Some(Err(error)) => (error.id(), Some(error)),
            None => return std::future::pending().await,
        };
        death(self.names.get(&id).map_or("a background task", String::as_str), panic)
    }
}

pub fn death(name: &str, cause: Option<impl Display>) -> Error {
    match cause {
        Some(cause) => Error::new(format!("{name} stopped unexpectedly: {cause}")),
        None => Error::new(format!("{name} stopped unexpectedly")),
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use crate::{Config, Server};

    async fn server() -> Server {
        Server::start(Config::from_args(["--backend", "memory", "--listen", "127.0.0.1:0"]).unwrap()).await.unwrap()
    }

    #[tokio::test]
    async fn a_task_that_panics_ends_the_server_with_its_name_and_its_words() {
        let mut server = server().await;
        server.background.spawn("the juggler", async { panic!("dropped a ball") });
        let error = server.run_until(pending()).await.unwrap_err().to_string();
        assert!(error.starts_with("the juggler stopped") && error.contains("dropped a ball"), "{error}");
    }

    #[tokio::test]
    async fn a_task_that_returns_ends_the_server() {
        let mut server = server().await;
        server.background.spawn("the juggler", ready(()));
        assert_eq!(server.run_until(pending()).await.unwrap_err().to_string(), "the juggler stopped unexpectedly");
    }

    #[tokio::test]
    async fn an_owner_can_await_a_death_more_than_once_and_still_shut_down() {
        let mut server = server().await;
        assert!(futures::poll!(std::pin::pin!(server.failed())).is_pending());
        server.background.spawn("the juggler", ready(()));
        for _ in 0..2 {
            assert_eq!(server.failed().await.to_string(), "the juggler stopped unexpectedly");
        }
        server.shutdown().await.unwrap();
    }

    #[tokio::test]
    async fn a_listener_that_dies_ends_the_server() {
        let server = server().await;
        server.grpc.abort();
        assert!(server.run_until(pending()).await.unwrap_err().to_string().starts_with("the gRPC listener stopped"));
    }
}
