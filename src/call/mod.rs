//! On whose behalf a request is made, and until when.

mod effects;
mod ticket;

use std::{fmt, sync::Arc, time::Duration};

use tokio::time::Instant;

pub use self::{effects::Effects, ticket::Ticket};
use crate::shares::Tenant;

#[derive(Clone, Debug)]
pub struct Call {
    /// `None`: with svcops' own credentials.
    pub token: Option<Token>,
    /// Whose share the call uses, and who it is in the log.
    pub tenant: Tenant,
    pub ticket: Arc<Ticket>,
    pub deadline: Instant,
    /// The caller set no deadline, so this one is svcops' own.
    pub is_default_deadline: bool,
    /// The W3C trace context to pass on.
    pub trace_headers: Option<Arc<http::HeaderMap>>,
    /// What the log says of the writes that are made with this copy of the call.
    pub effects: Option<Arc<Effects>>,
}

/// A caller's bearer token. It has no `Display`, and its `Debug` hides it.
#[derive(Clone)]
pub struct Token(Arc<str>);

/// A hash that stands for a caller in caches, so that no cache holds a token.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CallerId([u8; 32]);

impl Call {
    /// A request of svcops' own.
    pub fn own(time: Duration) -> Self {
        Self {
            token: None,
            tenant: Tenant::own(),
            ticket: Arc::default(),
            deadline: Instant::now() + time,
            is_default_deadline: false,
            trace_headers: None,
            effects: None,
        }
    }

    /// The same caller, with a deadline `time` from now.
    pub fn renewed(&self, time: Duration) -> Self {
        self.until(Instant::now() + time)
    }

    pub fn until(&self, deadline: Instant) -> Self {
        Self { deadline, is_default_deadline: false, ..self.clone() }
    }

    /// For a request that asks to wait for `time`. A deadline of svcops' own makes room for that.
    pub fn waiting(&self, time: Duration) -> Self {
        if self.is_default_deadline { self.until(self.deadline + time) } else { self.clone() }
    }

    pub fn with_effects(&self, effects: Effects) -> Self {
        Self { effects: Some(Arc::new(effects)), ..self.clone() }
    }

    pub fn remaining(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    pub fn caller(&self) -> CallerId {
        let mut id = [0; 32];
        if let Some(token) = &self.token {
            id.copy_from_slice(ring::digest::digest(&ring::digest::SHA256, token.0.as_bytes()).as_ref());
        }
        CallerId(id)
    }
}

impl fmt::Display for CallerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0[..4].iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl Token {
    /// `None` unless `text` is one word of visible ASCII. The API server treats anything else as no token at all, and
    /// would let the call in as anonymous.
    pub fn new(text: &str) -> Option<Self> {
        (!text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic())).then(|| Self(text.into()))
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}
