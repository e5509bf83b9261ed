//! One test's namespace, a server in front of it, and a way to change the cluster behind the server's back.

use std::{fmt::Debug, net::SocketAddr, sync::Arc};

use serde_json::{Value, json};
use svcops::{
    Config, Server,
    internal::{MemoryCluster, serve_memory},
    pb::{self, ensure_service_request::Source, service_ops_client::ServiceOpsClient},
};
use tokio::sync::Mutex;
use tonic::{Status, transport::Channel};

use super::{PATIENCE, dns::Dns, json, plane::Plane, seconds, until};

pub type Client = ServiceOpsClient<Channel>;

#[derive(Clone)]
pub enum Backend {
    Memory(MemoryCluster),
    Real(Plane),
}

pub struct World {
    pub ns: String,
    pub server: Server,
    pub backend: Backend,
    /// What a server on the real backend resolves with.
    pub dns: Arc<Dns>,
    client: Client,
    /// Where the last count of requests ended: an offset in the audit log, or the memory backend's counts.
    counted: Mutex<(u64, (usize, usize))>,
}

pub async fn connect(address: SocketAddr) -> Client {
    grpc_only(if json::IS_ON.get() { json::relay_to(address).await } else { address }).await
}

pub async fn grpc_only(address: SocketAddr) -> Client {
    Client::connect(format!("http://{address}")).await.unwrap().max_decoding_message_size(64 << 20)
}

impl World {
    pub async fn memory() -> Self {
        Self::start(Backend::Memory(MemoryCluster::default()), "shop".into(), Dns::start().await, true, &[]).await
    }

    pub async fn real() -> Self {
        Self::on(Plane::shared().await).await
    }

    pub async fn on(plane: Plane) -> Self {
        let namespace = plane.new_namespace().await;
        Self::start(Backend::Real(plane), namespace, Dns::start().await, false, &[]).await
    }

    /// Another server on the same cluster and namespace, with more flags.
    pub async fn replica(&self, flags: &[&str]) -> Self {
        Self::start(self.backend.clone(), self.ns.clone(), self.dns.clone(), false, flags).await
    }

    async fn start(backend: Backend, ns: String, dns: Arc<Dns>, simulate: bool, flags: &[&str]) -> Self {
        let mut args = vec!["--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"];
        args.extend(flags);
        let (server, offset) = match &backend {
            Backend::Memory(cluster) => {
                (serve_memory(Config::from_args(args).unwrap(), cluster.clone(), simulate).await, 0)
            }
            Backend::Real(plane) => {
                let (kubeconfig, dns) = (plane.kubeconfig("svcops"), dns.address.to_string());
                args.extend(["--kubeconfig", &kubeconfig].into_iter().filter(|_| !flags.contains(&"--kubeconfig")));
                args.extend(["--dns-server", &dns].into_iter().filter(|_| !flags.contains(&"--dns-server")));
                (Server::start(Config::from_args(args).unwrap()).await, plane.audit_length())
            }
        };
        let server = server.unwrap();
        tokio::time::timeout(PATIENCE, server.ready()).await.expect("the server did not sync");
        Self {
            ns,
            client: connect(server.address()).await,
            server,
            backend,
            dns,
            counted: Mutex::new((offset, (0, 0))),
        }
    }

    pub fn client(&self) -> Client {
        self.client.clone()
    }

    pub fn plane(&self) -> &Plane {
        self.try_plane().expect("this needs the real backend")
    }

    pub fn try_plane(&self) -> Option<&Plane> {
        if let Backend::Real(plane) = &self.backend { Some(plane) } else { None }
    }

    pub fn memory_cluster(&self) -> &MemoryCluster {
        let Backend::Memory(cluster) = &self.backend else { panic!("this needs the memory backend") };
        cluster
    }

    /// The path of something of the core API in this namespace, such as `services/web`.
    pub fn path(&self, rest: &str) -> String {
        format!("/api/v1/namespaces/{}/{rest}", self.ns)
    }

    // Through svcops.

    /// A request to ensure `service` for the app "web".
    pub fn request(&self, service: pb::ServiceDefinition) -> pb::EnsureServiceRequest {
        pb::EnsureServiceRequest {
            namespace: self.ns.clone(),
            app: "web".into(),
            source: Some(Source::Service(service)),
            ..Default::default()
        }
    }

