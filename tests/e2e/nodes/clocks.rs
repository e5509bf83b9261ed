//! A Pod's times are held against the cluster's clock, whatever svcops' own says.

use tokio::process::Command;

use super::support::*;
use crate::support::{cli::Ran, *};

on_nodes!(a_clock_that_is_ahead_passes_no_crash_loop, a_clock_that_is_behind_fails_no_healthy_pod);

/// `offset` is in libfaketime's words.
async fn wait_with_clock(w: &World, offset: &str, arguments: &str) -> Ran {
    let found = Command::new("sh").args(["-c", "command -v faketime"]).output().await.unwrap().stdout;
    let prefix = String::from_utf8(found).unwrap().replace("/bin/faketime\n", "");
    let library = format!("{prefix}/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
    assert!(std::fs::exists(&library).unwrap(), "{library}");
    let cli = w.own_cli();
    let mut wait = cli.command(&format!("wait web {arguments}"));
    wait.envs([("LD_PRELOAD", &*library), ("FAKETIME", offset), ("FAKETIME_DONT_FAKE_MONOTONIC", "1")]);
    Ran::within(LONGEST_WAIT, wait.spawn().unwrap()).await
}

async fn a_clock_that_is_ahead_passes_no_crash_loop(w: &World) {
    w.ship(&web_app().running("httpd -p 8080 -h /www; sleep 6; exit 1")).await;
    w.pod_where("it has crashed", |pod| container(pod)["restartCount"].as_u64() > Some(0)).await;
    wait_with_clock(w, "+20", "--fail-fast 10s").await.expect(1, &["CRASHING", "(STUCK)"]);
}

async fn a_clock_that_is_behind_fails_no_healthy_pod(w: &World) {
    w.ship(&web_app().with_state().running(&format!("[ -e /state/ran ] && {SERVE}; touch /state/ran; exit 1"))).await;
    w.pod_where("it has crashed once", |pod| container(pod)["restartCount"] == 1).await;
    wait_with_clock(w, "-60", "--timeout 45s").await.expect(0, &["✓ web"]);
}
