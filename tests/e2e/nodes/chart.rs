//! The chart and the image together: installed as the docs say, and then upgraded under load.

use std::{cell::Cell, process::Stdio, time::Duration};

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
    time::sleep,
};

use super::support::*;
use crate::{
    server::chart::helm,
    support::{
        cli::{Cli, Ran, manifest},
        kubeconfig::succeeds,
        workloads::Kind,
        *,
    },
};

on_nodes!(
    the_chart_serves_tenants_through_an_upgrade_and_a_rotation,
    the_static_binary_resolves_names_without_nss_modules
);

const IMAGE: &str = "image.repository=registry.example/svcops,image.tag=test";
const VALUES: &str = "reach.enabled=true,service.type=NodePort";
const POD_TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";

async fn printed(command: &mut Command) -> String {
    let ran = Ran::of(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()).await;
    ran.expect(0, &[]).stdout.clone()
}

async fn upgrade(w: &World, values: &str) {
    helm(w, &[IMAGE, VALUES, values]).await.unwrap();
    w.svcops("wait svcops --min-ready 2").await.expect(0, &[]);
}

/// A ServiceAccount that may edit its own namespace, and has fetched the CA.
struct Tenant {
    own: World,
    /// Its folder has `token` and `ca.crt`.
    cli: Cli,
}

impl Tenant {
    async fn new(w: &World) -> Self {
        let own = World::real().await;
        succeeds(own.kubectl().args(["create", "serviceaccount", "tenant"])).await;
        succeeds(own.kubectl().args([
            "create",
            "rolebinding",
            "tenant",
            "--clusterrole=edit",
            &format!("--serviceaccount={}:tenant", own.ns),
        ]))
        .await;
        let node_port = &w.read("svcops").await.unwrap()["spec"]["ports"][0]["nodePort"];
        let cli = Cli::new(format!(
            "-n {} --server {NODE_A}:{node_port} --tls-server-name svcops.{}.svc --token-file token",
            own.ns, w.ns
        ));
        let token = printed(own.kubectl().args(["create", "token", "tenant"])).await;
        cli.write("token", &token);
        cli.write("kubeconfig", w.plane().kubeconfig_with(token.trim()));
        let tenant = Self { own, cli };
        tenant.cli.write("ca.crt", tenant.fetch_ca(w).await);
        tenant
    }

    async fn fetch_ca(&self, w: &World) -> String {
        let mut kubectl = Command::new("kubectl");
        kubectl.current_dir(&self.cli.dir).args(["--kubeconfig=kubeconfig", "-n", &w.ns]);
        printed(kubectl.args(["get", "configmap", "svcops-ca", "-o", r"jsonpath={.data.ca\.crt}"])).await
    }

    /// A Job of the tenant's calls svcops by its name, with the Pod's own token, and has it reach a Service.
    async fn call_from_a_pod(&self, w: &World) {
        let own = &self.own;
        own.ship(&web_app().labels("app=web,preview=pr-1").probed()).await;
        succeeds(own.kubectl().current_dir(&self.cli.dir).args([
            "create",
            "configmap",
            "svcops-ca",
            "--from-file=ca.crt",
        ]))
        .await;
        let arguments = format!(
            "wait web --reach=/ -n {} --server svcops.{}.svc:50051 --cacert /ca/ca.crt --token-file {POD_TOKEN}",
            own.ns, w.ns
        );
        let job = (app(Kind::Job, "gate").image("registry.example/svcops:test"))
            .container("args", arguments.split(' ').collect())
            .container("volumeMounts", json!([{"name": "ca", "mountPath": "/ca"}]))
            .pod("volumes", json!([{"name": "ca", "configMap": {"name": "svcops-ca"}}]))
            .pod("serviceAccountName", json!("tenant"))
            .pod("restartPolicy", json!("Never"));
        own.deploy(&job.spec("backoffLimit", json!(0))).await;
        own.svcops("wait Job/gate").await.expect(0, &[]);
        assert!(
            printed(own.kubectl().args(["logs", "job/gate"]))
                .await
                .contains(&format!("http://{}:80", own.dns_name("web")))
        );
    }

    /// The preview example, as JSON over TLS through a port-forward.
    async fn run_a_preview(&self, w: &World) {
        let mut forward = w.kubectl();
        let mut forward = forward
            .args(["port-forward", "service/svcops", ":50051"])
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(forward.stdout.take().unwrap()).lines();
        let address = lines.next_line().await.unwrap().unwrap().split(' ').nth(2).unwrap().to_owned();
        self.own
            .apply(&crate::waits::addresses::ingress("pr-1", "pr-1.example", &[("/", "pr-1", 80)]).to_string())
            .await;
        let preview = async |verb| {
            let mut python = Command::new("python3");
            python.args([
                concat!(env!("CARGO_MANIFEST_DIR"), "/examples/python/preview.py"),
                verb,
                &self.own.ns,
                "pr-1",
            ]);
            python.envs([
                ("SVCOPS_URL", &*format!("https://{address}")),
                ("SVCOPS_CACERT", "ca.crt"),
                ("SVCOPS_TOKEN_FILE", "token"),
            ]);
            printed(python.current_dir(&self.cli.dir)).await
        };
        assert_eq!(preview("up").await, "http://pr-1.example/\n");
        preview("down").await;
        assert_eq!(self.own.read("pr-1").await, None);
    }
}

