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
}

impl Rig {
    fn new(processors: usize, distance: u64) -> Self {
        let distance = Arc::new(AtomicU64::new(distance));
        let state = Arc::new((Semaphore::new(processors), Mutex::new(fastrand::Rng::with_seed(1)), distance.clone()));
        let server = Next::new(move |_: Request| {
            let state = state.clone();
            async move {
                let (processors, random, distance) = &*state;
                sleep(Duration::from_millis(distance.load(Relaxed))).await;
                let work = Duration::from_millis(random.lock().u64(1..=7));
                let _processor = processors.acquire().await;
                sleep(work).await;
                Ok(http::Response::new(()))
            }
        });
        Self { slots: Arc::new(Slots::new(SlotLimits::default(), Arc::default())), server, distance }
    }

    async fn send(&self, tenant: Tenant, verb: Verb) {
        let call = Call { tenant, ..Call::own(3600 * SECOND) };
        let services = Collection::of::<Service>(None);
        let request = match verb {
            Verb::Get => services.get("web"),
            Verb::Review => services.review(&()),
            _ => services.create(&(), false),
        };
        assert!(hold(self.slots.clone(), request.on_behalf_of(&call).unwrap(), self.server.clone()).await.is_ok());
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
async fn without_ceilings_a_busy_tenant_keeps_its_whole_share_beside_a_quiet_one() {
    let limits = SlotLimits { has_ceilings: false, ..SlotLimits::default() };
    let rig = Rig { slots: Arc::new(Slots::new(limits, Arc::default())), ..Rig::new(2, 0) };
    let story = async {
        rig.trickle("quiet", Verb::Get, 5 * SECOND).await;
        rig.slots.reads.held_by(&Tenant::new("busy"))
    };
    let (_, held) = tokio::join!(rig.flood("busy", Verb::Get, 6 * SECOND), story);
    assert!(held >= 63, "{held}");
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