    pub async fn try_ensure(
        &self,
        service: pb::ServiceDefinition,
        edit: impl FnOnce(&mut pb::EnsureServiceRequest),
    ) -> Result<pb::ServiceResult, Status> {
        let mut request = self.request(service);
        edit(&mut request);
        Ok(self.client().ensure_service(request).await?.into_inner().result.unwrap())
    }

    pub async fn ensure(&self, service: pb::ServiceDefinition) -> pb::ServiceResult {
        self.try_ensure(service, |_| ()).await.unwrap()
    }

    /// The Service as GetService gives it.
    pub async fn manifest_of(&self, name: &str) -> String {
        let request = pb::GetServiceRequest { namespace: self.ns.clone(), name: name.into() };
        self.client().get_service(request).await.unwrap().into_inner().manifest
    }

    pub fn wait_request(&self, name: &str, timeout: f64, policy: pb::ReadinessPolicy) -> pb::AwaitReadyRequest {
        pb::AwaitReadyRequest {
            namespace: self.ns.clone(),
            name: name.into(),
            timeout: seconds(timeout),
            policy: Some(policy),
        }
    }

    pub async fn wait(&self, name: &str, timeout: f64, policy: pb::ReadinessPolicy) -> Result<pb::Readiness, Status> {
        Ok(self.client().await_ready(self.wait_request(name, timeout, policy)).await?.into_inner().readiness.unwrap())
    }

    pub async fn ready(&self, name: &str) -> pb::Readiness {
        self.wait(name, PATIENCE.as_secs_f64(), Default::default()).await.unwrap()
    }

    pub async fn check(&self, name: &str, policy: pb::ReadinessPolicy) -> Result<pb::Readiness, Status> {
        let request = pb::CheckReadinessRequest { namespace: self.ns.clone(), name: name.into(), policy: Some(policy) };
        Ok(self.client().check_readiness(request).await?.into_inner().readiness.unwrap())
    }

    pub async fn watch(&self, name: &str, timeout: f64) -> Verdicts {
        Verdicts::open(self.client(), &self.ns, name, timeout).await
    }

    pub async fn admin(&self, path: &str) -> (u16, String) {
        super::binary::http_get(self.server.admin_address().unwrap(), path).await
    }

    pub async fn until_waiting(&self, waits: usize) {
        let line = format!("svcops_open_waits {waits}\n");
        until(&line, async || self.admin("/metrics").await.1.contains(&line)).await;
    }

    /// Drops `call`, which is of the method `rpc`, once `moment` has come. Returns when the server has seen that.
    pub async fn hang_up<T: Debug>(&self, rpc: &str, call: impl Future<Output = T>, moment: impl Future<Output = ()>) {
        tokio::select! {
            result = call => panic!("answered before the hang-up: {result:?}"),
            () = moment => {}
        }
        let cancelled = format!("svcops_calls_total{{rpc=\"{rpc}\",code=\"CANCELLED\"}} 1\n");
        until("the server has seen the hang-up", async || self.admin("/metrics").await.1.contains(&cancelled)).await;
    }

    // Behind its back.

    pub async fn other_namespace(&self) -> String {
        match self.try_plane() {
            Some(plane) => plane.new_namespace().await,
            None => format!("other-{}", fastrand::u32(..)),
        }
    }

    pub async fn read(&self, name: &str) -> Option<Value> {
        match &self.backend {
            Backend::Memory(cluster) => cluster.read(&self.ns, name),
            Backend::Real(plane) => plane.get(&self.path(&format!("services/{name}"))).await,
        }
    }

    /// Creates a Service with these labels, as another tool would.
    pub async fn insert(&self, name: &str, labels: &str) {
        let metadata = json!({"namespace": self.ns, "name": name, "labels": super::map(labels)});
        let service = json!({"metadata": metadata, "spec": {"ports": [{"port": 80}]}});
        match &self.backend {
            Backend::Memory(cluster) => cluster.insert(service).unwrap(),
            Backend::Real(plane) => drop(plane.post(&self.path("services"), service).await),
        }
    }

