//! Workloads that really run, and the command line that judges them.

use std::time::Duration;

use serde_json::{Value, json};
use svcops::pb;
use tokio::process::Command;

use crate::support::{
    cli::{Cli, Ran},
    workloads::{Kind, Workload},
    *,
};

pub const SERVE: &str = "exec httpd -f -p 8080 -h /www";
pub const BAD_IMAGE: &str = "registry.example/app:typo";
/// Where the tests, the control plane and CoreDNS run, and the first Node.
pub const HUB: &str = "198.18.0.1";
pub const NODE_A: &str = "198.18.0.11";
pub const LONGEST_WAIT: Duration = Duration::from_secs(200);

/// It serves HTTP on port 8080, and has no probe.
pub fn app(kind: Kind, name: &str) -> Workload {
    let ports = json!([{"name": "http", "containerPort": 8080}]);
    let workload = Workload::new(kind, name).image("busybox:1").container("ports", ports);
    let workload = workload.container("readinessProbe", Value::Null).container("startupProbe", Value::Null);
    workload.pod("terminationGracePeriodSeconds", json!(1)).spec_if(
        Kind::StatefulSet,
        "podManagementPolicy",
        "OrderedReady",
    )
}

pub fn web_app() -> Workload {
    app(Kind::Deployment, "web")
}

pub fn shell(script: &str) -> Value {
    json!(["sh", "-c", script])
}

impl Workload {
    fn spec_if(self, kind: Kind, field: &str, value: &str) -> Self {
        if self.kind == kind { self.spec(field, json!(value)) } else { self }
    }

    pub fn running(self, script: &str) -> Self {
        self.container("command", shell(script))
    }

    pub fn probed(self) -> Self {
        self.container("readinessProbe", json!({"httpGet": {"port": 8080}, "periodSeconds": 1}))
    }

    /// Gives it a folder `/state` that outlasts its container.
    pub fn with_state(self) -> Self {
        self.pod("volumes", json!([{"name": "state", "emptyDir": {}}]))
            .container("volumeMounts", json!([{"name": "state", "mountPath": "/state"}]))
    }
}

/// From 80 to 8080.
pub fn in_front_of(name: &str) -> pb::ServiceDefinition {
    let target_port = Some(pb::service_port::Target::TargetPort(8080));
    service(name, "ClusterIP").with(|s| s.ports = vec![pb::ServicePort { target: target_port, ..port("http", 80) }])
}

impl World {
    /// Deploys the workload, and a Service of its name.
    pub async fn ship(&self, workload: &Workload) {
        self.ensure(in_front_of(&workload.name)).await;
        self.deploy(workload).await;
    }

    /// With no server.
    pub fn own_cli(&self) -> Cli {
        let kubeconfig = self.plane().kubeconfig("svcops");
        Cli::new(format!("--kubeconfig {kubeconfig} -n {} --dns-server {}", self.ns, self.dns.address))
    }

    pub async fn svcops(&self, arguments: &str) -> Ran {
        let cli = self.own_cli();
        Ran::within(LONGEST_WAIT, cli.command(arguments).spawn().unwrap()).await
    }

    /// Runs `svcops status` until it says this.
    pub async fn status_saying(&self, words: &str) -> Ran {
        let deadline = tokio::time::Instant::now() + PATIENCE;
        loop {
            let ran = self.svcops("status").await;
            if ran.stdout.contains(words) {
                return ran;
            }
            assert!(tokio::time::Instant::now() < deadline, "it never said {words:?}: {ran:#?}");
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    pub async fn pods(&self) -> Vec<Value> {
        self.plane().get(&self.path("pods")).await.unwrap()["items"].as_array().unwrap().clone()
    }

    /// Waits for a Pod that passes `test`, and returns its name.
    pub async fn pod_where(&self, what: &str, test: impl Fn(&Value) -> bool) -> String {
        eventually(what, async || {
            tokio::time::sleep(Duration::from_millis(200)).await;
            Some(self.pods().await.into_iter().find(&test)?["metadata"]["name"].as_str()?.to_owned())
        })
        .await
    }

    pub async fn pod_waiting(&self, reason: &str) -> String {
        self.pod_where(reason, |pod| container(pod)["state"]["waiting"]["reason"] == reason).await
    }

    /// A controller replaces a rejected Pod as fast as it can, so this keeps it from flooding the cluster.
    pub async fn limit_pods(&self, most: usize) {
        let quota = json!({"metadata": {"name": "pods"}, "spec": {"hard": {"count/pods": most.to_string()}}});
        self.plane().post(&self.path("resourcequotas"), quota).await;
        let path = self.path("resourcequotas/pods");
        until("the quota is in force", async || self.plane().get(&path).await.unwrap()["status"]["used"].is_object())
            .await;
    }

    /// `scripts/cluster`, with this verb on this cluster.
    pub fn cluster(&self, verb: &str) -> Command {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/cluster"));
        command.arg(verb).arg(&self.plane().dir);
        command
    }

    /// What a request from a Node to `address` gets. It is empty if that fails.
    pub async fn page_at(&self, address: &str) -> String {
        let mut get = self.cluster("on");
        get.args(["node-a", "timeout", "3", "busybox", "wget", "-qO-", &format!("http://{address}/")]);
        String::from_utf8(get.output().await.unwrap().stdout).unwrap()
    }

    /// Whether that is the app's page.
    pub async fn answers(&self, address: &str) -> bool {
        self.page_at(address).await == "ok\n"
    }

    pub async fn until_answered(&self, address: &str) {
        until("the Service answers", async || self.answers(address).await).await;
    }

    pub fn dns_name(&self, service: &str) -> String {
        format!("{service}.{}.svc.cluster.local", self.ns)
    }

    /// Ships a healthy Service, and waits until it answers. By then kube-proxy knows of all that was there before.
    pub async fn until_proxied(&self) {
        self.ship(&app(Kind::Deployment, "witness")).await;
        self.until_answered(&self.dns_name("witness")).await;
    }

    /// The wait must succeed, and the Service "web" must then answer.
    pub async fn passes(&self, arguments: &str) {
        self.svcops(arguments).await.expect(0, &["✓ web"]);
        self.until_answered(&self.dns_name("web")).await;
    }

    /// Spares the Nodes the Pods of a test that has ended.
    pub async fn clear(&self) {
        self.plane().delete(&format!("/api/v1/namespaces/{}", self.ns)).await;
    }
}

/// The status of a Pod's first container.
pub fn container(pod: &Value) -> &Value {
    &pod["status"]["containerStatuses"][0]
}

impl Ran {
    /// Asserts the exit status, and that the output has all of `words`. Lines of progress do not count.
    #[track_caller]
    pub fn expect(&self, exit: i32, words: &[&str]) -> &Self {
        let ending: String =
            self.stderr.split_inclusive('\n').filter(|line| !line.contains("; waiting for ")).collect();
        let output = format!("{}{ending}", self.stdout);
        assert!(
            self.exit == exit && words.iter().all(|word| output.contains(word)),
            "not {exit} with {words:?}:\n{}{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn lacks(&self, words: &[&str]) -> &Self {
        assert!(!words.iter().any(|word| self.stdout.contains(word)), "one of {words:?} is in:\n{}", self.stdout);
        self
    }
}
