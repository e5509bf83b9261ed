//! Who is at the other end of the connection.

use http::Extensions;
use tonic::transport::server::{TcpConnectInfo, TlsConnectInfo};
use x509_cert::{Certificate, der::Decode};

use crate::{
    model::{error::Error, phrases::words},
    shares::Tenant,
};

/// Among a request's extensions, it says that its connection may make no calls, and why.
#[derive(Clone)]
pub struct Unwelcome(pub Error);

/// The client certificate's subject, else the peer's IP. The port is left out, or each connection would get a share.
pub fn tenant(connection: &Extensions) -> Tenant {
    let tls = connection.get::<TlsConnectInfo<TcpConnectInfo>>();
    let certificate =
        tls.and_then(TlsConnectInfo::peer_certs).and_then(|chain| Certificate::from_der(chain.first()?).ok());
    let subject = certificate.map(|certificate| words(&certificate.tbs_certificate.subject.to_string(), 200));
    if let Some(subject) = subject.filter(|subject| !subject.is_empty()) {
        return Tenant::new(subject);
    }
    let tcp = tls.map(TlsConnectInfo::get_ref).or_else(|| connection.get());
    tcp.and_then(TcpConnectInfo::remote_addr)
        .map_or_else(Tenant::own, |address| Tenant::new(address.ip().to_canonical().to_string()))
}
