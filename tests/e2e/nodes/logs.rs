//! A container's log: who may read it, what it costs, and how it is shown.

use serde_json::Value;
use svcops::pb::{self, ReadinessPolicy};

use super::{messages::on_a_terminal, support::*};
use crate::support::{table::causes, *};

on_nodes!(
    only_a_caller_who_asks_and_may_read_logs_gets_them,
    a_log_cannot_drive_the_terminal,
    a_log_is_read_once_for_each_run,
    a_hundred_megabytes_on_one_line_cost_little,
);

const SECRET: &str = "password=hunter2";

fn with_log(lines: i32) -> ReadinessPolicy {
    ReadinessPolicy { log_lines: lines, ..Default::default() }
}

async fn crash_saying(w: &World, script: &str) -> String {
    w.ship(&web_app().running(&format!("{script}; exit 1")).probed()).await;
    w.pod_waiting("CrashLoopBackOff").await
}

/// The requests for this namespace's logs since `offset`.
async fn log_requests(w: &World, offset: &mut u64) -> Vec<String> {
    let events = w.plane().audit(offset, &format!("/namespaces/{}/pods/", w.ns)).await;
    let logs = events
        .iter()
        .filter(|event| event["objectRef"]["subresource"] == "log" && event["stage"] == "ResponseComplete");
    logs.map(|event| event["requestURI"].as_str().unwrap().to_owned()).collect()
}

async fn only_a_caller_who_asks_and_may_read_logs_gets_them(w: &World) {
    let pod = crash_saying(w, &format!("seq 9; echo {SECRET}")).await;
    let has_log = |verdict: &pb::Readiness| causes(verdict).iter().any(|cause| !cause.log.is_empty());
    let cause = causes(&w.verdict_where("web", with_log(2), has_log).await).remove(0);
    assert_eq!((cause.log, cause.pod, cause.container), (strings(&["9", SECRET]), pod, "app".into()));

    w.grant(&["list", "watch", "get"], &["services", "pods", "events", "deployments", "statefulsets", "daemonsets"])
        .await;
    let caller = w.replica(&["--auth", "caller"]).await;
    for verdict in
        [w.check("web", with_log(0)).await.unwrap(), caller.check_as_alice("web", with_log(5)).await.unwrap()]
    {
        assert_eq!(found(&causes(&verdict)), ["CRASHING"]);
        assert!(
            verdict.blockers[0].message.contains("kubectl -n") && !format!("{verdict:?}").contains(SECRET),
            "{verdict:?}"
        );
    }
    w.svcops("status --log-lines 0").await.expect(1, &["CRASHING"]).lacks(&[SECRET]);
}

async fn a_log_cannot_drive_the_terminal(w: &World) {
    crash_saying(w, r"printf '\033[2J\033]0;owned\007wiped\r\302\233 \377 \342\200\256end\n'").await;
    let screen = on_a_terminal(w, "status").await.concat();
    let json = w.svcops("status -o json --log-lines 5").await.stdout.replace('\n', "");
    for text in [screen, json] {
        assert!(text.contains("wiped") && !text.contains(|c: char| c.is_control() || c == '\u{202e}'), "{text:?}");
    }
}

async fn a_log_is_read_once_for_each_run(w: &World) {
    crash_saying(w, "echo broken; yes '' | head -n 6").await;
    let restarts = async || container(&w.pods().await[0])["restartCount"].as_u64().unwrap();
    let (mut offset, before) = (w.plane().audit_length(), restarts().await);
    w.svcops("wait --timeout 8s --log-lines 5").await.expect(1, &["│ broken"]);
    let requests = log_requests(w, &mut offset).await;
    // One for the current run and one for the previous, if the kubelet moves on in between.
    assert!((1..=2 * (1 + restarts().await - before)).contains(&(requests.len() as u64)), "{requests:#?}");
}

async fn a_hundred_megabytes_on_one_line_cost_little(w: &World) {
    let script =
        "[ -e /state/ran ] && exec sleep 1000; touch /state/ran; head -c 100000000 /dev/zero | tr '\\0' x; exit 1";
    w.ship(&web_app().with_state().running(script)).await;
    w.pod_where("it has restarted", |pod| container(pod)["restartCount"] == 1).await;

    let mut offset = w.plane().audit_length();
    let verdict: Value = w.svcops("status --log-lines 50 -o json").await.stdout.parse().unwrap();
    assert!(verdict.to_string().contains("xxxx") && verdict.to_string().len() < 10_000, "{verdict}");
    let limit =
        |uri: &String| uri.split("limitBytes=").nth(1).unwrap().split('&').next().unwrap().parse::<usize>().unwrap();
    assert!(log_requests(w, &mut offset).await.iter().map(limit).sum::<usize>() < 1 << 20);
}
