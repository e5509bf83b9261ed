//! Starts a server on the memory backend and walks through the five main RPCs: `cargo run --example tour`.

use std::{collections::BTreeMap, error::Error, time::Duration};

use svcops::{
    Config, Server,
    pb::{self, ensure_service_request::Source, service_ops_client::ServiceOpsClient},
};
use tonic_types::StatusExt;

const NAMESPACE: &str = "shop";

fn ensure(selects: &str, simulated_state: &str) -> pb::EnsureServiceRequest {
    let service = pb::ServiceDefinition {
        name: "web".into(),
        // Only the memory backend reads this. It stands for the Pods that a real cluster would have.
        annotations: BTreeMap::from([("simulator.svcops/state".into(), simulated_state.into())]),
        spec: Some(pb::ServiceSpec {
            r#type: "LoadBalancer".into(),
            selector: BTreeMap::from([("app".into(), selects.into())]),
            ports: vec![pb::ServicePort { port: 80, ..Default::default() }],
            ..Default::default()
        }),
        ..Default::default()
    };
    pb::EnsureServiceRequest {
        namespace: NAMESPACE.into(),
        app: "web".into(),
        source: Some(Source::Service(service)),
        ..Default::default()
    }
}

/// A request's `timeout` is for one try. Only a deadline bounds a call that a proxy or a client library repeats.
fn with_deadline<M>(message: M) -> tonic::Request<M> {
    let mut request = tonic::Request::new(message);
    request.set_timeout(Duration::from_secs(30));
    request
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let server = Server::start(Config::from_args(["--backend", "memory", "--listen", "127.0.0.1:0"])?).await?;
    let mut client = ServiceOpsClient::connect(format!("http://{}", server.address())).await?;
    let timeout = Some(Duration::from_secs(1).try_into()?);
    let wait = pb::AwaitReadyRequest { namespace: NAMESPACE.into(), name: "web".into(), timeout, ..Default::default() };

    println!("1. EnsureService, with a typo in the selector");
    let result =
        client.ensure_service(ensure("wbe", "selector-near-miss")).await?.into_inner().result.unwrap_or_default();
    println!("   {:?}", result.outcome());

    println!("2. AwaitReady says why it is not ready");
    let status =
        client.await_ready(with_deadline(wait.clone())).await.err().ok_or("the Service should not have been ready")?;
    println!("   {}: {}", status.get_details_error_info().ok_or("no reason")?.reason, status.message());

    println!("   With the typo fixed, it gives the addresses");
    client.ensure_service(ensure("web", "ready")).await?;
    let readiness = client
        .await_ready(with_deadline(pb::AwaitReadyRequest { timeout: None, ..wait }))
        .await?
        .into_inner()
        .readiness;
    for address in readiness.unwrap_or_default().service.unwrap_or_default().addresses {
        println!("   {:?}: {}", address.kind(), address.address);
    }

    println!("3. ExportService");
    let request = pb::ExportServiceRequest { namespace: NAMESPACE.into(), name: "web".into(), ..Default::default() };
    let export = client.export_service(with_deadline(request)).await?.into_inner().export.unwrap_or_default();
    println!("   {} resolves to {}", export.dns_name, export.ips.join(", "));

    println!("4. FindAppService");
    let request = pb::FindAppServiceRequest { namespace: NAMESPACE.into(), app: "web".into(), ..Default::default() };
    let service = client.find_app_service(request).await?.into_inner().service.unwrap_or_default();
    println!("   {}/{}", service.namespace, service.name);

    println!("5. DeleteAppServices");
    let request = pb::DeleteAppServicesRequest { namespace: NAMESPACE.into(), app: "web".into(), ..Default::default() };
    for result in client.delete_app_services(request).await?.into_inner().results {
        println!("   {}: {:?}", result.name, result.outcome());
    }
    Ok(server.shutdown().await?)
}
