//! The control plane, the svcops processes in front of it, and the objects that the parts work on.

use std::{
    collections::BTreeMap,
    net::{SocketAddr, UdpSocket},
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{Namespace, Node, Pod, Service, ServiceAccount};
use kube::{
    Api,
    api::{Patch, PatchParams, PostParams},
    config::{KubeConfigOptions, Kubeconfig},
};
use serde_json::{Value, from_value, json};
use svcops::pb::{self, ensure_service_request::Source, service_ops_client::ServiceOpsClient};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    process::{Child, Command},
    time::{Instant, sleep},
};
use tonic::transport::Channel;

use crate::{Result, Size, front::Front, process};

pub type Client = ServiceOpsClient<Channel>;

/// Three of the control plane's users, all of whom may work on Services.
pub const QUIET: &str = "admin";
pub const NOISY: &str = "svcops";
pub const CURIOUS: &str = "controllers";

/// When the Pods that no kubelet runs have started and become ready, so that no wait has them settle.
pub const LONG_AGO: &str = "2025-01-01T00:00:00Z";

pub struct Rig {
    pub plane: PathBuf,
    pub kube: kube::Client,
    pub size: Size,
    /// Never answers, so that no part can reach the machine's DNS server by mistake.
    dns: UdpSocket,
}

pub struct Svcops {
    pub address: SocketAddr,
    admin: SocketAddr,
    pub child: Child,
}

pub async fn until(what: &str, mut check: impl AsyncFnMut() -> Result<bool>) -> Result {
    let deadline = Instant::now() + Duration::from_secs(300);
    while !check().await? {
        if Instant::now() > deadline {
            return Err(format!("gave up waiting until {what}").into());
        }
        sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}

/// Runs `job` for each number below `count`, 32 at a time.
pub async fn each(count: usize, job: impl AsyncFn(usize) -> Result) -> Result {
    stream::iter(0..count).map(|n| job(n)).buffer_unordered(32).try_collect().await
}

pub fn as_user<T>(user: &str, message: T) -> Result<tonic::Request<T>> {
    let mut request = tonic::Request::new(message);
    request.metadata_mut().insert("authorization", format!("Bearer {user}-token").parse()?);
    Ok(request)
}

/// Judges by endpoints alone, at once.
pub fn by_endpoints() -> Option<pb::ReadinessPolicy> {
    Some(pb::ReadinessPolicy { inspect: Some(false), ..Default::default() })
}

/// The whole verdict, for Pods that no kubelet runs. Their addresses are made up, so nothing may probe them.
pub fn unprobed() -> Option<pb::ReadinessPolicy> {
    Some(pb::ReadinessPolicy { probe: Some(false), ..Default::default() })
}

/// The Service that every contender is asked for, in svcops' terms.
pub fn definition(name: &str, selects: &str, target_port: i32) -> pb::ServiceDefinition {
    let target = Some(pb::service_port::Target::TargetPort(target_port));
    let ports = vec![pb::ServicePort { name: "http".into(), port: 80, target, ..Default::default() }];
    let spec =
        pb::ServiceSpec { selector: BTreeMap::from([("app".into(), selects.into())]), ports, ..Default::default() };
    pb::ServiceDefinition { name: name.into(), spec: Some(spec), ..Default::default() }
}

pub fn ensure_request(namespace: &str, name: &str, target_port: i32) -> pb::EnsureServiceRequest {
    let source = Some(Source::Service(definition(name, "web", target_port)));
    pb::EnsureServiceRequest { namespace: namespace.into(), app: name.into(), source, ..Default::default() }
}

/// The same Service in Kubernetes' terms.
pub fn manifest(name: &str, app: &str, target_port: i32) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name, "labels": {"svcops/app": app}},
        "spec": {"selector": {"app": "web"}, "ports": [{"name": "http", "port": 80, "targetPort": target_port}]},
    })
}

pub async fn connect(kubeconfig: &Path) -> Result<kube::Client> {
    let file = Kubeconfig::read_from(kubeconfig)?;
    Ok(kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?.try_into()?)
}

impl Rig {
    pub async fn new(plane: PathBuf, size: Size) -> Result<Self> {
        let kube = connect(&plane.join("admin.kubeconfig")).await?;
        Ok(Self { plane, kube, size, dns: UdpSocket::bind("127.0.0.1:0")? })
    }

    pub fn dns_flag(&self) -> Result<String> {
        Ok(format!("--dns-server={}", self.dns.local_addr()?))
    }

    pub async fn namespace(&self) -> Result<String> {
        let namespace: Namespace = from_value(json!({"metadata": {"generateName": "bench-"}}))?;
        Ok(Api::all(self.kube.clone())
            .create(&PostParams::default(), &namespace)
            .await?
            .metadata
            .name
            .ok_or("no name")?)
    }

    /// Beside a cluster with real Nodes: a command on one of them.
    pub fn on_a_node(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/cluster"));
        command.arg("on").arg(&self.plane).arg("node-a").arg(program).kill_on_drop(true);
        command
    }

    pub fn services(&self, namespace: &str) -> Api<Service> {
        Api::namespaced(self.kube.clone(), namespace)
    }

