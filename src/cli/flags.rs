//! Flags that several commands share.

use std::time::Duration;

use clap::{Args, ValueEnum};

use crate::{
    model::{limits, reach::HttpPath},
    pb,
};

const USUAL_LOG_LINES: i32 = 5;

pub type Label = (String, String);

#[derive(Args)]
pub struct SchemeFlag {
    /// Which labels mark the app's Services [default: svcops/app=APP]
    #[arg(long, value_name = "SCHEME", requires = "app")]
    label_scheme: Option<Scheme>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Scheme {
    Juju,
    JujuLegacy,
}

impl SchemeFlag {
    pub fn number(&self) -> i32 {
        let scheme = match self.label_scheme {
            None => pb::LabelScheme::Unspecified,
            Some(Scheme::Juju) => pb::LabelScheme::Juju,
            Some(Scheme::JujuLegacy) => pb::LabelScheme::JujuLegacy,
        };
        scheme.into()
    }
}

/// What "ready" means.
#[derive(Args)]
pub struct PolicyFlags {
    /// How many ready endpoints each port needs [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(0..))]
    min_ready: Option<i32>,
    /// Do not require a LoadBalancer's address
    #[arg(long)]
    skip_load_balancer: bool,
    /// Count this warning, such as SOME_PODS_NOT_READY, as not ready; repeatable
    #[arg(long, value_name = "WARNING", value_delimiter = ',', value_parser = reason)]
    block_on: Vec<String>,
    /// How many lines of what a failing container wrote to show [default: 5 on a terminal, else 0]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(0..=limits::LOG_LINES as i64))]
    log_lines: Option<i32>,
    /// Judge by endpoints alone, at once: any ready Pod is enough
    #[arg(long, conflicts_with_all = ["workloads", "strict"])]
    pub no_rollout: bool,
    /// How long Pods must have been ready; 0 for no time at all [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    settle: Option<Duration>,
    /// Ask the Pods whether they listen, through the API server [default: true]
    #[arg(long, value_name = "BOOL", require_equals = true, num_args = 0..=1, default_missing_value = "true")]
    probe: Option<bool>,
    /// Connect to each Service's address from here, or from the --server; with a path, GET it
    #[arg(long, value_name = "PATH", require_equals = true, value_parser = HttpPath::new)]
    reach: Option<Option<HttpPath>>,
    /// Which of its addresses to reach [default: the one that is shown]
    #[arg(long, value_name = "KIND", requires = "reach", hide_short_help = true)]
    reach_kind: Option<ReachKind>,
}

#[derive(Clone, Copy, ValueEnum)]
enum ReachKind {
    ClusterDns,
    ClusterIp,
    NodePort,
    LoadBalancer,
    ExternalIp,
    ExternalName,
}

impl From<ReachKind> for pb::AddressKind {
    fn from(kind: ReachKind) -> Self {
        match kind {
            ReachKind::ClusterDns => Self::ClusterDns,
            ReachKind::ClusterIp => Self::ClusterIp,
            ReachKind::NodePort => Self::NodePort,
            ReachKind::LoadBalancer => Self::LoadBalancer,
            ReachKind::ExternalIp => Self::ExternalIp,
            ReachKind::ExternalName => Self::ExternalName,
        }
    }
}

impl PolicyFlags {
    /// What a container wrote can hold secrets, so by default it is shown only to a person. Some CI systems have terminals.
    fn log_lines(&self) -> i32 {
        let is_ci = std::env::var_os("CI").is_some_and(|value| !value.is_empty() && value != "false");
        self.log_lines.unwrap_or(if console::user_attended() && !is_ci { USUAL_LOG_LINES } else { 0 })
    }

    /// How to get what the failing containers wrote, unless the user has it or has chosen not to.
    pub fn hint_for_logs(&self) -> Option<String> {
        (self.log_lines.is_none() && self.log_lines() == 0)
            .then(|| format!("--log-lines {USUAL_LOG_LINES} shows what the container wrote, which may hold secrets"))
    }

    pub fn policy(&self) -> pb::ReadinessPolicy {
        let reach = |path: &Option<HttpPath>| pb::Reach {
            kind: self.reach_kind.map_or(pb::AddressKind::Unspecified, Into::into).into(),
            http_path: path.as_ref().map_or("", HttpPath::as_str).into(),
        };
        pb::ReadinessPolicy {
            min_ready_endpoints: self.min_ready,
            skip_load_balancer: self.skip_load_balancer,
            block_on: self.block_on.clone(),
            inspect: self.no_rollout.then_some(false),
            settle: self.settle.and_then(proto),
            log_lines: self.log_lines(),
            probe: self.probe,
            reach: self.reach.as_ref().map(reach),
            routes: !self.no_rollout,
            ..Default::default()
        }
    }
}

/// To the API an empty text is no text, so `--app "$UNSET"` would mean the whole namespace.
pub fn not_empty(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Err("it is empty") } else { Ok(text.into()) }
}

/// A Service's name, alone or as `kubectl get -o name` prints it.
pub fn name(text: &str) -> Result<String, &'static str> {
    if text.starts_with('/') {
        return Err("it is no name; a path to reach goes after an equals sign, as in --reach=/healthz");
    }
    not_empty(["service/", "services/", "svc/"].iter().find_map(|kind| text.strip_prefix(kind)).unwrap_or(text))
}

pub fn label(text: &str) -> Result<Label, &'static str> {
    match text.split_once("==").or(text.split_once('=')) {
        Some((key, value)) if !key.ends_with('!') => Ok((key.trim().into(), value.trim().into())),
        _ => Err("only KEY=VALUE is supported"),
    }
}

/// The API's spelling of a risk or a warning.
pub fn reason(text: &str) -> Result<String, &'static str> {
    not_empty(&text.trim().to_ascii_uppercase().replace('-', "_"))
}

pub fn duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(time) if time > limits::TIMEOUT => {
            Err(format!("the most is {}", humantime::format_duration(limits::TIMEOUT)))
        }
        Ok(time) => Ok(time),
        Err(_) => Err("expected a time with its unit, such as 90s or 5m".into()),
    }
}

pub fn proto(time: Duration) -> Option<prost_types::Duration> {
    time.try_into().ok()
}
