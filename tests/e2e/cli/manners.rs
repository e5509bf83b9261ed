//! How the command line behaves around its work: bad files, bad connections, signals, pipes and hostile text.

use serde_json::json;

use crate::support::{
    binary::{Process, SVCOPS},
    cli::{Cli, Ran, manifest},
    *,
};

#[tokio::test]
async fn a_file_that_cannot_be_read_is_named_and_nothing_is_pruned() {
    let w = World::memory().await;
    let cli = w.cli();
    cli.write("deploy/a.yaml", manifest("a", 80, ""));
    cli.write("deploy/b.yaml", manifest("b", 80, ""));
    let apply = "apply -f deploy --app shop --prune";
    cli.expect(&[(apply, 0, "b created", ""), (&format!("{apply} -f typo.yaml"), 2, "", "typo.yaml: No such file")])
        .await;
    for (contents, words) in [
        (b"kind: [".to_vec(), "not valid YAML"),
        (b"kind: Service\n# Zo\xeb\n".to_vec(), "line 2 is not valid UTF-8"),
        (b"\xff\xfek\0i".to_vec(), "not valid UTF-16LE"),
        (b"# nothing\n".to_vec(), "it is empty"),
        (manifest("b", 80, "").replace("Service", "Servcie").into(), "did you mean Service?"),
        (manifest("b", 80, "").replace("Service", "Ｓｅｒｖｉｃｅ").into(), "not plain ASCII"),
        (manifest("a", 80, "").into(), "in deploy/a.yaml too"),
    ] {
        cli.write("deploy/b.yaml", contents);
        let ran = cli.run(apply).await;
        assert!(ran.exit == 2 && ran.stderr.contains("deploy/b.yaml: ") && ran.stderr.contains(words), "{ran:?}");
        assert!(w.read("b").await.is_some(), "{words}");
    }
}

#[tokio::test]
async fn what_cannot_be_reached_or_understood_exits_2_with_the_cause() {
    let (closed, _held) = closed_port();
    let cli = Cli::new(String::new());
    let clusters = json!([{"name": "c", "cluster": {"server": format!("http://{closed}")}}]);
    let contexts = json!([{"name": "c", "context": {"cluster": "c"}}]);
    cli.write("config", json!({"current-context": "c", "clusters": clusters, "contexts": contexts}).to_string());
    cli.write("web.yaml", manifest("web", 80, ""));
    cli.expect(&[
        ("status", 2, "", "no cluster is configured"),
        ("wait web --kubeconfig config", 2, "", "refused"),
        ("apply -f web.yaml --app shop --kubeconfig config", 2, "", "refused"),
        (&format!("wait web --server {closed}"), 2, "", "refused"),
        (&format!("status --server {closed} --context prod"), 2, "", "cannot be used with"),
        ("status --app=", 2, "", "it is empty"),
        ("status web --app shop", 2, "", "cannot be used with"),
        ("status -l a!=b", 2, "", "KEY=VALUE"),
        ("wait --timeout 30", 2, "", "90s"),
        ("delete", 2, "", "required"),
        ("completions bash", 0, "--fail-fast", ""),
    ])
    .await;
}

#[tokio::test]
async fn a_wait_outlasts_its_server() {
    let mut first = Process::serve(&["--backend", "memory"]).await;
    let cli = Cli::new(format!("--server {}", first.address));
    let wait = cli.command("wait web").spawn().unwrap();
    until("it waits", async || binary::http_get(first.admin, "/metrics").await.1.contains("svcops_open_waits 1\n"))
        .await;
    first.signal("TERM").await;
    first.exit().await;

    let config = svcops::Config::from_args(["--backend", "memory", "--listen", &first.address.to_string()]).unwrap();
    let _second = svcops::Server::start(config).await.unwrap();
    cli.write("web.yaml", manifest("web", 80, ""));
    cli.expect(&[("apply -f web.yaml --app shop", 0, "web created", "")]).await;
    let ran = Ran::of(wait).await;
    assert!(ran.exit == 0 && ran.stdout.starts_with("✓ web"), "{ran:?}");
}

#[cfg(unix)]
#[tokio::test]
async fn ctrl_c_and_a_closed_pipe_end_it_cleanly_and_it_knows_when_it_is_kubectls_plugin() {
    let w = World::memory().await;
    let cli = w.cli();
    let wait = cli.command("wait web").spawn().unwrap();
    w.until_waiting(1).await;
    assert!(
        std::process::Command::new("kill")
            .args(["-s", "INT", &wait.id().unwrap().to_string()])
            .status()
            .unwrap()
            .success()
    );
    let ran = Ran::of(wait).await;
    assert!(ran.exit == 130 && ran.stderr.ends_with("svcops: interrupted\n"), "{ran:?}");

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let ran = Ran::of(cli.command("status web").stdout(writer).spawn().unwrap()).await;
    assert_eq!((ran.exit, ran.stderr.as_str()), (1, ""));

    let plugin = cli.dir.path().join("kubectl-svcops");
    std::os::unix::fs::symlink(SVCOPS, &plugin).unwrap();
    let help = std::process::Command::new(plugin).args(["wait", "--help"]).output().unwrap().stdout;
    assert!(String::from_utf8(help).unwrap().contains("Usage: kubectl svcops wait"));
}

#[tokio::test]
async fn no_escape_sequence_from_the_cluster_is_printed() {
    let w = World::memory().await;
    let cli = w.cli();
    cli.write("web.yaml", manifest("web", 80, "annotations: {note: plain},"));
    cli.expect(&[("apply -f web.yaml --app shop", 0, "web created", "")]).await;
    w.edit("web", json!({"metadata": {"annotations": {"note": "\u{1b}[2J\u{9b}2J\u{202e}"}}})).await;
    for (arguments, escaped) in
        [("diff -f web.yaml --app shop", "\\u{1b}[2J"), ("find --app shop -o json", "\\u009b2J")]
    {
        let stdout = cli.run(arguments).await.stdout;
        assert!(stdout.contains(escaped) && stdout.is_ascii() && !stdout.contains('\u{1b}'), "{stdout:?}");
    }
}
