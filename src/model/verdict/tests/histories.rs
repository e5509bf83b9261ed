//! When a wait is ready or stuck, for histories of a container as a real kubelet reported them.

use std::time::Duration;

use serde_json::{Value, json};

use super::{rig::Row, trial::Trial};
use crate::model::{
    finding::Warning,
    verdict::{Outcome, Policy},
};

/// The seconds at which each run began and ended. The last goes on for ever, if it has no end.
type Runs = &'static [(i64, Option<i64>)];

/// `sleep 3; exit 1`
const LOOP: Runs = &[(0, Some(3)), (3, Some(7)), (19, Some(22)), (49, Some(52)), (101, Some(104))];
/// A liveness probe on the wrong port. After every other kill, the container is started again at once.
const KILLED: Runs = &[(0, Some(8)), (8, Some(16)), (17, Some(24)), (37, Some(44)), (44, Some(52)), (92, Some(100))];

#[derive(Clone, Copy)]
struct History {
    runs: Runs,
    /// How long after its start a run is ready.
    start_up: i64,
    wait_from: i64,
    fail_fast: u64,
    others_start_until: i64,
}

impl History {
    fn container(self, now: i64) -> Value {
        let begun = self.runs.iter().filter(|(start, _)| *start <= now).count();
        let ended = |n: usize| {
            let (start, end) = self.runs[n];
            json!({"terminated": {"exitCode": 1, "startedAt": start, "finishedAt": end}})
        };
        let (start, end) = self.runs[begun - 1];
        let before = begun.checked_sub(2).map(ended);
        let (state, last) = match end.filter(|&end| end <= now) {
            None => (json!({"running": {"startedAt": start}}), before),
            Some(end) if now < end + 2 => (ended(begun - 1), before),
            Some(_) => (json!({"waiting": {"reason": "CrashLoopBackOff"}}), Some(ended(begun - 1))),
        };
        let is_ready = state["running"].is_object() && now >= start + self.start_up;
        json!({"name": "app", "ready": is_ready, "restartCount": begun - 1, "state": state, "lastState": last})
    }

    fn row(self, now: i64) -> Row {
        let container = self.container(now);
        let is_ready = container["ready"] == true;
        let conditions = json!([{"type": "Ready", "status": if is_ready { "True" } else { "False" }}]);
        Row {
            at: now,
            slices: Some(vec![
                json!({"endpoints": [{"targetRef": {"name": "a"}, "conditions": {"serving": is_ready}}]}),
            ]),
            pods: Some(vec![json!({"status": {"conditions": conditions, "containerStatuses": [container]}})]),
            ..Row::default()
        }
    }

    /// A member in another namespace.
    fn other(self, now: i64) -> Row {
        let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": self.others_start_until}]}});
        match now < self.others_start_until {
            true => Row { slices: Some(Vec::new()), pods: Some(Vec::new()), ..Row::default() },
            false => Row { pods: Some(vec![ready]), ..Row::default() },
        }
    }

    /// How a wait that looks once a second ends, and at which second.
    fn ending(self) -> String {
        let fail_fast = Some(Duration::from_secs(self.fail_fast));
        let policy = Policy { fail_fast, block_on: [Warning::Restarting].into(), ..Policy::default() };
        let mut trial = Trial::new([Row::default().set(), Row::default().set()], policy);
        for second in self.wait_from..300 {
            match trial
                .look(&[&self.row(second), &self.other(second)], second, second - self.wait_from)
                .unwrap()
                .outcome
            {
                Outcome::Stuck => return format!("stuck at {second}"),
                Outcome::Ready => return format!("ready at {second}"),
                Outcome::Waiting | Outcome::Unknown => {}
            }
        }
        "timeout".into()
    }
}

#[test]
fn each_history_ends_as_it_should() {
    let of = |runs, start_up, wait_from, fail_fast| History {
        runs,
        start_up,
        wait_from,
        fail_fast,
        others_start_until: -60,
    };
    let for_want_of_another = |runs, others_start_until| History { others_start_until, ..of(runs, 5, 0, 20) };
    const UNTIL_49: Runs = &[(0, Some(0)), (2, Some(2)), (15, Some(15)), (49, None)];
    for (case, history, expected) in [
        ("a ready moment does not reset the clock", of(LOOP, 0, 10, 30), "stuck at 40"),
        ("it runs out while the container is ready", of(LOOP, 0, 10, 40), "stuck at 52"),
        ("a kill with no time down is a failure", of(KILLED, 0, 9, 30), "stuck at 44"),
        ("one crash, and then a slow start", of(&[(0, Some(1)), (2, None)], 90, 0, 5), "ready at 92"),
        (
            "two crashes, and then a slow start",
            of(&[(0, Some(1)), (2, Some(3)), (15, None)], 90, 0, 20),
            "ready at 105",
        ),
        (
            "a second failure after a longer run gets its own time",
            of(&[(0, Some(1)), (2, Some(50))], 90, 0, 20),
            "stuck at 70",
        ),
        ("a restart is outlived", of(&[(0, Some(12)), (13, None)], 0, 13, 5), "ready at 36"),
        ("a long run's end holds nothing up", of(&[(-500, Some(0)), (1, None)], 0, 1, 5), "ready at 1"),
        ("alone, it gets no more time", for_want_of_another(UNTIL_49, -60), "stuck at 20"),
        ("one more try after another member has started", for_want_of_another(UNTIL_49, 17), "ready at 60"),
        (
            "the same, in a wait that begins afterwards",
            History { wait_from: 20, ..for_want_of_another(UNTIL_49, 17) },
            "ready at 60",
        ),
        ("a try that begins before the proxies have caught up", for_want_of_another(UNTIL_49, 14), "ready at 60"),
        ("the clock runs once that try has failed", for_want_of_another(LOOP, 10), "stuck at 41"),
        ("another member that never starts", for_want_of_another(LOOP, 999), "stuck at 83"),
    ] {
        assert_eq!(history.ending(), expected, "{case}");
    }
}
