//! TLS, mutual TLS and rotation.

use svcops::{Config, Server};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::support::{
    certs::{Ca, Pair, tls_channel},
    *,
};

struct Files(tempfile::TempDir);

impl Files {
    fn write(&self, name: &str, text: &str) -> String {
        let path = self.0.path().join(name);
        std::fs::write(&path, text).unwrap();
        path.to_str().unwrap().into()
    }

    /// Returns the flags that name the files.
    fn install(&self, (cert, key): &Pair, client_ca: &Ca) -> Vec<String> {
        let files = [("tls-cert", cert), ("tls-key", key), ("tls-client-ca", &client_ca.pem())];
        let flags = files.map(|(flag, text)| format!("--{flag}={}", self.write(flag, text)));
        flags.into_iter().chain(["--backend=memory".into(), "--listen=127.0.0.1:0".into()]).collect()
    }
}

async fn admits(server: &Server, trusted: &Ca, identity: Option<&Pair>) -> bool {
    let channel = tls_channel(server.address(), "localhost", &trusted.pem(), identity);
    HealthClient::new(channel).check(HealthCheckRequest::default()).await.is_ok()
}

#[tokio::test]
async fn mutual_tls_admits_only_the_cas_clients_and_follows_rotation() {
    let (files, old, new) = (Files(tempfile::tempdir().unwrap()), Ca::new(), Ca::new());
    let server = Server::start(Config::from_args(files.install(&old.issue(), &old)).unwrap()).await.unwrap();
    // A client that never finishes its handshake holds up nobody.
    let _silent = tokio::net::TcpStream::connect(server.address()).await.unwrap();
    let mut established = HealthClient::new(tls_channel(server.address(), "localhost", &old.pem(), Some(&old.issue())));
    established.check(HealthCheckRequest::default()).await.unwrap();
    assert!(!admits(&server, &old, None).await && !admits(&server, &old, Some(&new.issue())).await);

    files.install(&new.issue(), &new);
    until("the new files are in use", async || admits(&server, &new, Some(&new.issue())).await).await;
    assert!(!admits(&server, &new, Some(&old.issue())).await);
    established.check(HealthCheckRequest::default()).await.unwrap();
}

#[tokio::test]
async fn half_of_a_rotation_leaves_the_old_certificate_in_use() {
    let (files, ca) = (Files(tempfile::tempdir().unwrap()), Ca::new());
    let flags = files.install(&ca.issue(), &ca);
    let svcops = binary::Process::serve(&[&flags[0], &flags[1], "--backend=memory"]).await;
    files.write("tls-key", &ca.issue().1);
    until("the mismatch is logged", async || svcops.log().contains("do not go together")).await;
    HealthClient::new(tls_channel(svcops.address, "localhost", &ca.pem(), None))
        .check(HealthCheckRequest::default())
        .await
        .unwrap();

    let error = Server::start(Config::from_args(flags).unwrap()).await.unwrap_err();
    assert!(error.to_string().contains("--tls-cert and --tls-key do not go together"), "{error}");
}

#[tokio::test]
async fn the_expiry_metric_follows_rotation_and_is_absent_without_tls() {
    let (files, ca) = (Files(tempfile::tempdir().unwrap()), Ca::new());
    let flags = files.install(&ca.issue_until(2040), &ca);
    let svcops = binary::Process::serve(&[&flags[0], &flags[1], "--backend=memory"]).await;
    let series = r#"svcops_certificate_expiry_timestamp_seconds{certificate="serving"}"#;
    assert!(svcops.metrics().await.contains(&format!("{series} 2208988800\n")));

    files.install(&ca.issue_until(2060), &ca);
    until("the new expiry shows", async || svcops.metrics().await.contains(&format!("{series} 2840140800\n"))).await;
    assert!(!World::memory().await.admin("/metrics").await.1.contains(series));
}
