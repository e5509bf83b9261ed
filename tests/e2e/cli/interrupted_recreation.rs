//! Signals to the command or the server while a Service is deleted, and its replacement is with a slow webhook.

use std::{
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use futures::future::join_all;
use serde_json::{Value, json};
use svcops::pb;
use tokio::{
    process::{Child, Command},
    sync::Notify,
    task::JoinHandle,
    time::sleep,
};

use crate::support::{
    binary::{Process, SVCOPS},
    cli::{Cli, Ran},
    webhook::Answer,
    *,
};

on_real!(
    a_second_signal_to_the_command_says_what_is_gone,
    a_second_signal_to_the_server_says_what_is_gone,
    a_killed_command_leaves_a_file_that_kubectl_applies,
    a_killed_server_leaves_a_log_line_that_kubectl_applies,
    a_command_with_nowhere_to_put_the_file_prints_the_replacement,
);

/// Longer than a shutdown gives any other work.
const WEBHOOK_TIME: Duration = Duration::from_secs(12);
const SIGNALS: [&str; 3] = ["HUP", "INT", "TERM"];

/// An exported Service, with things that only the cluster knows, which is about to be moved to another IP.
struct Move {
    w: World,
    before: Value,
    ip: String,
    is_deleted: Arc<Notify>,
}

impl Move {
    /// The first real creation is answered after `WEBHOOK_TIME`.
    async fn prepare(w: World, is_allowed: bool) -> Self {
        w.install_exports().await;
        w.ensure(web("NodePort")).await;
        w.edit("web", json!({"metadata": {"annotations": {"theirs": "Zoë \u{9b} 🦀"}}})).await;
        w.edit("web", json!({"spec": {"ipFamilyPolicy": "PreferDualStack"}})).await;
        w.just_export().await;
        w.plane().patch(&w.export_path(), json!({"spec": {"exportedLabels": {"a": "1"}}})).await;
        let (is_deleted, has_begun) = (Arc::new(Notify::new()), Arc::new(AtomicBool::new(false)));
        let reached = is_deleted.clone();
        w.webhook(move |write| {
            let is_slow = write.operation == "CREATE" && !write.dry_run && !has_begun.swap(true, SeqCst);
            let reached = reached.clone();
            async move {
                if is_slow {
                    reached.notify_one();
                    sleep(WEBHOOK_TIME).await;
                }
                if is_slow && !is_allowed { Answer::Deny("too late") } else { Answer::Allow }
            }
        })
        .await;
        Self { before: w.read("web").await.unwrap(), ip: free_ip(), is_deleted, w }
    }

    async fn until_deleted(&self) {
        tokio::time::timeout(PATIENCE, self.is_deleted.notified()).await.expect("nothing was created");
        assert_eq!(self.w.read("web").await, None);
    }

    /// `temporary` is the command's TMPDIR, relative to its own folder.
    async fn by_command(&self, temporary: &str) -> (Cli, Child) {
        self.w.make_alice_its_admin().await;
        let cli = self.w.cli_of_alice();
        let mut spec = json!({"type": "NodePort", "clusterIP": self.ip, "selector": self.before["spec"]["selector"]});
        spec["ports"] = self.before["spec"]["ports"].clone();
        spec["ports"][0].as_object_mut().unwrap().remove("nodePort");
        let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": spec});
        cli.write("web.json", service.to_string());
        std::fs::create_dir(cli.dir.path().join("tmp")).unwrap();
        let mut command = cli.command("apply -f web.json --app web --recreate");
        let child = command.env("TMPDIR", temporary).spawn().unwrap();
        self.until_deleted().await;
        (cli, child)
    }

    async fn by_server(&self) -> (Process, JoinHandle<Option<pb::Outcome>>) {
        let server = self.w.process("svcops", &[]).await;
        let service = web("NodePort").with(|spec| spec.cluster_ip = self.ip.clone());
        let request = pb::EnsureServiceRequest { recreate: true, ..self.w.request(service) };
        let mut client = connect(server.address).await;
        let call = async move { Some(client.ensure_service(request).await.ok()?.into_inner().result?.outcome()) };
        let call = tokio::spawn(call);
        self.until_deleted().await;
        (server, call)
    }

    async fn apply_with_kubectl(&self, manifest: &str) {
        let cli = Cli::new(String::new());
        cli.write("replacement", manifest);
        // The garbage collector takes it, but may not have noticed the CRD yet.
        let _ = self.w.plane().send("DELETE", &self.w.export_path(), &Value::Null).await;
        let mut kubectl = Command::new("kubectl");
        kubectl.args(["--kubeconfig", &self.w.plane().kubeconfig("admin"), "apply", "-f", "replacement"]);
        let output = kubectl.current_dir(&cli.dir).env("HOME", cli.dir.path()).output().await.unwrap();
        assert!(output.status.success(), "{output:?}");
    }

    async fn is_complete(&self) {
        let after = self.w.read("web").await.expect("the Service stayed deleted");
        assert_eq!(after["spec"]["clusterIP"], self.ip);
        for kept in ["/spec/ports", "/metadata/annotations/theirs", "/metadata/labels/svcops~1app"] {
            assert_eq!(after.pointer(kept), Some(self.before.pointer(kept).unwrap()), "{kept}");
        }
        let export = self.w.plane().get(&self.w.export_path()).await.expect("the export stayed deleted");
        assert_eq!(export["spec"]["exportedLabels"]["a"], "1");
        assert_eq!(after["spec"]["ipFamilies"], json!(["IPv4", "IPv6"]));
        // Only svcops can name the new Service as its owner.
        let is_by_kubectl =
            export["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"].is_string();
        let owner = if is_by_kubectl { &Value::Null } else { &after["metadata"]["uid"] };
        assert_eq!(&export["metadata"]["ownerReferences"][0]["uid"], owner);
    }
}

async fn signal(child: &Child, signal: &str) {
    assert!(
        Command::new("kill").args(["-s", signal, &child.id().unwrap().to_string()]).status().await.unwrap().success()
    );
}

fn files(cli: &Cli) -> Vec<PathBuf> {
    let folder = cli.dir.path().canonicalize().unwrap().join("tmp");
    std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn names(text: &str, file: &Path) -> bool {
    text.split_whitespace().any(|word| Path::new(word) == file)
}

#[tokio::test]
#[ignore = "needs a control plane: run scripts/test-real"]
async fn one_signal_lets_the_command_finish_and_its_file_goes() {
    let _turn = MACHINE.read().await;
    join_all(SIGNALS.map(async |name| {
        let change = Move::prepare(World::real().await, true).await;
        let (cli, child) = change.by_command("tmp").await;
        signal(&child, name).await;
        // A terminal that closes may hang up more than once.
        sleep(Duration::from_secs(1)).await;
        signal(&child, "HUP").await;
        let ran = Ran::of(child).await;
        change.is_complete().await;
        assert!(ran.exit == 130 && ran.stderr.contains("finishing the re-creation"), "{name}: {ran:?}");
        assert_eq!(files(&cli), [] as [PathBuf; 0]);
    }))
    .await;
}

#[tokio::test]
#[ignore = "needs a control plane: run scripts/test-real"]
async fn one_signal_lets_the_server_finish_and_answer() {
    let _turn = MACHINE.read().await;
    join_all(SIGNALS.map(async |name| {
        let change = Move::prepare(World::real().await, true).await;
        let (mut server, call) = change.by_server().await;
        server.signal(name).await;
        assert_eq!(server.exit().await.code(), Some(0), "{name}");
        change.is_complete().await;
        assert_eq!(call.await.unwrap(), Some(pb::Outcome::Recreated), "{name}");
    }))
    .await;
}

async fn a_second_signal_to_the_command_says_what_is_gone(w: World) {
    let change = Move::prepare(w, false).await;
    let (cli, child) = change.by_command("tmp").await;
    signal(&child, "INT").await;
    sleep(Duration::from_secs(1)).await;
    signal(&child, "INT").await;
    let ran = Ran::of(child).await;
    let (_, last_words) = ran.stderr.split_once(&format!("{}/web is deleted", change.w.ns)).expect(&ran.stderr);
    assert!(ran.exit == 130 && names(last_words, &files(&cli)[0]), "{ran:?}");
    assert_eq!(change.w.read("web").await, None);
}

async fn a_second_signal_to_the_server_says_what_is_gone(w: World) {
    let change = Move::prepare(w, false).await;
    let (mut server, _call) = change.by_server().await;
    server.signal("TERM").await;
    sleep(Duration::from_secs(1)).await;
    server.signal("TERM").await;
    assert_eq!(server.exit().await.code(), Some(1));
    assert_eq!(server.log().matches(&format!("{}/web is deleted", change.w.ns)).count(), 1, "{}", server.log());
    assert_eq!(change.w.read("web").await, None);
}

async fn a_killed_command_leaves_a_file_that_kubectl_applies(w: World) {
    let change = Move::prepare(w, false).await;
    let (cli, mut child) = change.by_command("tmp").await;
    child.start_kill().unwrap();
    let said = String::from_utf8(child.wait_with_output().await.unwrap().stderr).unwrap();
    let [file] = &files(&cli)[..] else { panic!("there is no file: {said}") };
    assert!(names(&said, file), "{said}");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    change.apply_with_kubectl(&std::fs::read_to_string(file).unwrap()).await;
    change.is_complete().await;
}

async fn a_killed_server_leaves_a_log_line_that_kubectl_applies(w: World) {
    let change = Move::prepare(w, false).await;
    let (mut server, _call) = change.by_server().await;
    server.signal("KILL").await;
    server.exit().await;
    let line = &server.lines("re-creating")[0];
    change.apply_with_kubectl(line["replacement"].as_str().expect("the log has no replacement")).await;
    change.is_complete().await;
}

async fn a_command_with_nowhere_to_put_the_file_prints_the_replacement(w: World) {
    let change = Move::prepare(w, false).await;
    let (_cli, mut child) = change.by_command("absent").await;
    child.start_kill().unwrap();
    let said = String::from_utf8(child.wait_with_output().await.unwrap().stderr).unwrap();
    assert!(said.is_ascii(), "{said:?}");
    change.apply_with_kubectl(said.lines().find(|line| line.starts_with('{')).expect(&said)).await;
    change.is_complete().await;
}

#[tokio::test]
async fn under_nohup_a_hang_up_is_still_ignored() {
    let mut command = Command::new("nohup");
    command.args([SVCOPS, "serve", "--backend=memory", "--log-format=json"]);
    command.args(["--listen=127.0.0.1:0", "--admin-listen=127.0.0.1:0"]).stdin(std::process::Stdio::null());
    let server = Process::start(command).await;
    server.signal("HUP").await;
    sleep(Duration::from_secs(1)).await;
    assert_eq!(binary::http_get(server.admin, "/readyz").await.0, 200);
}
