//! What a command says when a signal ends it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use tokio::{
    io::AsyncReadExt,
    process::{Child, Command},
};

use crate::support::{
    cli::{Cli, Ran, manifest},
    front::{Front, PASS, Treatment},
    webhook::Answer,
    *,
};

on_real!(
    a_wait_says_what_it_knew,
    apply_says_what_it_wrote,
    apply_says_what_it_wrote_before_it_was_throttled,
    no_write_is_begun_after_the_signal,
    delete_says_what_it_deleted_while_it_waited,
    delete_accounts_for_every_name,
);

async fn interrupt(child: Child, signal: &str) -> Ran {
    let id = child.id().unwrap().to_string();
    assert!(Command::new("kill").args(["-s", signal, &id]).status().await.unwrap().success());
    Ran::of(child).await
}

async fn stored(w: &World) -> usize {
    w.plane().get(&w.path("services")).await.unwrap()["items"].as_array().unwrap().len()
}

/// Applies `services` Services, and presses Ctrl-C once `written` of them exist and it `is_time`. Those must stay.
async fn interrupt_apply(w: &World, cli: Cli, services: usize, written: usize, is_time: impl Fn() -> bool) -> Ran {
    let manifests: Vec<_> = (0..services).map(|n| manifest(&format!("s{n:02}"), 80, "")).collect();
    cli.write("all.yaml", manifests.join("---\n"));
    let apply = cli.command("apply -f all.yaml --app shop").spawn().unwrap();
    until("the first are written", async || is_time() && stored(w).await == written).await;
    let ran = interrupt(apply, "INT").await;
    assert!(ran.exit == 130 && ran.stderr.contains("run it again"), "{ran:?}");
    assert_eq!(stored(w).await, written, "{ran:?}");
    ran
}

fn lines_with(ran: &Ran, words: &str) -> usize {
    ran.stdout.lines().filter(|line| line.contains(words)).count()
}

async fn a_wait_says_what_it_knew(w: World) {
    w.make_alice_its_admin().await;
    w.ensure(web("ClusterIP")).await;
    for cli in [w.cli(), w.cli_of_alice()] {
        let mut wait = cli.command("wait web").spawn().unwrap();
        // Its first line of progress.
        wait.stderr.as_mut().unwrap().read_u8().await.unwrap();
        let ran = interrupt(wait, "TERM").await;
        assert!(
            ran.exit == 130 && ran.stdout.contains("✗ web") && ran.stderr.ends_with("svcops: interrupted\n"),
            "{ran:?}"
        );
    }
}

async fn apply_says_what_it_wrote(w: World) {
    w.make_alice_its_admin().await;
    // The last four get no answer before time runs out.
    w.webhook(async |write| {
        tokio::time::sleep(Duration::from_secs(if write.dry_run || write.name.as_str() < "s32" { 0 } else { 25 }))
            .await;
        Answer::Allow
    })
    .await;
    let ran = interrupt_apply(&w, w.cli_of_alice(), 36, 32, || true).await;
    assert_eq!((lines_with(&ran, "  created"), lines_with(&ran, "may have taken effect")), (32, 4), "{ran:?}");
}

/// The call's error asks for another try. The signal comes during the first, and then as the second begins.
async fn apply_says_what_it_wrote_before_it_was_throttled(_: World) {
    for tries in [1, 2] {
        let w = World::real().await;
        let (lists, writes) = (Arc::<AtomicUsize>::default(), Arc::<AtomicUsize>::default());
        let begun = lists.clone();
        let front = Front::start(&w.plane().dir, move |request| match request.uri.to_string() {
            uri if uri.contains("labelSelector") && lists.fetch_add(1, SeqCst) > 0 => {
                Treatment::Delay(Duration::from_secs(3))
            }
            uri if request.method != http::Method::POST || uri.contains("dryRun") => PASS,
            _ if writes.fetch_add(1, SeqCst) >= 2 => Treatment::Refuse(429),
            _ => PASS,
        })
        .await;
        let ran = interrupt_apply(&w, w.cli_through(&front), 3, 2, || begun.load(SeqCst) >= tries).await;
        assert_eq!(lines_with(&ran, "  created"), 2, "{ran:?}");
    }
}

