//! Many WatchServices streams over a large cluster: their memory, their requests, and how soon a change reaches them.

use futures::{StreamExt, TryStreamExt, future::try_join_all};
use kube::api::{ListParams, Patch, PatchParams, WatchEvent, WatchParams};
use serde_json::json;
use svcops::pb;
use tokio::time::Instant;
use tonic::Streaming;

use crate::{
    Result,
    ensure::name,
    figures::at_most,
    measure::{Samples, milliseconds, progress},
    report::{Report, Target::AtLeast, Unit::Milliseconds},
    rig::{Rig, Svcops},
    scale,
};

type Stream = Streaming<pb::WatchServicesResponse>;

/// A stream on a connection of its own, read up to its mark.
async fn open(svcops: &Svcops, namespace: &str, expected: usize) -> Result<Stream> {
    let request = pb::WatchServicesRequest { namespace: namespace.into(), ..Default::default() };
    let (mut stream, mut listed) = (svcops.client().await?.watch_services(request).await?.into_inner(), 0);
    loop {
        let page = stream.message().await?.ok_or("the stream has ended")?;
        listed += page.services.len();
        if page.synced {
            return if listed == expected { Ok(stream) } else { Err(format!("{listed} were listed").into()) };
        }
    }
}

pub async fn run(rig: &Rig, report: &mut Report) -> Result {
    let (size, namespace) = (&rig.size, rig.namespace().await?);
    scale::fill(rig, &namespace).await?;
    let svcops = rig.svcops(&namespace, &[]).await?;
    let lists_and_watches =
        async || Result::Ok(svcops.requests("verb=\"list\"").await? + svcops.requests("verb=\"watch\"").await?);
    let before = lists_and_watches().await?;
    progress("Opening catalogue streams");
    let started = Instant::now();
    let mut streams = try_join_all((0..size.app).map(|_| open(&svcops, &namespace, size.large))).await?;
    let listing = started.elapsed().as_secs_f64();

    let services = rig.services(&namespace);
    // The Service's own version may be too old to watch from.
    let version = services.list(&ListParams::default().limit(1)).await?.metadata.resource_version.unwrap_or_default();
    let only_it = WatchParams::default().fields(&format!("metadata.name={}", name(0)));
    let mut bare = services.watch(&only_it, &version).await?.boxed();
    let (mut ours, mut theirs) = (Samples::default(), Samples::default());
    for round in 0..size.rounds {
        let (mut of_streams, mut of_the_watch) = (Samples::default(), Samples::default());
        for trial in 0..size.trials {
            let began = Instant::now();
            let patch = Patch::Merge(json!({"metadata": {"labels": {"change": format!("{round}-{trial}")}}}));
            let write = async { Result::Ok(services.patch(&name(0), &PatchParams::default(), &patch).await?) };
            let read = async |stream: &mut Stream| {
                stream.message().await?.ok_or("the stream has ended")?;
                Result::Ok(milliseconds(began.elapsed()))
            };
            let watch = async {
                while !matches!(bare.try_next().await?.ok_or("the watch has ended")?, WatchEvent::Modified(_)) {}
                Result::Ok(milliseconds(began.elapsed()))
            };
            let (_, times, time) = tokio::try_join!(write, try_join_all(streams.iter_mut().map(read)), watch)?;
            of_streams.0.extend(times);
            of_the_watch.0.push(time);
        }
        ours.0.push(of_streams.median());
        theirs.0.push(of_the_watch.median());
    }

    let work = format!("{} catalogue streams over {} Services", size.app, size.large);
    report.compare(
        &format!("{work}, from a change to its reader"),
        Milliseconds,
        &ours,
        [("a bare watch", theirs, AtLeast(1.0 / 1.5))],
    );
    let (peak, requests) = (svcops.peak_mib()?, lists_and_watches().await? - before);
    report.figures.add(
        &work,
        format!("{peak:.0} MiB at the peak; all listed in {listing:.1} s; {requests} lists or watches"),
        [at_most(384.0, "MiB", peak), at_most(0.0, "lists or watches", requests)],
    );
    Ok(())
}