    /// Applies a merge patch as kubectl would.
    pub async fn try_edit(&self, name: &str, patch: Value) -> Result<(), String> {
        self.try_edit_as("kubectl-patch", name, patch).await
    }

    pub async fn try_edit_as(&self, manager: &str, name: &str, patch: Value) -> Result<(), String> {
        match &self.backend {
            Backend::Memory(cluster) => cluster.edit_as(manager, &self.ns, name, &patch),
            Backend::Real(plane) => plane
                .send("PATCH", &self.path(&format!("services/{name}?fieldManager={manager}")), &patch)
                .await
                .map(drop),
        }
    }

    pub async fn edit_as(&self, manager: &str, name: &str, patch: Value) {
        self.try_edit_as(manager, name, patch).await.unwrap();
    }

    pub async fn edit(&self, name: &str, patch: Value) {
        self.try_edit(name, patch).await.unwrap();
    }

    /// Adds or removes a finalizer.
    pub async fn hold(&self, name: &str, held: bool) {
        self.edit(name, json!({"metadata": {"finalizers": held.then_some(["example.com/hold"])}})).await;
    }

    pub async fn remove(&self, name: &str) {
        match &self.backend {
            Backend::Memory(cluster) => cluster.remove(&self.ns, name).unwrap(),
            Backend::Real(plane) => plane.delete(&self.path(&format!("services/{name}"))).await,
        }
    }

    pub async fn set_quota(&self, services: usize) {
        let Backend::Real(plane) = &self.backend else { return self.memory_cluster().set_quota(&self.ns, services) };
        let quota = json!({"metadata": {"name": "quota"}, "spec": {"hard": {"services": services.to_string()}}});
        plane.post(&self.path("resourcequotas"), quota).await;
        let path = self.path("resourcequotas/quota");
        until("the quota is in force", async || plane.get(&path).await.unwrap()["status"]["used"].is_object()).await;
    }

    /// Has the replica read a Service that someone else wrote. Until its watch delivers that, it would try a write that the
    /// cluster refuses, and `count` would show it.
    pub async fn introduce(&self, name: &str) {
        self.manifest_of(name).await;
    }

    /// How many requests svcops has made in this namespace since the last count, and how many were real writes.
    /// On the real backend, this is the API server's own account.
    pub async fn count(&self) -> (usize, usize) {
        let mut counted = self.counted.lock().await;
        let Backend::Real(plane) = &self.backend else {
            let now = self.memory_cluster().requests_and_writes();
            let before = std::mem::replace(&mut counted.1, now);
            return (now.0 - before.0, now.1 - before.1);
        };
        let mut events = plane.audit(&mut counted.0, &format!("/namespaces/{}/", self.ns)).await;
        events.retain(|event| event["user"]["username"] == "svcops");
        let is_write = |event: &&Value| {
            !matches!(event["verb"].as_str(), Some("get" | "list" | "watch"))
                && !event["requestURI"].as_str().unwrap().contains("dryRun")
        };
        (events.len(), events.iter().filter(is_write).count())
    }
}

/// A WatchReadiness stream.
pub struct Verdicts(tonic::Streaming<pb::WatchReadinessResponse>);

impl Verdicts {
    pub async fn open(mut client: Client, namespace: &str, name: &str, timeout: f64) -> Self {
        let request = pb::WatchReadinessRequest {
            namespace: namespace.into(),
            name: name.into(),
            timeout: seconds(timeout),
            policy: None,
        };
        Self(client.watch_readiness(request).await.unwrap().into_inner())
    }

    pub async fn next(&mut self) -> Result<Option<pb::Readiness>, Status> {
        Ok(tokio::time::timeout(PATIENCE, self.0.message())
            .await
            .expect("the stream is silent")?
            .and_then(|message| message.readiness))
    }

    /// Skips to the first verdict with exactly these blockers.
    pub async fn until(&mut self, blockers: &[&str]) -> pb::Readiness {
        loop {
            let verdict = self.next().await.unwrap().unwrap_or_else(|| panic!("the stream ended before {blockers:?}"));
            if super::reasons(&verdict) == blockers {
                return verdict;
            }
        }
    }

    pub async fn end(&mut self) -> Result<(), Status> {
        while self.next().await?.is_some() {}
        Ok(())
    }
}
