//! Connects to a svcops that runs elsewhere.

use std::{
    error::Error,
    net::IpAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use clap::Args;
use http::Uri;
use rustls::{
    CertificateError,
    pki_types::{CertificateDer, pem::PemObject},
};
use tonic::transport::{ClientTlsConfig, Endpoint, Identity};

use super::{client::Client, token_file::TokenFile};
use crate::{
    cli::failure::{Failure, Result},
    model::error::Reason,
    transport::{
        causes, innermost,
        trust::{TrustedAsIs, is_about_the_issuer},
    },
};

const CONNECT_TIME: Duration = Duration::from_secs(5);
/// A wait can be silent for minutes, so only a ping tells that its server has gone.
const PING_INTERVAL: Duration = Duration::from_secs(20);

#[derive(Args)]
#[command(next_help_heading = "Through a server")]
pub struct RemoteFlags {
    /// Call this svcops; with TLS, unless it starts with http:// or is on loopback
    #[arg(long, env = "SVCOPS_SERVER", value_name = "HOST:PORT")]
    pub server: Option<String>,
    /// The CAs to trust, in PEM [default: the system's]
    #[arg(long, env = "SVCOPS_CACERT", value_name = "FILE", requires = "server")]
    cacert: Option<PathBuf>,
    /// A file with your Kubernetes token, for a server with --auth caller
    #[arg(long, env = "SVCOPS_TOKEN_FILE", value_name = "FILE", requires = "server")]
    token_file: Option<PathBuf>,
    /// Your certificate, in PEM, for mutual TLS
    #[arg(long, env = "SVCOPS_CERT", value_name = "FILE", requires_all = ["server", "key"])]
    cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, env = "SVCOPS_KEY", value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
    /// The name in the server's certificate, if it is not the host's
    #[arg(long, env = "SVCOPS_TLS_SERVER_NAME", value_name = "NAME", requires = "server")]
    tls_server_name: Option<String>,
}

impl RemoteFlags {
    pub async fn client(&self, server: &str) -> Result<Client> {
        let url = self.url(server).map_err(|problem| Failure::new(format!("--server: {problem}")))?;
        let mut endpoint =
            Endpoint::from(url.clone()).connect_timeout(CONNECT_TIME).http2_keep_alive_interval(PING_INTERVAL);
        if url.scheme_str() == Some("https") {
            let tls = self.tls(&url)?;
            let secured = match &self.cacert {
                Some(path) => endpoint.tls_config_with_verifier(tls, Arc::new(authorities(path)?)),
                None => endpoint.tls_config(tls.with_native_roots()),
            };
            endpoint = secured.map_err(|error| {
                let cause = error.source().unwrap_or(&error);
                Failure::new(format!("cannot set up TLS with --cacert, --cert and --key: {cause}"))
            })?;
        }
        let open = |path| TokenFile::open(path).map_err(|problem| bad_file("--token-file", path, problem));
        Client::remote(endpoint.connect_lazy(), self.token_file.as_deref().map(open).transpose()?).await
    }

    /// Names the server that could not be reached, and the flag that may be missing.
    pub fn advise(&self, failure: Failure) -> Failure {
        let Some(Ok(url)) = self.server.as_deref().map(|server| self.url(server)) else { return failure };
        match failure.transport_error() {
            Some(error) => cannot_talk(&url, error),
            // The server's own advice is for those who write a client.
            None if self.token_file.is_none() => {
                failure.hint_for(Reason::BadCredentials, "if the server wants a token, give yours with --token-file")
            }
            None => failure,
        }
    }

    /// The address with its scheme. Refuses one that would send a token in clear, or ignore a TLS flag.
    fn url(&self, server: &str) -> std::result::Result<Uri, &'static str> {
        let parse = |text: &str| text.parse::<Uri>().map_err(|_| "expected HOST:PORT, or a URL");
        let has_tls_flags = self.cacert.is_some() || self.cert.is_some() || self.tls_server_name.is_some();
        let mut url = parse(server)?;
        if url.scheme().is_none() {
            let scheme = if is_loopback(&url) && !has_tls_flags { "http" } else { "https" };
            url = parse(&format!("{scheme}://{server}"))?;
        }
        // `Uri` takes a bad port for none, and would connect to the default one.
        let is_only_a_host = url.authority().map(|authority| authority.as_str()) == url.host();
        match url.scheme_str() {
            _ if host(&url).is_empty() || url.path() != "/" || (url.port().is_none() && !is_only_a_host) => {
                Err("expected HOST:PORT, or a URL with no path")
            }
            Some("https") => Ok(url),
            Some("http") if has_tls_flags => Err("http:// has no TLS, so the TLS flags would be ignored; use https://"),
            Some("http") if self.token_file.is_some() && !is_loopback(&url) => {
                Err("refusing to send a token in clear off loopback; use https://")
            }
            Some("http") => Ok(url),
            _ => Err("the scheme must be https or http"),
        }
    }

    fn tls(&self, url: &Uri) -> Result<ClientTlsConfig> {
        let name = self.tls_server_name.as_deref().unwrap_or(host(url));
        let mut tls = ClientTlsConfig::new().domain_name(name).timeout(CONNECT_TIME);
        if let (Some(cert), Some(key)) = (&self.cert, &self.key) {
            tls = tls.identity(Identity::from_pem(read_pem("--cert", cert)?, read_pem("--key", key)?));
        }
        Ok(tls)
    }
}

