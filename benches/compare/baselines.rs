//! Today's ways, straight against the API server with kube. Rook's and Juju's are our re-implementations of their
//! algorithms, not their code.

use std::{path::Path, process::Stdio};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::{core::v1::Service, discovery::v1::EndpointSlice};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams},
    runtime::{reflector, watcher},
};
use serde_json::{Value, from_value, json};
use tokio::io::AsyncWriteExt;

use crate::{Result, rig::Rig};

pub async fn create(api: &Api<Service>, manifest: Value) -> Result {
    api.create(&PostParams::default(), &from_value(manifest)?).await?;
    Ok(())
}

/// The least that a fenced change can cost.
pub async fn get_and_patch(api: &Api<Service>, manifest: Value) -> Result {
    let live = api.get(manifest["metadata"]["name"].as_str().unwrap_or_default()).await?;
    let patch =
        json!({"metadata": {"resourceVersion": live.resource_version()}, "spec": {"ports": manifest["spec"]["ports"]}});
    api.patch(&live.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await?;
    Ok(())
}

pub async fn server_side_apply(api: &Api<Service>, manifest: Value) -> Result {
    let name = manifest["metadata"]["name"].as_str().unwrap_or_default();
    api.patch(name, &PatchParams::apply("bench").force(), &Patch::Apply(&manifest)).await?;
    Ok(())
}

/// Get, then update with the live cluster IP and resourceVersion.
pub async fn jujus_way(api: &Api<Service>, manifest: Value) -> Result {
    let mut wanted: Service = from_value(manifest)?;
    let live = api.get(&wanted.name_any()).await?;
    wanted.metadata.resource_version = live.metadata.resource_version;
    wanted.spec.get_or_insert_default().cluster_ip = live.spec.and_then(|spec| spec.cluster_ip);
    api.replace(&wanted.name_any(), &PostParams::default(), &wanted).await?;
    Ok(())
}

/// Create; on 409, get and update.
pub async fn rooks_way(api: &Api<Service>, manifest: Value) -> Result {
    match api.create(&PostParams::default(), &from_value(manifest.clone())?).await {
        Err(kube::Error::Api(status)) if status.code == 409 => jujus_way(api, manifest).await,
        created => Ok(created.map(drop)?),
    }
}

pub fn of_app(app: &str) -> ListParams {
    ListParams::default().labels(&format!("svcops/app={app}"))
}

/// List by label, then delete `at_once` at a time; Juju's way is one. Returns how many there were.
pub async fn delete_app(api: &Api<Service>, app: &str, at_once: usize) -> Result<usize> {
    let services = api.list(&of_app(app)).await?.items;
    let delete = async |service: &Service| api.delete(&service.name_any(), &DeleteParams::background()).await.map(drop);
    stream::iter(&services).map(delete).buffer_unordered(at_once).try_collect::<()>().await?;
    Ok(services.len())
}

pub async fn kubectl_apply(plane: &Path, namespace: &str, manifest: Value) -> Result {
    let mut command = tokio::process::Command::new("kubectl");
    command.arg("--kubeconfig").arg(plane.join("admin.kubeconfig")).arg("--cache-dir").arg(plane.join("cache"));
    let mut kubectl =
        command.args(["apply", "-n", namespace, "-f", "-"]).stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?;
    kubectl.stdin.take().ok_or("no stdin")?.write_all(manifest.to_string().as_bytes()).await?;
    if kubectl.wait().await?.success() { Ok(()) } else { Err("kubectl apply failed".into()) }
}

/// Keeps a namespace's Services and EndpointSlices as a plain reflector does, and prints their numbers once in sync.
pub async fn reflect(rig: &Rig, namespace: &str) -> Result {
    let ((services, service_writer), (slices, slice_writer)) =
        (reflector::store::<Service>(), reflector::store::<EndpointSlice>());
    let slice_api = Api::namespaced(rig.kube.clone(), namespace);
    tokio::spawn(
        reflector(service_writer, watcher(rig.services(namespace), watcher::Config::default())).for_each(async |_| ()),
    );
    tokio::spawn(reflector(slice_writer, watcher(slice_api, watcher::Config::default())).for_each(async |_| ()));
    tokio::try_join!(services.wait_until_ready(), slices.wait_until_ready())?;
    println!("{}", services.len().min(slices.len()));
    std::future::pending().await
}
