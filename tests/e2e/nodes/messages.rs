//! What someone on call sees in a terminal of 80 columns.

use serde_json::json;
use tokio::process::Command;

use super::support::*;
use crate::support::{binary::SVCOPS, *};

on_nodes!(
    a_bad_image_takes_under_ten_lines,
    a_crash_shows_its_log_once_and_a_command_to_copy,
    a_healthy_rollout_raises_no_alarm
);

/// The lines on the screen, with their colours.
pub async fn on_a_terminal(w: &World, arguments: &str) -> Vec<String> {
    on_a_terminal_with(w, "CI=", arguments).await
}

pub async fn on_a_terminal_with(w: &World, variable: &str, arguments: &str) -> Vec<String> {
    let command = format!("stty cols 80 rows 24; {variable} {SVCOPS} {arguments} {}", w.own_cli().flags);
    let output =
        Command::new("script").args(["-qc", &command, "/dev/null"]).env("NO_COLOR", "1").output().await.unwrap();
    String::from_utf8(output.stdout).unwrap().lines().map(String::from).collect()
}

fn times(lines: &[String], words: &str) -> usize {
    lines.join(" ").split_whitespace().collect::<Vec<_>>().join(" ").matches(words).count()
}

async fn a_bad_image_takes_under_ten_lines(w: &World) {
    w.ship(&web_app().image(BAD_IMAGE)).await;
    w.pod_waiting("ImagePullBackOff").await;
    let lines = on_a_terminal(w, "status").await;
    assert!(lines.len() < 10 && lines.iter().all(|line| line.chars().count() <= 80), "{lines:#?}");
    assert_eq!((times(&lines, "dial tcp"), times(&lines, BAD_IMAGE)), (1, 1), "{lines:#?}");
    assert!(lines[0].contains(" for ") && lines[0].ends_with('s'), "{lines:#?}");
}

async fn a_crash_shows_its_log_once_and_a_command_to_copy(w: &World) {
    w.ship(&web_app().running("echo DATABASE_URL is not set; exit 1").probed()).await;
    let pod = w.pod_waiting("CrashLoopBackOff").await;
    let lines = on_a_terminal(w, "status").await;
    assert!(
        lines.len() <= 11 && times(&lines, "DATABASE_URL is not set") == 1 && times(&lines, "crashes") == 1,
        "{lines:#?}"
    );

    let command = lines.iter().find_map(|line| line.trim().strip_prefix("kubectl ")).unwrap();
    assert!(command.contains(&pod), "{lines:#?}");
    // For a moment in each round, the kubelet has no previous run's log.
    until("the command shows the log", async || {
        w.kubectl().args(command.split(' ')).output().await.unwrap().stdout == b"DATABASE_URL is not set\n"
    })
    .await;
}

async fn a_healthy_rollout_raises_no_alarm(w: &World) {
    // Its first probe fails, and an old Pod takes a while to go.
    let probe = json!({"httpGet": {"port": 8080}, "periodSeconds": 4});
    let workload =
        web_app().replicas(2).container("readinessProbe", probe).pod("terminationGracePeriodSeconds", json!(20));
    w.ship(&workload).await;
    w.passes("wait").await;
    w.redeploy(&workload.running(&format!("sleep 2; {SERVE}"))).await;
    let ran = w.svcops("wait").await;
    ran.expect(0, &["✓ web  2/2"]).lacks(&["warning"]);
    assert!(!ran.stderr.contains("PROBE_FAILING"), "{ran:?}");
}
