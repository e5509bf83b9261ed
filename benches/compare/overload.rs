//! More calls than svcops can serve, and a quiet tenant beside a noisy one.

use std::{
    cell::{Cell, RefCell},
    time::Duration,
};

use futures::{
    FutureExt,
    future::{join_all, try_join_all},
};
use svcops::pb::{self, Outcome};
use tokio::time::{Instant, sleep, sleep_until};
use tonic::Code;

use crate::{
    Result, Size,
    ensure::{PORT, ensure, name, ours},
    front::{Front, PASS, Treatment, is_from},
    measure::{Samples, milliseconds, progress, rate, rounds, turn},
    report::{Report, Target::*, Unit::*, round},
    rig::{Client, NOISY, QUIET, Rig, Svcops, as_user, definition, ensure_request},
};

const REQUEST_TIME: Duration = Duration::from_millis(500);
const DEADLINE: Duration = Duration::from_secs(4);
/// As many callers as one tenant has slots, by default.
const SLOTS: usize = 64;

pub async fn run(rig: &Rig, report: &mut Report) -> Result {
    // A turn has to outlast several deadlines, so there are fewer of them.
    let size = Size { rounds: rig.size.rounds.min(3), turn: rig.size.turn * 4, ..rig.size };
    let (namespace, _, _) = ours(rig, 1 + 4 * SLOTS).await?;
    beyond_capacity(rig, &size, &namespace, report).await?;
    for noise in [Noise::SlowFlood, Noise::Throttled, Noise::SlowWebhook, Noise::Reads] {
        beside(noise, rig, &namespace, report).await?;
    }
    Ok(())
}

fn is_for_one_service(request: &http::request::Parts) -> bool {
    request.uri.path().contains("/services/")
}

async fn beyond_capacity(rig: &Rig, size: &Size, namespace: &str, report: &mut Report) -> Result {
    let slow = |request: &_| if is_for_one_service(request) { Treatment::Delay(REQUEST_TIME) } else { PASS };
    let front = Front::start(&rig.plane, slow).await;
    let svcops = rig.svcops_behind(&front, namespace, &[]).await?;
    let client = svcops.client().await?;
    let request = || {
        let mut request = tonic::Request::new(ensure_request(namespace, &name(0), PORT));
        request.set_timeout(DEADLINE);
        request
    };
    let call = async || client.clone().ensure_service(request()).await.map(drop).map_err(|status| status.code());
    let endings = RefCell::new(Vec::new());

    // Calls arrive at a steady pace, whatever became of those before. Successes per second of the whole turn, which
    // lasts until the last call has ended.
    let offer = async |times: f64| {
        let pace = REQUEST_TIME.div_f64(times * SLOTS as f64);
        let started = Instant::now();
        let calls = (0..size.turn.div_duration_f64(pace) as u32).map(async |n| {
            sleep_until(started + pace * n).await;
            let sent = Instant::now();
            (call().await, sent.elapsed())
        });
        let ended = join_all(calls).await;
        let successes = ended.iter().filter(|(ending, _)| ending.is_ok()).count();
        endings.borrow_mut().extend(ended);
        Ok(successes as f64 / started.elapsed().as_secs_f64())
    };
    let turns = [
        rate(size, SLOTS, async |_| ensure(&client, request(), Outcome::Unchanged).await),
        turn(async || offer(2.0).await),
        turn(async || offer(4.0).await),
    ];
    let [capacity, twice, four_times] = rounds("Beyond capacity", size, turns).await?;
    for (times, served) in [(2, twice), (4, four_times)] {
        let work = format!("Successes at {times}× capacity");
        report.compare(&work, PerSecond, &served, [("capacity", capacity.clone(), AtLeast(0.8))]);
    }

    let endings = endings.into_inner();
    let failures = || endings.iter().filter_map(|(ending, took)| Some((ending.err()?, milliseconds(*took))));
    let shed = Samples(failures().filter(|(code, _)| *code == Code::Unavailable).map(|(_, took)| took).collect());
    let shed_after = if shed.0.is_empty() { "no".into() } else { round(shed.median()) };
    let others = failures().count() - shed.0.len();
    let measured =
        format!("{} were shed, after {shed_after} ms at the median; {others} failed otherwise", shed.0.len());
    report.figures.add(&format!("{} calls beyond capacity", endings.len()), measured, []);
    Ok(())
}