fn cannot_talk(url: &Uri, error: &(dyn Error + 'static)) -> Failure {
    let host = url.host().unwrap_or_default();
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    let failure = Failure::new(format!("cannot talk to the server {host}{port}: {}", innermost(error)));
    match flag_to_try(url, error) {
        Some(hint) => failure.with_hint(hint),
        None => failure,
    }
}

fn flag_to_try(url: &Uri, error: &(dyn Error + 'static)) -> Option<&'static str> {
    let had_connected = !causes(error).any(|cause| cause.is::<tonic::ConnectError>());
    match causes(error).find_map(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidMessage(_)) => {
            Some("the server does not speak TLS; put http:// before its address, and leave out the TLS flags")
        }
        Some(rustls::Error::InvalidCertificate(CertificateError::NotValidForNameContext { .. })) => {
            Some("give a name that its certificate has with --tls-server-name")
        }
        Some(rustls::Error::InvalidCertificate(error)) if is_about_the_issuer(error) => {
            Some("its certificate is from an unknown issuer; give that CA, or the certificate itself, with --cacert")
        }
        _ if !had_connected => None,
        // In these cases a server hangs up, and its reason is often lost with the connection.
        _ if url.scheme_str() == Some("http") => {
            Some("if the server uses TLS, pass --cacert, or put https:// before its address")
        }
        _ => Some("if the server wants mutual TLS, give a certificate that it trusts with --cert and --key"),
    }
}

fn host(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

fn is_loopback(url: &Uri) -> bool {
    let host = host(url);
    host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback())
}

fn bad_file(flag: &str, path: &Path, problem: impl std::fmt::Display) -> Failure {
    Failure::new(format!("{flag} {}: {problem}", path.display()))
}

fn read_pem(flag: &str, path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).map_err(|error| bad_file(flag, path, error))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

fn authorities(path: &Path) -> Result<TrustedAsIs> {
    let text = read_pem("--cacert", path)?;
    let certificates = CertificateDer::pem_slice_iter(text.as_bytes()).collect::<std::result::Result<_, _>>();
    let certificates = certificates.map_err(|_| bad_file("--cacert", path, "its PEM is damaged or cut short"))?;
    TrustedAsIs::new(certificates).map_err(|problem| bad_file("--cacert", path, problem))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_goes_in_clear_only_to_loopback() {
        let flags = RemoteFlags {
            server: None,
            cacert: None,
            token_file: Some("token".into()),
            cert: None,
            key: None,
            tls_server_name: None,
        };
        for (server, url) in [
            ("127.0.0.1:1", Some("http://127.0.0.1:1/")),
            ("[::1]:1", Some("http://[::1]:1/")),
            ("localhost:1", Some("http://localhost:1/")),
            ("svcops.example:1", Some("https://svcops.example:1/")),
            ("localhost.example:1", Some("https://localhost.example:1/")),
            ("https://svcops.example", Some("https://svcops.example/")),
            ("http://svcops.example:1", None),
            ("HTTP://192.0.2.1:1", None),
            ("http://127.0.0.1:1@svcops.example:1", None),
            ("svcops.example:99999", None),
            ("grpc://svcops.example:1", None),
            ("", None),
        ] {
            assert_eq!(flags.url(server).ok().map(|url| url.to_string()).as_deref(), url, "{server}");
        }
    }
}