async fn delete_says_what_it_deleted_while_it_waited(w: World) {
    w.make_alice_its_admin().await;
    for (name, arguments) in [("one", "delete one --app shop --wait 2m"), ("all", "delete --app shop --wait 2m")] {
        w.insert(name, "svcops/app=shop").await;
        w.edit(name, serde_json::json!({"metadata": {"finalizers": ["example.com/hold"]}})).await;
        let cli = w.cli_of_alice();
        let delete = cli.command(arguments).spawn().unwrap();
        until("it is held", async || w.read(name).await.unwrap()["metadata"]["deletionTimestamp"].is_string()).await;
        let ran = interrupt(delete, "INT").await;
        assert!(ran.exit == 130 && lines_with(&ran, &format!("{name}  terminating")) == 1, "{ran:?}");
    }
}

async fn delete_accounts_for_every_name(w: World) {
    w.make_alice_its_admin().await;
    for name in ["first", "held", "last"] {
        w.insert(name, "svcops/app=shop").await;
    }
    w.edit("held", serde_json::json!({"metadata": {"finalizers": ["example.com/hold"]}})).await;
    let cli = w.cli_of_alice();
    let delete = cli.command("delete first held last --app shop --wait 2m -o json").spawn().unwrap();
    until("it is held", async || w.read("held").await.unwrap()["metadata"]["deletionTimestamp"].is_string()).await;
    let ran = interrupt(delete, "INT").await;
    let results = serde_json::from_str::<serde_json::Value>(&ran.stdout).unwrap()["results"].take();
    let outcomes: Vec<_> =
        results.as_array().unwrap().iter().map(|r| format!("{} {}", r["name"], r["outcome"])).collect();
    assert_eq!(outcomes, [r#""first" "OUTCOME_DELETED""#, r#""held" "OUTCOME_TERMINATING""#], "{ran:?}");
    assert!(ran.stderr.contains("not tried: last") && w.read("last").await.is_some(), "{ran:?}");
}

async fn no_write_is_begun_after_the_signal(w: World) {
    for n in 0..40 {
        w.insert(&format!("s{n:02}"), "svcops/app=shop").await;
    }
    w.install_exports().await;
    w.cli().expect(&[("export s00 --skip-dns --require-confirmed=false", 0, "s00", "")]).await;
    let exports = w.export_path().replace("/web", "");
    // Each command gets the signal while its first requests of some sort are on their way. 32 go at once.
    for (arguments, is_held, left, says) in [
        ("apply -f new.yaml --app shop --prune", "POST dry", 40, ""),
        ("delete s00 --app shop", "GET /s00", 40, ""),
        ("unexport s00", "GET /serviceexports/s00", 40, ""),
        ("export s01 --skip-dns --require-confirmed=false", "GET /services/s01", 40, ""),
        ("delete --app shop", "DELETE ", 8, "deleted"),
    ] {
        let (method, words) = is_held.split_once(' ').unwrap();
        let held = Arc::<AtomicUsize>::default();
        let counter = held.clone();
        let front = Front::start(&w.plane().dir, move |request| {
            if request.method != method || !request.uri.to_string().contains(words) {
                return PASS;
            }
            counter.fetch_add(1, SeqCst);
            Treatment::Delay(Duration::from_secs(3))
        })
        .await;
        let cli = w.cli_through(&front);
        cli.write("new.yaml", manifest("new", 80, ""));
        let command = cli.command(arguments).spawn().unwrap();
        until("they are on their way", async || held.load(SeqCst) >= (40 - left).max(1)).await;
        let ran = interrupt(command, "INT").await;
        assert_eq!((ran.exit, stored(&w).await, w.read("new").await), (130, left, None), "{arguments}: {ran:?}");
        if left == 40 {
            let exports = w.plane().get(&exports).await.unwrap()["items"].take();
            assert!(exports[0]["metadata"]["name"] == "s00" && exports[1].is_null(), "{arguments}: {exports}");
        }
        assert!(says.is_empty() || lines_with(&ran, says) == 40 - left, "{ran:?}");
    }
}
