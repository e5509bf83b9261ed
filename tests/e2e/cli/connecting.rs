//! What the command line trusts, and what it says when its settings do not suit the server.

use serde_json::json;

use crate::support::{
    binary::Process,
    certs::{Ca, Pair, self_signed},
    cli::Cli,
    closed_port,
};

const NO_SERVICE: &str = "has no Service";

/// Its certificate is in the file `server.crt`.
async fn serve_tls(cli: &Cli, (cert, key): Pair, more_flags: &[&str]) -> Process {
    cli.write("server.crt", cert);
    cli.write("server.key", key);
    let dir = cli.dir.path().display();
    let (cert, key) = (format!("--tls-cert={dir}/server.crt"), format!("--tls-key={dir}/server.key"));
    Process::serve(&[&["--backend=memory", &cert, &key], more_flags].concat()).await
}

#[tokio::test]
async fn a_servers_own_certificate_may_be_the_ca_but_only_for_its_name() {
    for pair in [self_signed(), Ca::new().issue()] {
        let mut cli = Cli::new(String::new());
        cli.write("windows.crt", format!("\u{feff}{}", pair.0.replace('\n', "\r\n")));
        let server = serve_tls(&cli, pair, &[]).await;
        cli.flags = format!("--server {}", server.address);
        cli.write("other.crt", self_signed().0);
        cli.expect(&[
            ("status --cacert windows.crt --tls-server-name localhost", 1, NO_SERVICE, ""),
            ("status --cacert server.crt --tls-server-name localhost", 1, NO_SERVICE, ""),
            ("status --cacert server.crt", 2, "", "with --tls-server-name"),
            ("status --cacert other.crt --tls-server-name localhost", 2, "", "with --cacert"),
        ])
        .await;
    }
}

#[tokio::test]
async fn a_cacert_with_no_certificate_in_it_is_named() {
    let server = Process::serve(&["--backend=memory"]).await;
    let cli = Cli::new(format!("--server {}", server.address));
    let (cert, key) = self_signed();
    cli.write("my.key", key);
    cli.write("server.crt", &cert);
    cli.write("torn.crt", &cert[..100]);
    cli.expect(&[
        ("status --cacert my.key", 2, "", "--cacert my.key: it holds no PEM certificate"),
        ("status --cacert server.crt --cert my.key --key my.key", 2, "", "cannot set up TLS with"),
        ("status --cacert torn.crt", 2, "", "--cacert torn.crt: "),
    ])
    .await;
}

#[tokio::test]
async fn tls_on_one_side_only_is_named_with_the_servers_address() {
    let cli = Cli::new(String::new());
    let (secure, plain) = (serve_tls(&cli, self_signed(), &[]).await, Process::serve(&["--backend=memory"]).await);
    for (flags, address, hint) in
        [("", secure.address, "if the server uses TLS"), ("--cacert server.crt", plain.address, "does not speak TLS")]
    {
        let ran = cli.run(&format!("status --server {address} {flags}")).await;
        assert!(ran.exit == 2 && ran.stderr.contains(&address.to_string()) && ran.stderr.contains(hint), "{ran:?}");
    }
}

#[tokio::test]
async fn a_missing_client_certificate_is_named() {
    let mut cli = Cli::new(String::new());
    let ca = Ca::new();
    cli.write("ca.crt", ca.pem());
    let server = serve_tls(&cli, ca.issue(), &[&format!("--tls-client-ca={}/ca.crt", cli.dir.path().display())]).await;
    cli.flags = format!("--server {} --cacert ca.crt --tls-server-name localhost", server.address);
    cli.expect(&[
        ("status", 2, "", "with --cert and --key"),
        ("status --cert server.crt --key server.key", 1, NO_SERVICE, ""),
    ])
    .await;
}

#[tokio::test]
async fn a_doubtful_kubeconfig_is_warned_of_only_where_it_is_used_to_connect() {
    let (closed, _held) = closed_port();
    let cli = Cli::new(String::new());
    cli.write(".kube/ca.crt", Ca::new().pem());
    let cluster = json!({"server": format!("https://{closed}"), "certificate-authority": "ca.crt", "insecure-skip-tls-verify": true});
    let config = json!({
        "current-context": "c",
        "clusters": [{"name": "c", "cluster": cluster}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "typo"}}],
    });
    cli.write(".kube/config", config.to_string());

    let said = cli.run(&format!("status --dns-server {closed}")).await.stderr;
    assert!(said.contains("warning: the kubeconfig has no user \"typo\""), "{said}");
    assert!(said.contains("the server is not verified"), "{said}");

    let said = cli.run(&format!("status --server {closed}")).await.stderr;
    assert!(said.contains("refused") && !said.contains("warning") && !said.contains("hint"), "{said}");
}
