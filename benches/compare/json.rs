//! An unchanged ensure as JSON over HTTP/1.1, against the same over gRPC.

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use serde_json::{Value, json};
use svcops::pb::Outcome;

use crate::{
    Result,
    ensure::{PORT, ensure, name, ours},
    measure::{rate, rounds},
    report::{Report, Target::Unset, Unit::PerSecond},
    rig::{Rig, ensure_request, manifest},
};

pub async fn unchanged(rig: &Rig, report: &mut Report) -> Result {
    let (size, callers) = (&rig.size, rig.size.callers);
    let (namespace, svcops, grpc) = ours(rig, callers).await?;
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let http = Client::builder(TokioExecutor::new()).build(connector);
    let url = format!("http://{}/svcops.v1.ServiceOps/EnsureService", svcops.address);
    let as_json = async |n: usize| {
        let service = json!({"name": name(n), "spec": manifest("", "", PORT)["spec"]});
        let body =
            Full::new(Bytes::from(json!({"namespace": namespace, "app": name(n), "service": service}).to_string()));
        let response =
            http.request(http::Request::post(&url).header("content-type", "application/json").body(body)?).await?;
        let answer: Value = serde_json::from_slice(&response.into_body().collect().await?.to_bytes())?;
        if answer["result"]["outcome"] == "OUTCOME_UNCHANGED" { Ok(()) } else { Err(answer.to_string().into()) }
    };
    let work = format!("EnsureService, unchanged, as JSON, {callers} callers");
    let turns = [
        rate(size, callers, as_json),
        rate(size, callers, async |n| {
            ensure(&grpc, ensure_request(&namespace, &name(n), PORT), Outcome::Unchanged).await
        }),
    ];
    let [json, grpc] = rounds(&work, size, turns).await?;
    report.compare(&work, PerSecond, &json, [("over gRPC", grpc, Unset)]);
    Ok(())
}
