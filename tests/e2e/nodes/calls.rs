//! The API as grpcurl sees it, with traffic through what it sets up.

use serde_json::json;

use super::support::*;
use crate::{server::grpcurl::call, support::*};

on_nodes!(a_service_that_is_ensured_and_awaited_answers_and_is_found_and_deleted);

async fn a_service_that_is_ensured_and_awaited_answers_and_is_found_and_deleted(w: &World) {
    let svcops = w.process("svcops", &[]).await;
    w.deploy(&web_app().probed()).await;
    let service =
        json!({"name": "web", "spec": {"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": 8080}]}});
    let ensured =
        call(&svcops, "EnsureService", json!({"namespace": w.ns, "app": "web", "service": service})).await.unwrap();
    assert_eq!(ensured["result"]["outcome"], "OUTCOME_CREATED");

    let awaited =
        call(&svcops, "AwaitReady", json!({"namespace": w.ns, "name": "web", "timeout": "60s"})).await.unwrap();
    let addresses = awaited["readiness"]["service"]["addresses"].as_array().unwrap();
    assert_eq!(addresses.len(), 2, "{awaited}");
    for address in addresses {
        w.until_answered(address["address"].as_str().unwrap()).await;
    }

    let app = json!({"namespace": w.ns, "app": "web"});
    let found = call(&svcops, "FindAppService", app.clone()).await.unwrap();
    assert_eq!(found["service"]["uid"], ensured["result"]["service"]["uid"]);
    assert_eq!(call(&svcops, "DeleteAppServices", app).await.unwrap()["results"][0]["outcome"], "OUTCOME_DELETED");
    assert_eq!(w.read("web").await, None);
}
