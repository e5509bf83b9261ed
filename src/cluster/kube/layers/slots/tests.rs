//! Tenants at a simulated API server, on a simulated clock.

use std::{
    cell::Cell,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use futures::future::join_all;
use k8s_openapi::api::core::v1::Service;
use parking_lot::Mutex;
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};

use super::*;
use crate::{call::Call, cluster::kube::request::Collection};

const SECOND: Duration = Duration::from_secs(1);

/// svcops' slots, before a server whose processors each take 4 ms for a request on average.
struct Rig {
    slots: Arc<Slots>,
    server: Next<()>,
    /// How long a request travels, in milliseconds.
    distance: Arc<AtomicU64>,
    /// For how many milliseconds controllers keep a processor busy after each write.
    aftermath: Arc<AtomicU64>,
}

async fn keep_busy(processors: Arc<Semaphore>, milliseconds: u64) {
    let _processor = processors.acquire().await;
    sleep(Duration::from_millis(milliseconds)).await;
}

impl Rig {
    fn new(processors: usize, distance: u64) -> Self {
        let (distance, aftermath) = (Arc::new(AtomicU64::new(distance)), Arc::new(AtomicU64::new(0)));
        let (processors, random) = (Arc::new(Semaphore::new(processors)), Mutex::new(fastrand::Rng::with_seed(1)));
        let state = Arc::new((processors, random, distance.clone(), aftermath.clone()));
        let server = Next::new(move |request: Request| {
            let state = state.clone();
            async move {
                let (processors, random, distance, aftermath) = &*state;
                sleep(Duration::from_millis(distance.load(Relaxed))).await;
                let work = random.lock().u64(1..=7);
                keep_busy(processors.clone(), work).await;
                if request.method() == http::Method::POST && aftermath.load(Relaxed) > 0 {
                    tokio::spawn(keep_busy(processors.clone(), aftermath.load(Relaxed)));
                }
                Ok(http::Response::new(()))
            }
        });
        Self { slots: Arc::new(Slots::new(72, Arc::default())), server, distance, aftermath }
    }

    /// A server at which even one write at a time keeps both processors busy.
    fn with_costly_writes() -> Self {
        let rig = Self::new(2, 0);
        rig.aftermath.store(16, Relaxed);
        rig
    }

    async fn send(&self, tenant: Tenant, verb: Verb) {
        assert!(self.send_for(&Call { tenant, ..Call::own(3600 * SECOND) }, verb).await.is_ok());
    }

    async fn send_for(&self, call: &Call, verb: Verb) -> Outcome<()> {
        let services = Collection::of::<Service>(None);
        let request = match verb {
            Verb::Get => services.get("web"),
            Verb::Review => services.review(&()),
            _ => services.create(&(), false),
        };
        hold(self.slots.clone(), request.on_behalf_of(call).unwrap(), self.server.clone()).await
    }

    /// How many requests 256 callers get through.
    async fn flood(&self, tenant: &str, verb: Verb, time: Duration) -> u32 {
        let done = Cell::new(0);
        let caller = async |_| {
            loop {
                self.send(Tenant::new(tenant), verb).await;
                done.set(done.get() + 1);
            }
        };
        let _ = timeout(time, join_all((0..256).map(caller))).await;
        done.get()
    }

