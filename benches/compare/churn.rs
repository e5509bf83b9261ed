//! Whether memory stays flat while Services and waits come and go, each under a new name.

use std::{cell::Cell, time::Duration};

use futures::future::try_join_all;
use svcops::pb::{self, Outcome};
use tokio::time::{Instant, sleep, timeout};

use crate::{
    Result,
    apps::find_one,
    ensure::{ensure, name, ours},
    figures::at_most,
    measure::{Samples, progress},
    report::Report,
    rig::{Client, Rig, by_endpoints, definition, ensure_request, until},
};

const CALLERS: usize = 8;
const SAMPLES: u32 = 60;

/// Creation, a wait that succeeds, one that is abandoned, one that times out and is explained, and deletion.
async fn life(client: &Client, namespace: &str, n: usize) -> Result {
    let name = name(n);
    let wait = async |seconds: f64| {
        let timeout = Duration::from_secs_f64(seconds).try_into().ok();
        client
            .clone()
            .await_ready(pb::AwaitReadyRequest {
                namespace: namespace.into(),
                name: name.clone(),
                timeout,
                policy: by_endpoints(),
            })
            .await
    };
    ensure(client, ensure_request(namespace, &name, 8080), Outcome::Created).await?;
    wait(60.0).await?;
    // A wait can be answered from its own read, before the index has the Service.
    until("it is indexed", async || Ok(find_one(client, namespace, n, true).await.is_ok())).await?;

    let source = Some(pb::ensure_service_request::Source::Service(definition(&name, "wbe", 8080)));
    let allow = vec!["NO_READY_PODS".into()];
    let typo = pb::EnsureServiceRequest { source, allow, ..ensure_request(namespace, &name, 8080) };
    ensure(client, typo, Outcome::Updated).await?;
    if timeout(Duration::from_millis(20), wait(60.0)).await.is_ok() || wait(0.05).await.is_ok() {
        return Err("a Service with no Pods was ready".into());
    }
    let request = pb::DeleteAppServicesRequest { namespace: namespace.into(), app: name.clone(), ..Default::default() };
    Ok(client.clone().delete_app_services(request).await.map(drop)?)
}

pub async fn run(rig: &Rig, report: &mut Report) -> Result {
    let (namespace, svcops, client) = ours(rig, 0).await?;
    rig.pod(&namespace).await?;
    rig.set_ready(&namespace, true).await?;
    let (work, started, lives) = (format!("{} s of churn", rig.size.churn.as_secs()), Instant::now(), Cell::new(0));

    let caller = async |_| {
        while started.elapsed() < rig.size.churn {
            life(&client, &namespace, lives.replace(lives.get() + 1)).await?;
        }
        Result::Ok(())
    };
    let sample = async {
        let mut memory = Vec::new();
        for _ in 0..SAMPLES {
            sleep(rig.size.churn / SAMPLES).await;
            memory.push(svcops.resident_mib()?);
            progress(&format!("{work}: {} s, {:.1} MiB", started.elapsed().as_secs(), memory[memory.len() - 1]));
        }
        Result::Ok(memory)
    };
    let (_, memory) = tokio::try_join!(try_join_all((0..CALLERS).map(caller)), sample)?;
    let fifths: Vec<f64> = memory.chunks(memory.len() / 5).map(|fifth| Samples(fifth.into()).median()).collect();
    let listed: Vec<String> = fifths.iter().map(|mib| format!("{mib:.1}")).collect();
    report.figures.add(
        &work,
        format!("{} MiB resident in each fifth of the time, over {} Services' lives", listed.join(", "), lives.get()),
        [at_most(4.0, "MiB of growth", fifths[4] - fifths[0])],
    );
    Ok(())
}