#[derive(Clone, Copy)]
enum Noise {
    /// Four times as many callers as the tenant has slots, with requests so slow that the slots are what runs out.
    SlowFlood,
    /// The API server answers the tenant with 429.
    Throttled,
    /// Four batches, whose writes take 5 s each.
    SlowWebhook,
    /// As `SlowFlood`, at full speed. What runs out is then the API server's processor.
    Reads,
    /// The same with changes, each caller to a Service of its own.
    Writes,
}

impl Noise {
    fn name(self) -> &'static str {
        match self {
            Self::SlowFlood => "floods svcops' slots",
            Self::Throttled => "is throttled",
            Self::SlowWebhook => "is behind a 5 s webhook",
            Self::Reads => "floods with reads",
            Self::Writes => "floods with writes",
        }
    }

    fn treat(self, request: &http::request::Parts) -> Treatment {
        let is_write = request.method == "POST" && request.uri.path().ends_with("/services");
        match self {
            _ if !is_from(request, NOISY) => PASS,
            Self::SlowFlood if is_for_one_service(request) => Treatment::Delay(REQUEST_TIME),
            Self::Throttled if is_for_one_service(request) => Treatment::Refuse(429),
            Self::SlowWebhook if is_write => Treatment::Delay(Duration::from_secs(5)),
            _ => PASS,
        }
    }

    /// Goes on until it is dropped, and counts the calls that are `served`. Others fail: that is the noisy tenant's lot.
    async fn make(self, client: &Client, namespace: &str, served: &Cell<u32>) -> Result {
        let callers = if matches!(self, Self::SlowWebhook) { 4 } else { 4 * SLOTS };
        let caller = async |number: usize| -> Result {
            let mut client = client.clone();
            loop {
                let is_served = match self {
                    Self::SlowWebhook => {
                        client.ensure_app_services(as_user(NOISY, batch(namespace, number))?).await.is_ok()
                    }
                    Self::Writes => {
                        let change = ensure_request(namespace, &name(1 + number), fastrand::i32(1..60_000));
                        client.ensure_service(as_user(NOISY, change)?).await.is_ok()
                    }
                    _ => client.get_service(as_user(NOISY, get(namespace))?).await.is_ok(),
                };
                if is_served {
                    served.set(served.get() + 1);
                } else {
                    sleep(REQUEST_TIME).await;
                }
            }
        };
        try_join_all((0..callers).map(caller)).await.map(drop)
    }
}

pub fn get(namespace: &str) -> pb::GetServiceRequest {
    pb::GetServiceRequest { namespace: namespace.into(), name: name(0) }
}

fn batch(namespace: &str, number: usize) -> pb::EnsureAppServicesRequest {
    pb::EnsureAppServicesRequest {
        namespace: namespace.into(),
        app: format!("batch-{number}"),
        services: (0..32).map(|n| definition(&format!("batch-{number}-{n}"), "web", PORT)).collect(),
        dry_run: true,
        ..Default::default()
    }
}

/// The median time of a read, from a caller who makes one every 10 ms.
async fn quiet_time(time: Duration, read: impl AsyncFn() -> Result) -> Result<f64> {
    let (started, mut times) = (Instant::now(), Samples::default());
    while times.0.is_empty() || started.elapsed() < time {
        let sent = Instant::now();
        read().await?;
        times.0.push(milliseconds(sent.elapsed()));
        sleep(Duration::from_millis(10)).await;
    }
    Ok(times.median())
}

/// The result of `measure`, and the noisy tenant's calls a second meanwhile. The noise has a head start of one turn.
async fn amid<T>(
    noise: Noise,
    noisy: &Client,
    namespace: &str,
    size: &Size,
    measure: impl Future<Output = Result<T>>,
) -> Result<(T, f64)> {
    let served = Cell::new(0);
    let measured = async {
        sleep(size.turn).await;
        let (started, before) = (Instant::now(), served.get());
        Ok((measure.await?, f64::from(served.get() - before) / started.elapsed().as_secs_f64()))
    };
    tokio::select! {
        measured = measured => measured,
        failed = noise.make(noisy, namespace, &served) => failed.and(Err("the noise has stopped".into())),
    }
}