    /// The median time of a request, for a tenant who makes ten a second.
    async fn trickle(&self, tenant: &str, verb: Verb, time: Duration) -> Duration {
        let (end, mut times) = (Instant::now() + time, Vec::new());
        while Instant::now() < end {
            let sent = Instant::now();
            self.send(Tenant::new(tenant), verb).await;
            times.push(sent.elapsed());
            sleep(SECOND / 10).await;
        }
        times.sort();
        times[times.len() / 2]
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_reads_or_writes_leaves_a_quiet_tenant_nearly_as_quick_as_alone() {
    for (verb, percent_kept) in [(Verb::Get, 80), (Verb::Create, 60)] {
        let (rig, time) = (Rig::new(2, 0), 10 * SECOND);
        // A user of this name is a tenant like any other.
        let unopposed = rig.flood("svcops", verb, time).await;
        let alone = rig.trickle("quiet", Verb::Get, time).await;
        let (done, beside) = tokio::join!(rig.flood("svcops", verb, time), rig.trickle("quiet", Verb::Get, time));
        assert!(beside <= 2 * alone, "{verb:?}: {beside:?} beside the flood, {alone:?} alone");
        assert!(done * 100 >= unopposed * percent_kept, "{verb:?}: the flood got {done} done, and {unopposed} alone");
    }
}

#[tokio::test(start_paused = true)]
async fn so_does_a_flood_of_writes_that_set_controllers_to_work_whoever_came_first() {
    let time = 20 * SECOND;
    let alone = Rig::with_costly_writes().trickle("quiet", Verb::Get, time).await;
    for is_quiet_first in [true, false] {
        let rig = Rig::with_costly_writes();
        if is_quiet_first {
            rig.trickle("quiet", Verb::Get, time).await;
        }
        let (_, beside) = tokio::join!(rig.flood("busy", Verb::Create, time), rig.trickle("quiet", Verb::Get, time));
        assert!(beside <= 2 * alone, "{beside:?} beside the flood, {alone:?} alone");
    }
}

#[tokio::test(start_paused = true)]
async fn a_neighbour_whose_reads_turn_slow_by_themselves_slows_writes_only_so_far_and_for_so_long() {
    let rig = Rig::new(64, 0);
    rig.trickle("quiet", Verb::Get, 2 * SECOND).await;
    rig.distance.store(50, Relaxed);
    let writes = async {
        rig.flood("busy", Verb::Create, 2 * SECOND).await;
        let at_first = rig.flood("busy", Verb::Create, SECOND).await;
        rig.flood("busy", Verb::Create, 10 * SECOND).await;
        (at_first, rig.flood("busy", Verb::Create, SECOND).await)
    };
    let ((at_first, later), _) = tokio::join!(writes, rig.trickle("quiet", Verb::Get, 14 * SECOND));
    assert!((35..=45).contains(&at_first) && later > 500, "{at_first} a second at first, and {later} later");
}

/// Runs `story` while the writes of the tenant "busy" are as far apart as they can be.
async fn at_the_widest_gap(story: impl AsyncFn(&Rig)) {
    let rig = Rig::new(64, 0);
    rig.trickle("quiet", Verb::Get, 2 * SECOND).await;
    rig.distance.store(50, Relaxed);
    let story = async {
        rig.flood("busy", Verb::Create, 2 * SECOND).await;
        story(&rig).await;
    };
    tokio::join!(story, rig.trickle("quiet", Verb::Get, 5 * SECOND));
}

fn call_of(tenant: &str, time: Duration) -> Call {
    Call { tenant: Tenant::new(tenant), ..Call::own(time) }
}

#[tokio::test(start_paused = true)]
async fn a_call_waits_for_one_gap_however_many_writes_it_starts_together() {
    at_the_widest_gap(async |rig| {
        let (batch, started) = (call_of("busy", SECOND), Instant::now());
        let paced_before = rig.slots.metrics.paced_calls.get();
        for _ in 0..2 {
            let outcomes = join_all((0..32).map(|_| rig.send_for(&batch, Verb::Create))).await;
            assert!(outcomes.iter().all(Result::is_ok));
        }
        assert!(started.elapsed() < SECOND / 4, "{:?}", started.elapsed());
        assert_eq!(rig.slots.metrics.paced_calls.get(), paced_before + 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_call_whose_gap_would_come_too_late_is_shed_at_once_and_the_others_wait_without_a_slot() {
    at_the_widest_gap(async |rig| {
        let started = Instant::now();
        let send = async |_| (rig.send_for(&call_of("busy", SECOND), Verb::Create).await, started.elapsed());
        let held = async {
            sleep(SECOND / 10).await;
            rig.slots.writes.held_by(&Tenant::new("busy"))
        };
        let (outcomes, held) = tokio::join!(join_all((0..40).map(send)), held);
        let shed = outcomes.iter().filter(|(outcome, _)| matches!(outcome, Err(Failure::Shed(_))));
        let refused_after: Vec<Duration> = shed.map(|(_, took)| *took).collect();
        assert!((20..30).contains(&refused_after.len()), "{refused_after:?}");
        assert!(refused_after.iter().all(Duration::is_zero) && held <= 3, "{refused_after:?}, {held} held");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn one_tenants_batches_do_not_keep_anothers_writes_apart() {
    let rig = Rig::new(64, 20);
    let batches = async {
        let batch = call_of("batches", 3600 * SECOND);
        loop {
            join_all((0..8).map(|_| rig.send_for(&batch, Verb::Create))).await;
        }
    };
    let writes = async {
        rig.flood("busy", Verb::Create, 6 * SECOND).await;
        rig.flood("busy", Verb::Create, SECOND).await
    };
    let (_, done, _) = tokio::join!(timeout(7 * SECOND, batches), writes, rig.trickle("quiet", Verb::Get, 7 * SECOND));
    assert!(done > 500, "{done}");
}

#[tokio::test(start_paused = true)]
async fn a_busy_tenant_keeps_its_speed_at_a_server_that_has_room() {
    for (verb, distance) in [Verb::Get, Verb::Create].into_iter().flat_map(|verb| [20, 500, 5_000].map(|ms| (verb, ms)))
    {
        let (rig, time) = (Rig::new(64, distance), Duration::from_millis(distance * 100));
        rig.trickle("quiet", Verb::Get, time / 5).await;
        sleep(11 * SECOND).await;
        let unopposed = rig.flood("busy", verb, time).await;
        let (done, _) = tokio::join!(rig.flood("busy", verb, time), rig.trickle("quiet", Verb::Get, time));
        assert!(
            done * 10 >= unopposed * 8,
            "{verb:?}, {distance} ms away: {done} beside a neighbour, {unopposed} alone"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_has_never_seen_an_undisturbed_read_slows_writes_until_it_has() {
    let rig = Rig::new(64, 20);
    let unopposed = rig.flood("busy", Verb::Create, SECOND).await;
    let writes = async {
        rig.flood("busy", Verb::Create, 5 * SECOND).await;
        rig.flood("busy", Verb::Create, SECOND).await
    };
    let (done, _) = tokio::join!(writes, rig.trickle("quiet", Verb::Get, 6 * SECOND));
    assert!(done * 10 >= unopposed * 8, "{done} in the sixth second, {unopposed} alone");
}

#[tokio::test(start_paused = true)]
async fn a_busy_tenant_gets_its_whole_share_back_when_requests_turn_slow_or_its_neighbour_leaves() {
    for (distance, neighbour_stays) in [(5_000, true), (0, false)] {
        let rig = Rig::new(2, 0);
        let held = || rig.slots.reads.held_by(&Tenant::new("busy"));
        let story = async {
            rig.trickle("quiet", Verb::Get, 5 * SECOND).await;
            assert!(held() <= 8, "{}", held());
            rig.distance.store(distance, Relaxed);
            if neighbour_stays {
                rig.trickle("quiet", Verb::Get, 11 * SECOND).await;
            } else {
                sleep(11 * SECOND).await;
            }
            assert!(held() >= 63, "{} at {distance} ms", held());
        };
        tokio::join!(rig.flood("busy", Verb::Get, 30 * SECOND), story);
    }
}

#[tokio::test(start_paused = true)]
async fn nobody_makes_room_for_an_unknown_token_for_svcops_or_for_itself() {
    for (tenant, verb) in
        [(Tenant::new("192.0.2.1"), Verb::Review), (Tenant::own(), Verb::Get), (Tenant::new("busy"), Verb::Get)]
    {
        let rig = Rig::new(2, 0);
        rig.send(tenant.clone(), verb).await;
        let look = async {
            sleep(3 * SECOND).await;
            rig.slots.reads.held_by(&Tenant::new("busy"))
        };
        let (_, held) = tokio::join!(rig.flood("busy", Verb::Get, 4 * SECOND), look);
        assert_eq!(held, 64, "{tenant}");
    }
}
