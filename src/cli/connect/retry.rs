//! The retry policy of the published service config. tonic reads no service config, so it is followed here.

use std::{error::Error, time::Duration};

use serde::{Deserialize, Deserializer};
use tonic::{Code, Status};
use tonic_types::StatusExt;

const SERVICE_CONFIG: &str = include_str!("../../../proto/svcops/v1/service_config.json");

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RetryPolicy {
    pub max_attempts: u32,
    #[serde(deserialize_with = "duration")]
    initial_backoff: Duration,
    #[serde(deserialize_with = "duration")]
    max_backoff: Duration,
    backoff_multiplier: f64,
    retryable_status_codes: Vec<String>,
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let time: prost_types::Duration = String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)?;
    time.try_into().map_err(serde::de::Error::custom)
}

impl RetryPolicy {
    pub fn published() -> serde_json::Result<Self> {
        let config: serde_json::Value = serde_json::from_str(SERVICE_CONFIG)?;
        Self::deserialize(&config["methodConfig"][0]["retryPolicy"])
    }

    pub fn without_unavailable(mut self) -> Self {
        self.retryable_status_codes.retain(|name| !is_named(Code::Unavailable, name));
        self
    }

    /// How long to pause after this many failures in a row, or `None` if the call is not to be repeated.
    pub fn pause(&self, status: &Status, failures: u32) -> Option<Duration> {
        // Other gRPC libraries report a broken connection as UNAVAILABLE. tonic gives it various codes, and a source.
        let code = if status.source().is_some() { Code::Unavailable } else { status.code() };
        // Whatever its code, an error with a RetryInfo will pass.
        let asked_for = status.get_details_retry_info().and_then(|info| info.retry_delay);
        if asked_for.is_none() && !self.retryable_status_codes.iter().any(|name| is_named(code, name)) {
            return None;
        }
        let grown = self.initial_backoff.as_secs_f64() * self.backoff_multiplier.powf(f64::from(failures) - 1.0);
        let backoff = grown.min(self.max_backoff.as_secs_f64()) * (0.8 + 0.4 * fastrand::f64());
        Some(Duration::from_secs_f64(backoff).max(asked_for.unwrap_or_default()))
    }
}

/// Whether `name` is the code as a service config spells it, such as "RESOURCE_EXHAUSTED".
fn is_named(code: Code, name: &str) -> bool {
    format!("{code:?}").eq_ignore_ascii_case(&name.replace('_', ""))
}

#[cfg(test)]
mod tests {
    use tonic_types::ErrorDetails;

    use super::*;

    #[test]
    fn only_what_may_pass_is_repeated_and_no_sooner_than_the_server_asks() {
        let policy = RetryPolicy::published().unwrap();
        let pause = |status: Status, failures| policy.pause(&status, failures).map(|pause| pause.as_millis());
        assert!(matches!(pause(Status::unavailable(""), 1), Some(199..=300)));
        assert!(matches!(pause(Status::aborted(""), 2), Some(399..=600)));
        assert!(matches!(pause(Status::unavailable(""), 5_000), Some(1_599..=2_400)));
        assert!(pause(Status::from_error(std::io::Error::other("reset").into()), 1).is_some());
        let later = ErrorDetails::with_retry_info(Some(Duration::from_secs(7)));
        assert_eq!(pause(Status::with_error_details(Code::ResourceExhausted, "", later), 1), Some(7_000));
        for code in [Code::DeadlineExceeded, Code::ResourceExhausted, Code::FailedPrecondition, Code::Internal] {
            assert_eq!(pause(Status::new(code, ""), 1), None, "{code:?}");
        }
    }
}