async fn replicas(w: &World) -> Vec<Value> {
    w.pods().await.into_iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).collect()
}

/// Returns once no replica serves a certificate that `old_ca` vouches for.
async fn until_rotated(w: &World, tenant: &Tenant, old_ca: &str) {
    tenant.cli.write("old.crt", old_ca);
    for pod in replicas(w).await {
        let server = format!("--server {}:50051 --tls-server-name localhost", pod["status"]["podIP"].as_str().unwrap());
        let direct = Cli::new(format!("{server} -n default --cacert {}/old.crt", tenant.cli.dir.path().display()));
        until("the replica has the new certificate", async || {
            // A kubelet looks at a Pod's Secrets every minute, or when the Pod changes.
            let touched = json!({"metadata": {"annotations": {"touched": fastrand::u32(..).to_string()}}});
            w.plane().patch(&w.path(&format!("pods/{}", pod["metadata"]["name"].as_str().unwrap())), touched).await;
            sleep(Duration::from_secs(1)).await;
            direct.run("status").await.stderr.contains("certificate")
        })
        .await;
    }
}

async fn the_chart_serves_tenants_through_an_upgrade_and_a_rotation(w: &World) {
    succeeds(w.cluster("load").arg(std::env::var_os("SVCOPS_TEST_IMAGE").unwrap())).await;
    let restricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    w.plane().patch(&format!("/api/v1/namespaces/{}", w.ns), restricted).await;
    upgrade(w, "podAnnotations.version=a").await;
    w.svcops("wait svcops --reach").await.expect(0, &[]);
    let tenant = Tenant::new(w).await;
    tenant.call_from_a_pod(w).await;
    tenant.run_a_preview(w).await;

    let cli = &tenant.cli;
    let first_cas = tenant.fetch_ca(w).await;
    cli.write("latest.crt", &first_cas);
    let waits = [(); 3].map(|()| cli.command("wait last --min-ready 0 --cacert ca.crt").spawn().unwrap());
    let (is_over, ensures) = (Cell::new(false), Cell::new(0));
    let load = async {
        while !is_over.get() {
            // One client keeps the CAs that it has, and the other always has the latest.
            for ca in ["ca.crt", "latest.crt"] {
                cli.write(
                    "busy.yaml",
                    manifest("busy", 80, &format!("annotations: {{n: '{}'}},", ensures.replace(ensures.get() + 1))),
                );
                cli.run(&format!("apply -f busy.yaml --app busy --cacert {ca}")).await.expect(0, &[]);
                sleep(Duration::from_millis(100)).await;
            }
        }
    };
    let disruptions = async {
        upgrade(w, "podAnnotations.version=b").await;
        let victim = w.path(&format!("pods/{}", replicas(w).await[0]["metadata"]["name"].as_str().unwrap()));
        w.plane().delete(&victim).await;
        until("the replica has gone", async || w.plane().get(&victim).await.is_none()).await;
        upgrade(w, "podAnnotations.version=b,tls.rotation=1").await;
        cli.write("next.crt", tenant.fetch_ca(w).await);
        std::fs::rename(cli.dir.path().join("next.crt"), cli.dir.path().join("latest.crt")).unwrap();
        until_rotated(w, &tenant, first_cas.split_inclusive("-----END CERTIFICATE-----\n").next().unwrap()).await;
        let before = ensures.get();
        until("more calls have been made", async || ensures.get() > before + 4).await;
        is_over.set(true);
    };
    tokio::join!(load, disruptions);
    tenant.own.ensure(service("last", "ClusterIP").with(|spec| spec.selector.clear())).await;
    for wait in waits {
        Ran::of(wait).await.expect(0, &["✓ last"]);
    }
    tenant.own.clear().await;
}

async fn the_static_binary_resolves_names_without_nss_modules(w: &World) {
    w.ensure(web("ClusterIP")).await;
    let cli = w.cli();
    // Whatever obeys this file finds no host at all.
    cli.write("nsswitch.conf", "hosts: absent [UNAVAIL=return] files\n");
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", r#"mount --bind nsswitch.conf /etc/nsswitch.conf && exec "$@""#, "sh"]);
    command.arg(std::env::var("SVCOPS_TEST_STATIC_BINARY").unwrap()).current_dir(&cli.dir);
    let server = format!("http://localhost:{}", w.server.address().port());
    command.args(["status", "web", "--no-rollout", "--min-ready", "0", "-n", &w.ns, "--server", &server]);
    assert!(printed(&mut command).await.contains("✓ web"));
}
