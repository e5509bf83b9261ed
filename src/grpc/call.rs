//! What a call's metadata says: who is calling, and until when.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{
    call::{Call, Token},
    model::error::{Error, Reason, Result},
    shares::Tenant,
};

/// What a call with no deadline gets, besides the time that it asks to wait.
const DEFAULT_TIME: Duration = Duration::from_secs(30);
/// An answer is sent this long before the caller's deadline, or a tenth of the time before it if that is less. Any
/// later, and the caller would see a bare timeout instead of the reason.
const MARGIN: Duration = Duration::from_millis(250);

/// Whose rights a call is made with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Auth {
    /// svcops acts with its own credentials for whoever can connect.
    Gateway,
    /// Each call's bearer token goes to the API server.
    Caller,
}

/// `tenant` is who the connection says is calling. A token may later prove to be someone else's.
pub fn read(headers: &http::HeaderMap, auth: Auth, tenant: Tenant) -> Result<Call> {
    let header = |key: &str| headers.get(key)?.to_str().ok();
    let token = match auth {
        Auth::Gateway => None,
        Auth::Caller => Some(header("authorization").and_then(bearer).ok_or_else(|| {
            Error::new(
                Reason::BadCredentials,
                "send a Kubernetes token in the metadata, as \"authorization: Bearer <token>\"",
            )
        })?),
    };
    let timeout = header("grpc-timeout").and_then(grpc_timeout);
    let time = timeout.map_or(DEFAULT_TIME, |time| time - MARGIN.min(time / 10));
    Ok(Call {
        token,
        tenant,
        ticket: Arc::default(),
        deadline: Instant::now() + time,
        is_default_deadline: timeout.is_none(),
        trace_headers: None,
        effects: None,
    })
}

fn bearer(header: &str) -> Option<Token> {
    let (scheme, token) = header.split_once(' ')?;
    Token::new(token.trim()).filter(|_| scheme.eq_ignore_ascii_case("bearer"))
}

fn grpc_timeout(header: &str) -> Option<Duration> {
    let (digits, unit) = header.split_at_checked(header.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    // More than a day is as good as for ever, and cannot overflow an `Instant`.
    Some(unit.saturating_mul(digits.parse().ok()?).min(Duration::from_secs(86_400)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_word_after_bearer_is_a_token() {
        assert_eq!(bearer("bearer abc.def").unwrap().expose(), "abc.def");
        for header in ["Bearer", "Bearer ", "Bearer a b", "Basic abc", "abc"] {
            assert!(bearer(header).is_none(), "{header}");
        }
        assert_eq!(format!("{:?}", bearer("Bearer secret")), "Some(Token(..))");
    }

    #[test]
    fn timeouts_are_read_in_every_unit() {
        let read =
            ["2H", "2M", "2S", "2000m", "2000000u", "99999999H"].map(|text| grpc_timeout(text).unwrap().as_secs());
        assert_eq!(read, [7200, 120, 2, 2, 2, 86_400]);
        assert_eq!(["", "S", "2", "-1S", "2s"].map(grpc_timeout), [None; 5]);
    }
}
