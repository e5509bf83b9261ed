//! What may stand between svcops and the API server: a proxy, a TLS front, and `kubectl proxy`.

use std::{io, process::Stdio, sync::Arc};

use parking_lot::Mutex;
use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
    process::{Child, Command},
};

use super::certs::{Ca, Pair};

async fn listen<F>(serve: impl Fn(TcpStream) -> F + Send + 'static) -> u16
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((connection, _)) = listener.accept().await {
            tokio::spawn(serve(connection));
        }
    });
    port
}

/// Speaks HTTP and SOCKS5 on one port. Wherever a client asks to go, it ends up at one port on loopback.
pub struct ForwardProxy {
    pub port: u16,
    greetings: Arc<Mutex<Vec<String>>>,
}

impl ForwardProxy {
    pub async fn to(server: u16) -> Self {
        let greetings = Arc::<Mutex<Vec<String>>>::default();
        let seen = greetings.clone();
        let port = listen(move |client| {
            let seen = seen.clone();
            async move {
                let mut client = BufReader::new(client);
                let mut server = TcpStream::connect(("127.0.0.1", server)).await?;
                let greeting = match client.fill_buf().await? {
                    [5, ..] => greet_socks(&mut client).await?,
                    _ => greet_http(&mut client, &mut server).await?,
                };
                seen.lock().push(greeting);
                copy_bidirectional(&mut client, &mut server).await.map(drop)
            }
        });
        Self { port: port.await, greetings }
    }

    /// How each connection since the last call began, in lower case.
    pub fn take_greetings(&self) -> Vec<String> {
        self.greetings.lock().drain(..).map(|greeting| greeting.to_lowercase()).collect()
    }
}

async fn greet_http(client: &mut BufReader<TcpStream>, server: &mut TcpStream) -> io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
    if head.starts_with("CONNECT ") {
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    } else {
        server.write_all(head.as_bytes()).await?;
    }
    Ok(head)
}

/// Insists on a login, and on a name to connect to.
async fn greet_socks(client: &mut BufReader<TcpStream>) -> io::Result<String> {
    async fn counted(client: &mut BufReader<TcpStream>, skip: usize) -> io::Result<String> {
        client.read_exact(&mut vec![0; skip]).await?;
        let mut text = vec![0; client.read_u8().await?.into()];
        client.read_exact(&mut text).await?;
        Ok(String::from_utf8_lossy(&text).into())
    }
    let _methods = counted(client, 1).await?;
    client.write_all(&[5, 2]).await?;
    let user = counted(client, 1).await?;
    let password = counted(client, 0).await?;
    client.write_all(&[1, 0]).await?;
    let host = counted(client, 4).await?;
    let port = client.read_u16().await?;
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    Ok(format!("socks {user}:{password}@{host}:{port}"))
}

/// Ends TLS with this certificate, and passes the bytes on to `server`. Returns its own port.
pub async fn tls_front(own: &Pair, server: u16) -> u16 {
    front_with(own, WebPkiClientVerifier::no_client_auth(), &[], server).await
}

/// As `tls_front`, only for clients with a certificate from `ca`. `server` must speak both versions of HTTP.
pub async fn mutual_tls_front(ca: &Ca, server: u16) -> u16 {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(ca.pem().as_bytes()).unwrap()).unwrap();
    #[allow(deprecated)] // Only ring is built in, so there is no provider to choose.
    let clients = WebPkiClientVerifier::builder(roots.into()).build().unwrap();
    front_with(&ca.issue(), clients, &["h2", "http/1.1"], server).await
}

async fn front_with(
    (certificate, key): &Pair,
    clients: Arc<dyn ClientCertVerifier>,
    protocols: &[&str],
    server: u16,
) -> u16 {
    let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap()];
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap();
    #[allow(deprecated)] // Only ring is built in, so there is no provider to choose.
    let mut config =
        rustls::ServerConfig::builder().with_client_cert_verifier(clients).with_single_cert(chain, key).unwrap();
    config.alpn_protocols = protocols.iter().map(|&name| name.into()).collect();
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
    listen(move |client| {
        let accepting = acceptor.accept(client);
        async move {
            let mut client = accepting.await?;
            let mut server = TcpStream::connect(("127.0.0.1", server)).await?;
            copy_bidirectional(&mut client, &mut server).await.map(drop)
        }
    })
    .await
}

/// A program that serves on a free port, and prints its address.
pub struct Served {
    pub port: u16,
    _child: Child,
}

impl Served {
    pub async fn by(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
        loop {
            let line = lines.next_line().await.unwrap().expect("it printed no address");
            if let Some((_, port)) = line.split_once("127.0.0.1:") {
                return Self { port: port.trim().parse().unwrap(), _child: child };
            }
        }
    }

    /// Plain HTTP that needs no credentials.
    pub async fn kubectl_proxy(kubeconfig: &str) -> Self {
        let flags =
            ["proxy", "--port", "0", "--accept-hosts", "(?i)^(localhost|127.0.0.1)$", "--kubeconfig", kubeconfig];
        Self::by(Command::new("kubectl").args(flags)).await
    }
}
