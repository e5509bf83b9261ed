//! `svcops apply`: EnsureAppServices. With `--wait` that is a cutover, and then a wait for the whole release.

use std::{path::PathBuf, time::Duration};

use clap::{ArgGroup, Args};
use futures::future::OptionFuture;
use tokio::time::Instant;

use super::{
    connect::{self, ANSWER_TIME, Client, Connection},
    exit::Exit,
    failure::{Failure, Result},
    files::{Manifests, Purpose},
    flags::{self, SchemeFlag},
    render::{output::Output, results},
    run::Run,
    steps::Steps,
    wait::WaitFlags,
};
use crate::{model::error::Reason, pb};

pub const EXAMPLES: &str = "\
Examples:
  svcops apply -f services.yaml --app shop --wait
  svcops apply -f green.yaml --app shop --wait --revert-within 2m
  svcops apply -f deploy/ --app shop --prune --allow PORT_REMOVED

Only Services are applied. Other kinds in the files are left to kubectl or Helm.";

/// Added to the deadline: each Service may take a dry run and a write, on a cluster that throttles.
const TIME_PER_SERVICE: Duration = Duration::from_secs(1);
/// The wait for the release gets this long, however much of the timeout the cutover has used.
const LAST_WAIT: Duration = Duration::from_secs(5);
const WAIT_FLAGS: [&str; 16] = [
    "timeout",
    "fail_fast",
    "no_rollout",
    "settle",
    "min_ready",
    "skip_load_balancer",
    "block_on",
    "log_lines",
    "workloads",
    "skip",
    "allow_idle",
    "strict",
    "routes",
    "probe",
    "reach",
    "reach_kind",
];

#[derive(Args)]
#[command(group(ArgGroup::new("waiting").args(WAIT_FLAGS).multiple(true).requires("wait")))]
pub struct Apply {
    #[command(flatten)]
    ensure: EnsureFlags,
    /// Go ahead despite this risk, such as PORT_REMOVED; repeatable
    #[arg(long, value_name = "RISK", value_delimiter = ',', value_parser = flags::reason)]
    allow: Vec<String>,
    /// Have the cluster check the writes, but make none
    #[arg(long)]
    dry_run: bool,
    /// Wait for new Pods before switching to them, and then until the Services are ready
    #[arg(long, conflicts_with = "dry_run")]
    wait: bool,
    /// Switch back if the new Pods fail within this time [default: never]
    #[arg(long, value_name = "TIME", requires = "wait", value_parser = flags::duration)]
    revert_within: Option<Duration>,
    #[command(flatten)]
    wait_flags: WaitFlags,
}

/// What `apply` and `diff` share.
#[derive(Args)]
pub struct EnsureFlags {
    /// A manifest, a folder of them, or - for standard input; repeatable
    #[arg(short, long, value_name = "PATH", required = true)]
    filename: Vec<PathBuf>,
    /// Read the folders inside a folder too
    #[arg(short = 'R', long)]
    recursive: bool,
    /// The app that the Services belong to
    #[arg(long, value_parser = flags::not_empty)]
    app: String,
    #[command(flatten)]
    scheme: SchemeFlag,
    /// Delete the app's Services that are not in the files
    #[arg(long)]
    prune: bool,
    /// Take over Services that are someone else's
    #[arg(long)]
    adopt: bool,
    /// Delete and create a Service where an immutable field must change
    #[arg(long)]
    recreate: bool,
    /// Leave this field, such as spec.externalIPs, as it is in the cluster; repeatable
    #[arg(long, value_name = "PATH")]
    keep: Vec<String>,
}

