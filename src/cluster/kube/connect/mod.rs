//! From a kubeconfig to connections: which cluster, by way of which proxy, and with what trust.
//!
//! The aim is to connect wherever kubectl does. kube does most of that, and each file says what it adds.

mod error;
mod kubeconfig;
mod no_proxy;
mod pool;
mod proxy;
mod tls;
mod url;

pub use self::{
    error::ConnectError,
    kubeconfig::{Loaded, load_config},
    pool::{ConnectTimeout, Dialer, Pool},
    proxy::ProxyFailure,
    tls::{P521_WAY_OUT, Protocol, advice},
};
