//! An admission webhook on loopback, with which a test changes, denies or delays writes on a real control plane.

use std::{convert::Infallible, net::SocketAddr, sync::Arc};

use base64::prelude::*;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use rustls::{ServerConfig, pki_types::PrivatePkcs8KeyDer};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::{World, until};

/// The webhook denies a Service of this name without asking the test, which shows that it is in force.
const PROBE: &str = "webhook-probe";

/// A write that the API server asks about.
pub struct Write {
    /// "CREATE", "UPDATE" or "DELETE".
    pub operation: String,
    pub name: String,
    pub dry_run: bool,
    /// The Service as it would be stored; null for a deletion.
    pub service: Value,
}

pub enum Answer {
    Allow,
    /// Allows the write, changed by this JSON Patch.
    Mutate(Value),
    /// Allows the write, with this warning.
    Warn(&'static str),
    Deny(&'static str),
}

impl World {
    /// Until the test ends, `decide` answers for every write to this namespace's Services, the test's own included.
    /// To delay a write, await something in it; the API server gives up after 30 s. Call this once a test.
    pub async fn webhook<F>(&self, decide: impl Fn(Write) -> F + Clone + Send + Sync + 'static)
    where
        F: Future<Output = Answer> + Send + 'static,
    {
        let (tls, certificate) = self_signed();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let configuration = configuration(&self.ns, listener.local_addr().unwrap(), &certificate);
        tokio::spawn(async move {
            while let Ok((connection, _)) = listener.accept().await {
                let (handshake, decide) = (tls.accept(connection), decide.clone());
                tokio::spawn(async move {
                    let Ok(connection) = handshake.await else { return };
                    let service = service_fn(|request| review(request, decide.clone()));
                    let _ = http1::Builder::new().serve_connection(TokioIo::new(connection), service).await;
                });
            }
        });

        self.plane().post("/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations", configuration).await;
        let probe = json!({"metadata": {"name": PROBE}, "spec": {"ports": [{"port": 80}]}});
        until("the webhook is in force", async || {
            let reply = self.plane().send("POST", &self.path("services?dryRun=All"), &probe).await;
            reply.is_err_and(|error| error.contains("denied the request"))
        })
        .await;
    }
}

/// An acceptor for 127.0.0.1, and its certificate in PEM.
fn self_signed() -> (TlsAcceptor, String) {
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivatePkcs8KeyDer::from(issued.signing_key.serialize_der());
    // ring is the only provider that svcops builds with.
    #[allow(deprecated)]
    let provider = rustls::crypto::ring::default_provider();
    let config = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![issued.cert.der().clone()], key.into())
        .unwrap();
    (Arc::new(config).into(), issued.cert.pem())
}

fn configuration(namespace: &str, address: SocketAddr, certificate: &str) -> Value {
    json!({
        "metadata": {"name": namespace},
        "webhooks": [{
            "name": "test.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
            "clientConfig": {"url": format!("https://{address}/"), "caBundle": BASE64_STANDARD.encode(certificate)},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "rules": [{
                "apiGroups": [""],
                "apiVersions": ["v1"],
                "resources": ["services"],
                "operations": ["CREATE", "UPDATE", "DELETE"],
            }],
        }],
    })
}

async fn review<F: Future<Output = Answer>>(
    request: http::Request<Incoming>,
    decide: impl Fn(Write) -> F,
) -> Result<http::Response<Full<Bytes>>, Infallible> {
    let body = request.into_body().collect().await.unwrap().to_bytes();
    let review: Value = serde_json::from_slice(&body).unwrap();
    let request = &review["request"];
    let write = Write {
        operation: request["operation"].as_str().unwrap().into(),
        name: request["name"].as_str().unwrap_or_default().into(),
        dry_run: request["dryRun"] == true,
        service: request["object"].clone(),
    };
    let answer = if write.name == PROBE { Answer::Deny("it is in force") } else { decide(write).await };
    let mut response = match answer {
        Answer::Allow => json!({"allowed": true}),
        Answer::Mutate(patch) => {
            json!({"allowed": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch.to_string())})
        }
        Answer::Warn(warning) => json!({"allowed": true, "warnings": [warning]}),
        Answer::Deny(message) => json!({"allowed": false, "status": {"message": message}}),
    };
    response["uid"] = request["uid"].clone();
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
    Ok(http::Response::builder().header("content-type", "application/json").body(review.to_string().into()).unwrap())
}
