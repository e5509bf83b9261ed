//! A set that is given as a manifest, and members that go while they block.

use serde_json::json;
use svcops::pb::{self, ReadinessState, ServiceSet};
use tonic::Code;

use crate::support::{
    cli::{Ran, manifest},
    kubelet::{CRASHES, UNHEALTHY},
    workloads::{Kind, Workload},
    *,
};

on_both!(a_manifests_members_may_be_in_several_namespaces, a_manifest_that_names_no_set_is_refused);
on_real!(members_that_are_deleted_while_they_block_fail_the_wait, a_worker_that_is_scaled_away_fails_the_wait);

fn of(manifest: &str) -> ServiceSet {
    ServiceSet { manifest: manifest.into(), ..Default::default() }
}

async fn a_manifests_members_may_be_in_several_namespaces(w: World) {
    let other = w.other_namespace().await;
    let external = |name: &str, metadata: &str| {
        format!(
            "{{apiVersion: v1, kind: Service, metadata: {{{metadata} name: {name}}}, spec: {{type: ExternalName, externalName: db.example}}}}\n---\n"
        )
    };
    let hook =
        "{apiVersion: batch/v1, kind: Job, metadata: {name: hook, annotations: {helm.sh/hook: pre-install}}}\n---\n";
    let text =
        [&external("here", ""), &external("there", &format!("namespace: {other},")), hook, "kind: ConfigMap"].concat();
    w.ensure(service("here", "ExternalName")).await;
    let waited = w.wait_all(of(&text), 0.5, Default::default()).await;
    refused(waited, Code::DeadlineExceeded, "NOT_READY", &format!("{other}/there (SERVICE_NOT_FOUND)"));
    let skipping = w.check_all(ServiceSet { skip: strings(&["there"]), ..of(&text) }).await.unwrap();
    assert_eq!(
        Vec::from_iter(skipping.iter().map(|verdict| (&*verdict.name, verdict.state()))),
        [("here", ReadinessState::Ready)]
    );

    w.try_ensure(service("there", "ExternalName"), |request| request.namespace = other.clone()).await.unwrap();
    let verdicts = w.wait_all(of(&text), 60.0, Default::default()).await.unwrap();
    let mut members = Vec::from_iter(verdicts.iter().map(|verdict| (&*verdict.name, &verdict.namespace)));
    members.sort();
    assert_eq!(members, [("here", &w.ns), ("there", &other)]);
}

async fn a_manifest_that_names_no_set_is_refused(w: World) {
    for (text, words) in [("kind: ConfigMap", "no Service, workload, Job or route"), ("a: [", "not valid YAML")] {
        refused(w.check_all(of(text)).await, Code::InvalidArgument, "INVALID_MANIFEST", words);
    }
    bad_field(w.check_all(ServiceSet { app: "web".into(), ..of(&manifest("web", 80, "")) }).await, "services.manifest");
    let nowhere = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}}";
    let request = pb::CheckAllReadinessRequest { services: Some(of(nowhere)), ..Default::default() };
    bad_field(w.client().check_all_readiness(request).await, "namespace");
}

#[tokio::test]
async fn the_command_line_sends_a_server_none_of_its_files_secrets() {
    let w = World::memory().await;
    w.ensure(web("ClusterIP")).await;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let cli = crate::support::cli::Cli::new(format!("--server {} -n {}", listener.local_addr().unwrap(), w.ns));
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": {"password": "hunter2"}});
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [secret]});
    cli.write("release.yaml", format!("{}---\n{secret}\n---\n{list}", manifest("web", 80, "")));
    let tap = async {
        let (mut from_cli, mut to_cli) = listener.accept().await.unwrap().0.into_split();
        let (mut from_server, to_server) =
            tokio::net::TcpStream::connect(w.server.address()).await.unwrap().into_split();
        let mut sent = Vec::new();
        let mut tapped = tokio_util::io::InspectWriter::new(to_server, |bytes| sent.extend_from_slice(bytes));
        tokio::select! {
            _ = tokio::io::copy(&mut from_cli, &mut tapped) => {}
            _ = tokio::io::copy(&mut from_server, &mut to_cli) => {}
        }
        String::from_utf8_lossy(&sent).into_owned()
    };
    let (ran, sent) = tokio::join!(cli.run("wait -f release.yaml"), tap);
    assert!(ran.exit == 0 && sent.contains("targetPort") && !sent.contains("hunter2"), "{ran:?}: {sent}");
}

impl World {
    /// Runs a wait that sees its members block, and then kubectl with the arguments `meanwhile`.
    async fn wait_through(&self, cli: &cli::Cli, arguments: &str, meanwhile: &[&str]) -> Ran {
        let wait = cli.command(&format!("wait {arguments} --timeout 8s --fail-fast 0")).spawn().unwrap();
        self.until_waiting(1).await;
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        kubeconfig::succeeds(self.kubectl().args(meanwhile)).await;
        Ran::of(wait).await
    }
}

async fn members_that_are_deleted_while_they_block_fail_the_wait(w: World) {
    let _kubelet = w.run_workloads().await;
    let labels = json!({"labels": {"release": "shop"}});
    w.deploy_with(&Workload::new(Kind::Deployment, "web").image(CRASHES), labels.clone()).await;
    w.deploy_with(&Workload::new(Kind::Job, "migrate"), labels).await;
    let pod = eventually("the Job's Pod runs", async || {
        let pods = w.plane().get(&w.path("pods?labelSelector=app%3Dmigrate")).await.unwrap();
        pods["items"][0]["metadata"]["name"]
            .as_str()
            .filter(|_| pods["items"][0]["status"]["phase"] == "Running")
            .map(String::from)
    });
    w.pod_status(&pod.await, json!({"phase": "Succeeded"})).await;
    kubeconfig::succeeds(w.kubectl().args(["wait", "job/migrate", "--for=condition=Complete"])).await;
    let ran = w.wait_through(&w.cli(), "-l release=shop --workloads", &["delete", "deployments,jobs", "--all"]).await;
    assert!(ran.exit == 1 && ran.stdout.contains("Deployment/web was deleted before it became ready"), "{ran:#?}");
}

async fn a_worker_that_is_scaled_away_fails_the_wait(w: World) {
    let _kubelet = w.run_workloads().await;
    let (worker, cli) = (Workload::new(Kind::Deployment, "worker").image(UNHEALTHY), w.cli());
    w.deploy(&worker).await;
    cli.write("worker.json", worker.to_json().to_string());
    let ran = w.wait_through(&cli, "-f worker.json --workloads", &["scale", "deployment/worker", "--replicas=0"]).await;
    assert!(ran.exit == 1 && ran.stdout.contains("SCALED_TO_ZERO"), "{ran:#?}");
}
