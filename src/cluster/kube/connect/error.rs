//! Settings that cannot work.

use std::path::PathBuf;

use kube::config::{InClusterError, KubeconfigError};
use tower::BoxError;

/// Why svcops cannot start with its settings. A cluster that is merely unreachable is not among the reasons.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error(
        "no cluster is configured (there is no kubeconfig, and no Pod's ServiceAccount: {0}); \
         pass --kubeconfig, or try svcops without a cluster with --backend memory"
    )]
    NoCluster(#[source] InClusterError),
    #[error("KUBECONFIG is {0:?}, and names no file that exists")]
    NoFile(std::ffi::OsString),
    #[error("cannot use the kubeconfig {}: {source}", path.display())]
    File { path: PathBuf, source: BoxError },
    #[error("there is no kubeconfig in which to find the context {0:?}; pass --kubeconfig")]
    ContextWithoutFile(String),
    #[error("the kubeconfig has no current context; pass --context with one of: {0}")]
    NoCurrentContext(String),
    #[error("the kubeconfig has no current context, nor any other")]
    NoContexts,
    #[error("the kubeconfig has no context {0:?}; it has: {1}")]
    NoContext(String, String),
    #[error("the kubeconfig has no cluster {cluster:?}, which its context {context:?} names")]
    UndefinedCluster { context: String, cluster: String },
    #[error("cannot use the kubeconfig: {0}")]
    Kubeconfig(#[from] KubeconfigError),
    #[error("cannot use {setting}: {source}")]
    Setting { setting: &'static str, source: BoxError },
    #[error("cannot get credentials for the cluster: {0}")]
    Credentials(#[source] BoxError),
}

impl ConnectError {
    pub fn setting(setting: &'static str, problem: impl Into<BoxError>) -> Self {
        Self::Setting { setting, source: problem.into() }
    }
}
