//! The least that any gRPC front can do: a tonic handler that forwards one GET with kube, in a process of its own.

use std::{convert::Infallible, process::Stdio};

use k8s_openapi::api::core::v1::Service;
use kube::{Api, ResourceExt};
use svcops::pb;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};
use tonic::{
    Status,
    server::Grpc,
    transport::{Server, server::TcpIncoming},
};
use tonic_prost::ProstCodec;
use tower::service_fn;

use crate::{Result, rig::Client};

pub struct BareFront {
    pub client: Client,
    pub process: Child,
}

impl BareFront {
    pub async fn start() -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        let mut process = command.arg("--bare-front").stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let mut lines = BufReader::new(process.stdout.take().ok_or("no stdout")?).lines();
        let address = lines.next_line().await?.ok_or("the bare front did not start")?;
        Ok(Self { client: Client::connect(format!("http://{address}")).await?, process })
    }

    pub async fn get(&self, namespace: &str, name: String) -> Result {
        Ok(self
            .client
            .clone()
            .get_service(pb::GetServiceRequest { namespace: namespace.into(), name })
            .await
            .map(drop)?)
    }
}

/// Prints its address, and takes every call for a GetService.
pub async fn serve(kube: kube::Client) -> Result {
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into())?.with_nodelay(Some(true));
    println!("{}", incoming.local_addr()?);
    let handler = service_fn(move |request| get(kube.clone(), request));
    let service = service_fn(move |request: http::Request<tonic::body::Body>| {
        let handler = handler.clone();
        async move { Ok::<_, Infallible>(Grpc::new(ProstCodec::default()).unary(handler, request).await) }
    });
    Ok(Server::builder().serve_with_incoming(service, incoming).await?)
}

async fn get(
    kube: kube::Client,
    request: tonic::Request<pb::GetServiceRequest>,
) -> tonic::Result<tonic::Response<pb::GetServiceResponse>> {
    let pb::GetServiceRequest { namespace, name } = request.into_inner();
    let live = Api::<Service>::namespaced(kube, &namespace).get(&name).await;
    let name = live.map_err(|error| Status::unknown(error.to_string()))?.name_any();
    let service = Some(pb::Service { namespace, name, ..Default::default() });
    Ok(pb::GetServiceResponse { service, ..Default::default() }.into())
}