impl Run for Apply {
    async fn run(self, connection: &Connection, output: &Output) -> Result<Exit> {
        let manifests = self.ensure.read(connection).await?;
        let release = manifests.release(&self.wait_flags.members)?;
        let watched = if self.wait { release.namespaces.iter().collect() } else { Vec::new() };
        let client = connection.client(watched).await?;
        let request = pb::EnsureAppServicesRequest {
            allow: self.allow.clone(),
            dry_run: self.dry_run,
            ..self.ensure.request(&manifests)
        };
        if !self.wait {
            let response = ensure(&client, || request.clone(), Duration::ZERO, &manifests, output).await?;
            output.result(&response, results::outcomes(&response.results, self.dry_run));
            return Ok(Exit::Yes);
        }

        let (flags, watch) = (&self.wait_flags, self.revert_within.unwrap_or_default());
        let end = Instant::now() + flags.timeout;
        // The wait below covers the Services that are not switched, and shows each as it goes. But a prune must come after them.
        let left_for_later = (!self.ensure.prune).then(|| "Service".to_owned());
        let with_cutover = || pb::EnsureAppServicesRequest {
            cutover: Some(pb::Cutover {
                timeout: connect::time_left(end),
                policy: Some(release.policy(flags.policy())),
                revert_within: self.revert_within.and_then(flags::proto),
                skip: release.set.skip.iter().cloned().chain(left_for_later.clone()).collect(),
            }),
            ..request.clone()
        };
        let steps = Steps::of(&with_cutover(), &client, output).await;
        let response = tokio::select! {
            response = ensure(&client, with_cutover, flags.timeout + watch, &manifests, output) => response,
            Some(never) = OptionFuture::from(steps.map(Steps::show)) => match never {},
        };
        let mut response = response.map_err(|failure| flags.explain_cutover(failure, &release, output))?;
        response.results.iter_mut().for_each(|result| result.readiness = None);
        output.result(&response, results::outcomes(&response.results, false));
        flags.wait(&client, &release, (end + watch).max(Instant::now() + LAST_WAIT.min(flags.timeout)), output).await
    }
}

impl EnsureFlags {
    pub async fn read(&self, connection: &Connection) -> Result<Manifests> {
        let manifests = Manifests::read(self.filename.clone(), self.recursive, Purpose::Write, connection).await?;
        match manifests.empty_file() {
            Some(file) if self.prune => Err(Failure::new(format!(
                "{file}: it is empty, and --prune would delete any Services that it was meant to hold"
            ))),
            _ => Ok(manifests),
        }
    }

    pub fn request(&self, manifests: &Manifests) -> pb::EnsureAppServicesRequest {
        pb::EnsureAppServicesRequest {
            namespace: manifests.default_namespace(),
            all_namespaces: true,
            manifest: manifests.text(),
            app: self.app.clone(),
            label_scheme: self.scheme.number(),
            prune: self.prune,
            adopt: self.adopt,
            recreate: self.recreate,
            keep: self.keep.clone(),
            ..Default::default()
        }
    }
}

/// `waiting` is the time that the request asks to wait.
pub async fn ensure(
    client: &Client,
    request: impl Fn() -> pb::EnsureAppServicesRequest,
    waiting: Duration,
    manifests: &Manifests,
    output: &Output,
) -> Result<pb::EnsureAppServicesResponse> {
    let time = waiting + 2 * ANSWER_TIME + TIME_PER_SERVICE.mul_f64(manifests.service_count() as f64);
    let call = client.call(time, request, async |mut api, request| api.ensure_app_services(request).await);
    let mut response = call.await.map_err(|failure| {
        failure
            .hint_for(Reason::InvalidManifest, manifests.legend())
            .hint_for(Reason::NotOwned, "svcops diff --adopt shows what taking it over would change")
            .hint_for(Reason::ImmutableField, "svcops diff --recreate shows what re-creating it may break")
    })?;
    for result in &mut response.results {
        let unsaid: Vec<String> = (manifests.warnings(&result.namespace, &result.name))
            .filter(|warning| !result.warnings.contains(warning))
            .cloned()
            .collect();
        result.warnings.extend(unsaid);
    }
    response.warnings.iter().for_each(|warning| output.warn(warning));
    Ok(response)
}