    /// A svcops that serves and watches only `namespace`, so that it takes no CPU while a baseline works in another.
    pub async fn svcops(&self, namespace: &str, flags: &[String]) -> Result<Svcops> {
        self.start(&self.plane.join("svcops.kubeconfig"), namespace, flags).await
    }

    pub async fn svcops_behind(&self, front: &Front, namespace: &str, flags: &[String]) -> Result<Svcops> {
        self.start(front.kubeconfig.path(), namespace, flags).await
    }

    async fn start(&self, kubeconfig: &Path, namespace: &str, flags: &[String]) -> Result<Svcops> {
        let log = self.plane.join(format!("svcops-{}.log", fastrand::u64(..)));
        let child = Command::new(env!("CARGO_BIN_EXE_svcops"))
            .args([
                "serve",
                "--listen=127.0.0.1:0",
                "--admin-listen=127.0.0.1:0",
                "--log-format=json",
                "--namespace",
                namespace,
            ])
            .arg("--kubeconfig")
            .arg(kubeconfig)
            .args(flags.iter().all(|flag| !flag.starts_with("--dns-server")).then_some(self.dns_flag()?))
            .args(flags)
            .env("RUST_LOG", "info")
            .stdout(Stdio::null())
            .stderr(std::fs::File::create(&log)?)
            .kill_on_drop(true)
            .spawn()?;
        let logged = |message: &str| -> Result<Option<Value>> {
            let text = std::fs::read_to_string(&log)?;
            Ok(text.lines().filter_map(|line| line.parse::<Value>().ok()).find(|line| line["message"] == message))
        };
        until("svcops is in sync", async || {
            Ok(logged("in sync with the cluster")?.and(logged("listening")?).is_some())
        })
        .await?;
        let line = logged("listening")?.unwrap_or_default();
        let address = |field: &str| line[field].as_str().unwrap_or_default().parse();
        Ok(Svcops { address: address("address")?, admin: address("admin_address")?, child })
    }

    /// Prepares the namespace for Pods, on a Node of the same name.
    pub async fn node(&self, namespace: &str) -> Result {
        let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        let node: Node = from_value(json!({"metadata": {"name": namespace}, "status": status}))?;
        Api::all(self.kube.clone()).create(&PostParams::default(), &node).await?;
        let accounts = Api::<ServiceAccount>::namespaced(self.kube.clone(), namespace);
        until("the namespace has its ServiceAccount", async || Ok(accounts.get_opt("default").await?.is_some())).await
    }

    /// Creates the Pod `web`, running but not ready.
    pub async fn pod(&self, namespace: &str) -> Result {
        self.node(namespace).await?;
        let spec = json!({"nodeName": namespace, "containers": [{"name": "app", "image": "app"}]});
        let pod: Pod = from_value(json!({"metadata": {"name": "web", "labels": {"app": "web"}}, "spec": spec}))?;
        Api::namespaced(self.kube.clone(), namespace).create(&PostParams::default(), &pod).await?;
        self.set_ready(namespace, false).await
    }

    pub async fn set_ready(&self, namespace: &str, ready: bool) -> Result {
        let conditions =
            json!([{"type": "Ready", "status": if ready { "True" } else { "False" }, "lastTransitionTime": LONG_AGO}]);
        let status = json!({"status": {"phase": "Running", "podIP": "10.244.0.1", "conditions": conditions}});
        Api::<Pod>::namespaced(self.kube.clone(), namespace)
            .patch_status("web", &PatchParams::default(), &Patch::Merge(status))
            .await?;
        Ok(())
    }
}

impl Svcops {
    pub async fn channel(&self) -> Result<Channel> {
        Ok(Channel::from_shared(format!("http://{}", self.address))?.connect().await?)
    }

    pub async fn client(&self) -> Result<Client> {
        Ok(Client::new(self.channel().await?))
    }

    pub fn resident_mib(&self) -> Result<f64> {
        process::resident_mib(&self.child)
    }

    pub fn peak_mib(&self) -> Result<f64> {
        process::peak_mib(&self.child)
    }

    /// A page from the admin port, which must answer 200.
    pub async fn admin(&self, path: &str) -> Result<String> {
        let (mut connection, mut text) = (TcpStream::connect(self.admin).await?, String::new());
        connection.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await?;
        connection.read_to_string(&mut text).await?;
        if text.split(' ').nth(1) == Some("200") { Ok(text) } else { Err(format!("{path} answered {text}").into()) }
    }

    /// The sum of the samples of `name` whose line holds `label`.
    pub async fn metric(&self, name: &str, label: &str) -> Result<f64> {
        let text = self.admin("/metrics").await?;
        let samples = text.lines().filter(|line| line.starts_with(name) && line.contains(label));
        samples
            .map(|line| line.rsplit(' ').next().unwrap_or_default().parse::<f64>())
            .try_fold(0.0, |sum, value| Ok(sum + value?))
    }

    pub async fn requests(&self, label: &str) -> Result<f64> {
        self.metric("svcops_api_requests_total", label).await
    }

    pub async fn until_waiting(&self, waits: usize) -> Result {
        until("the waits are open", async || Ok(self.metric("svcops_open_waits", "").await? == waits as f64)).await
    }
}