/// Writes keep etcd and the controllers busy, which slows every read. So the baseline is a read beside the same flood.
pub async fn beside_writes(rig: &Rig, report: &mut Report) -> Result {
    let (size, noise) = (&rig.size, Noise::Writes);
    let (namespace, _, _) = ours(rig, 1 + 4 * SLOTS).await?;
    let (svcops, api) = (rig.svcops(&namespace, &["--auth=caller".into()]).await?, rig.services(&namespace));
    let (noisy, quiet) = (svcops.client().await?, svcops.client().await?);
    let through_svcops = async || Ok(quiet.clone().get_service(as_user(QUIET, get(&namespace))?).await.map(drop)?);
    let straight = async || Ok(api.get(&name(0)).await.map(drop)?);
    let work = format!("GetService, beside a tenant who {}", noise.name());
    let both = async || tokio::try_join!(quiet_time(size.turn, through_svcops), quiet_time(size.turn, straight));
    let all_rounds = async {
        let (mut ours, mut theirs) = <(Samples, Samples)>::default();
        // The first round warms up.
        both().await?;
        for round in 1..=size.rounds {
            progress(&format!("{work}: {round} of {}", size.rounds));
            let (our_time, their_time) = both().await?;
            ours.0.push(our_time);
            theirs.0.push(their_time);
        }
        Ok((ours, theirs))
    };
    let ((ours, theirs), beside) = amid(noise, &noisy, &namespace, size, all_rounds).await?;
    report.compare(&work, Milliseconds, &ours, [("a raw GET beside the same flood", theirs, AtLeast(0.5))]);
    drop(svcops);
    price(noise, beside, rig.svcops(&namespace, &["--auth=caller".into()]).await?, &namespace, size, report).await
}

/// Reports what the noisy tenant pays for its neighbour. `svcops` is a new process, which has seen no quiet tenant.
async fn price(noise: Noise, beside: f64, svcops: Svcops, namespace: &str, size: &Size, report: &mut Report) -> Result {
    let pause = sleep(size.turn * 2).map(Ok);
    let ((), alone) = amid(noise, &svcops.client().await?, namespace, size, pause).await?;
    let measured = format!("{} calls a second beside the quiet one, and {} alone", round(beside), round(alone));
    report.figures.add(&format!("The tenant who {}", noise.name()), measured, []);
    Ok(())
}

async fn beside(noise: Noise, rig: &Rig, namespace: &str, report: &mut Report) -> Result {
    let size = Size { rounds: rig.size.rounds.min(5), ..rig.size };
    let front = Front::start(&rig.plane, move |request| noise.treat(request)).await;
    let replica = async || rig.svcops_behind(&front, namespace, &["--auth=caller".into()]).await;
    let svcops = replica().await?;
    let (noisy, quiet) = (svcops.client().await?, svcops.client().await?);
    let read = async || Ok(quiet.clone().get_service(as_user(QUIET, get(namespace))?).await.map(drop)?);
    let noisy_rates = RefCell::new(Vec::new());
    let in_noise = async || {
        let (time, rate) = amid(noise, &noisy, namespace, &size, quiet_time(size.turn, read)).await?;
        noisy_rates.borrow_mut().push(rate);
        Ok(time)
    };
    let when_calm = async || {
        // What the noise had begun comes to its end.
        sleep(size.turn).await;
        quiet_time(size.turn, read).await
    };
    let work = format!("GetService, beside a tenant who {}", noise.name());
    let [idle, ours] = rounds(&work, &size, [turn(when_calm), turn(in_noise)]).await?;
    report.compare(&work, Milliseconds, &ours, [("alone", idle, AtLeast(0.5))]);

    if matches!(noise, Noise::Reads) {
        drop(svcops);
        price(noise, Samples(noisy_rates.take()).median(), replica().await?, namespace, &size, report).await?;
    }
    Ok(())
}
