//! ServiceExports and ServiceImports, in whichever API version the cluster serves.

use http::StatusCode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use parking_lot::Mutex;
use serde_json::json;

use super::{
    clients::Clients,
    replies::{Answer, found},
    request::{Collection, Request},
};
use crate::{
    call::Call,
    cluster::{Fault, Fence, Propagation, Reply, no_export_api},
    model::{
        export::{Import, ServiceExport},
        names::ServiceKey,
    },
};

/// In order of preference.
const VERSIONS: [&str; 3] = ["multicluster.x-k8s.io/v1beta1", "multicluster.x-k8s.io/v1alpha1", "net.gke.io/v1"];

/// Remembers the served version, but never that there is none: the CRD may be installed at any time.
pub struct Served {
    resource: &'static str,
    version: Mutex<Option<&'static str>>,
}

impl Served {
    pub fn new(resource: &'static str) -> Self {
        Self { resource, version: Mutex::default() }
    }

    fn all(&self, version: &str, key: &ServiceKey) -> Collection {
        Collection::new(version, Some(key.namespace()), self.resource)
    }

    pub async fn get_import(&self, clients: &Clients, call: &Call, key: &ServiceKey) -> Reply<Import> {
        let answer = self.send(clients, call, |version| self.all(version, key).get(key.name())).await?;
        match answer.filter(|answer| answer.status != StatusCode::FORBIDDEN) {
            Some(answer) => Ok(found(answer.json())?.map_or(Import::Missing, |object| Import::of(&object))),
            None => Ok(Import::Unknown),
        }
    }

    pub async fn get(&self, clients: &Clients, call: &Call, key: &ServiceKey) -> Reply<Option<ServiceExport>> {
        let answer = self.send(clients, call, |version| self.all(version, key).get(key.name())).await?;
        answer.map_or(Ok(None), |answer| found(answer.json()))
    }

    pub async fn create(&self, clients: &Clients, call: &Call, export: &ServiceExport) -> Reply<ServiceExport> {
        let request = |version: &str| {
            let mut body = json!(export);
            body["apiVersion"] = version.into();
            body["kind"] = "ServiceExport".into();
            self.all(version, &export.metadata.key()).create(&body, false)
        };
        self.send(clients, call, request).await?.ok_or_else(no_export_api)?.json()
    }

    pub async fn delete(&self, clients: &Clients, call: &Call, fence: Fence<'_>) -> Reply<bool> {
        let request = |version: &str| self.all(version, &fence.0.key()).delete(fence, Propagation::Background, false);
        let last: serde_json::Value = self.send(clients, call, request).await?.ok_or(Fault::Gone)?.json()?;
        Ok(last["metadata"]["finalizers"].is_array())
    }

    /// `None` if no version is served.
    async fn send(&self, clients: &Clients, call: &Call, request: impl Fn(&str) -> Request) -> Reply<Option<Answer>> {
        let remembered = *self.version.lock();
        if let Some(version) = remembered {
            let answer = clients.send(call, request(version)).await?;
            if !answer.is_unserved() {
                return Ok(Some(answer));
            }
        }
        let served = discover(clients, call, self.resource).await?;
        *self.version.lock() = served;
        // With no API the request is still sent, so that the caller's credentials and rights are checked.
        let answer = clients.send(call, request(served.unwrap_or(VERSIONS[0]))).await?;
        Ok(Some(answer).filter(|answer| !answer.is_unserved()))
    }
}

async fn discover(clients: &Clients, call: &Call, wanted: &str) -> Reply<Option<&'static str>> {
    for version in VERSIONS {
        let answer = clients.send(call, Request::discovery(version)).await?;
        // A group can be served for other kinds alone, as net.gke.io often is.
        if !answer.is_unserved()
            && answer.json::<APIResourceList>()?.resources.iter().any(|resource| resource.name == wanted)
        {
            return Ok(Some(version));
        }
    }
    Ok(None)
}
