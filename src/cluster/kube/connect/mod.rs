//! From a kubeconfig to connections: which cluster, by way of which proxy, and with what trust.
//!
//! The aim is to connect wherever kubectl does. kube does most of that, and each file says what it adds.

mod kubeconfig;
mod no_proxy;
mod pool;
mod proxy;
mod tls;

use std::path::PathBuf;

use kube::config::{InClusterError, KubeconfigError};
use tower::BoxError;

pub use self::{
    kubeconfig::{Loaded, load_config},
    pool::{Dialer, Pool, Protocol},
    proxy::ProxyFailure,
    tls::{P521_WAY_OUT, advice},
};
use super::credentials::CredentialsError;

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
    Credentials(#[from] std::sync::Arc<CredentialsError>),
}

impl ConnectError {
    pub(super) fn setting(setting: &'static str, problem: impl Into<BoxError>) -> Self {
        Self::Setting { setting, source: problem.into() }
    }
}

/// Reads the address of a server or a proxy. As in Go, one with no scheme is plain HTTP.
///
/// No error repeats the text, which may hold a password.
fn parse_url(text: &str, schemes: &[&str]) -> Result<http::Uri, BoxError> {
    const LONGEST: usize = 2_000;
    if text.len() > LONGEST {
        return Err(format!("it is longer than {LONGEST} bytes").into());
    }
    let url = if text.contains("://") { text.parse() } else { format!("http://{text}").parse() };
    let url: http::Uri = url.map_err(|error| format!("it is not a URL ({error})"))?;
    if !url.scheme_str().is_some_and(|scheme| schemes.contains(&scheme)) {
        return Err(format!("its scheme must be one of {}", schemes.join(", ")).into());
    }
    let host = url.host().filter(|host| !host.is_empty()).ok_or("it has no host")?;
    // `Uri` takes a bad port for none, and would connect to whatever is on the default port.
    let address = url.authority().map_or("", |authority| authority.as_str()).trim_end_matches(':');
    if url.port().is_none() && !address.ends_with(host) {
        return Err("its port is not a number up to 65535".into());
    }
    Ok(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_needs_a_known_scheme_a_host_and_a_port_that_is_one() {
        let parse = |text: &str| parse_url(text, &["https", "http"]).ok().map(|url| url.to_string());
        assert_eq!(parse("api:8001").unwrap(), "http://api:8001/");
        assert_eq!(parse("me:secret@[::1]/k8s").unwrap(), "http://me:secret@[::1]/k8s");
        for bad in ["https://api:99999", "api:port", "ftp://api", "https://", "https://:1", "/api", "a b", ""] {
            assert_eq!(parse(bad), None, "{bad}");
        }
    }
}
