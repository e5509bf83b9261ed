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
);

async fn interrupt(child: Child, signal: &str) -> Ran {
    let id = child.id().unwrap().to_string();
    assert!(Command::new("kill").args(["-s", signal, &id]).status().await.unwrap().success());
    Ran::of(child).await
}

/// Applies `services` Services, and presses Ctrl-C once `written` of them exist. Those must stay.
async fn interrupt_apply(w: &World, cli: Cli, services: usize, written: usize) -> Ran {
    let manifests: Vec<_> = (0..services).map(|n| manifest(&format!("s{n:02}"), 80, "")).collect();
    cli.write("all.yaml", manifests.join("---\n"));
    let apply = cli.command("apply -f all.yaml --app shop").spawn().unwrap();
    let stored = async || w.plane().get(&w.path("services")).await.unwrap()["items"].as_array().unwrap().len();
    until("the first are written", async || stored().await == written).await;
    let ran = interrupt(apply, "INT").await;
    assert!(ran.exit == 130 && ran.stderr.contains("run it again"), "{ran:?}");
    assert_eq!(stored().await, written, "{ran:?}");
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
    let ran = interrupt_apply(&w, w.cli_of_alice(), 36, 32).await;
    assert_eq!((lines_with(&ran, "  created"), lines_with(&ran, "may have taken effect")), (32, 4), "{ran:?}");
}

/// The call's error asks for another try, which a process that is closing would refuse.
async fn apply_says_what_it_wrote_before_it_was_throttled(w: World) {
    let writes = Arc::<AtomicUsize>::default();
    let front = Front::start(&w.plane().dir, move |request| {
        let is_write = request.method == http::Method::POST && !request.uri.to_string().contains("dryRun");
        if is_write && writes.fetch_add(1, SeqCst) >= 2 { Treatment::Refuse(429) } else { PASS }
    })
    .await;
    let ran = interrupt_apply(&w, w.cli_through(&front), 3, 2).await;
    // If the signal came during a second try, that one found them written.
    assert_eq!(lines_with(&ran, "  created") + lines_with(&ran, "  unchanged"), 2, "{ran:?}");
}

async fn no_write_is_begun_after_the_signal(w: World) {
    for n in 0..40 {
        w.insert(&format!("s{n:02}"), "svcops/app=shop").await;
    }
    // Each command gets the signal while its first requests of some sort are on their way. 32 go at once.
    for (arguments, is_held, left, says) in [
        ("apply -f new.yaml --app shop --prune", "POST dry", 40, ""),
        ("delete s00 --app shop", "GET /s00", 40, ""),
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
        let names = w.names().await;
        assert!(ran.exit == 130 && names.len() == left && !names.contains(&"new".into()), "{names:?}: {ran:?}");
        assert!(says.is_empty() || lines_with(&ran, says) == 40 - left, "{ran:?}");
    }
}
