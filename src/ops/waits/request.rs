//! What a caller asks to have waited for, and the times that follow from it.

use std::{sync::Arc, time::Duration};

use crate::model::{
    names::{Namespace, ServiceKey},
    service::Service,
    verdict::{Policy, Set, Skips, Timing, snapshot::BackendPort},
};

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
/// The most that explaining one Service, or a set, may delay the end of a wait.
const LAST_LOOK_AT_ONE: Duration = Duration::from_secs(2);
const LAST_LOOK_AT_A_SET: Duration = Duration::from_secs(10);
/// A stream that judges by endpoints alone explains what blocks for longer than this.
const WORTH_EXPLAINING: Duration = Duration::from_secs(2);
/// A check keeps the rest of its time for the addresses.
const PART_FOR_A_CHECK: f64 = 0.8;

pub struct WaitRequest {
    pub scope: Scope,
    pub policy: Policy,
    /// `None`: the default.
    pub timeout: Option<Duration>,
}

/// What to wait for.
pub enum Scope {
    One(ServiceKey),
    /// What another operation asks about, which counts its own share of the replica.
    Subjects {
        subjects: Vec<Subject>,
        is_of_one: bool,
    },
    Set(Namespace, Box<Set>),
    Manifest {
        text: String,
        /// For the objects that name none.
        namespace: Option<Namespace>,
        skips: Arc<Skips>,
    },
}

/// The subjects of one wait are all of one sort.
#[derive(Clone)]
pub enum Subject {
    /// A Service as the cluster has it.
    Live(ServiceKey),
    /// A Service as it is given here, with no endpoints.
    Given(Box<Service>),
    /// A Service as it would be once written, with the ports that carry traffic now.
    Proposed(Box<Service>, Vec<BackendPort>),
}

impl Subject {
    pub fn key(&self) -> ServiceKey {
        match self {
            Self::Live(key) => key.clone(),
            Self::Given(service) | Self::Proposed(service, _) => service.key(),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// A wait that does not wait.
    Check,
    Await,
    Stream,
}

/// Times are counted from the start of the wait.
pub struct Plan {
    pub timing: Timing,
    /// What has not been read by then counts as failed, so that the caller still gets an answer.
    pub last_moment: Duration,
    /// If not, each list is read once, when the answer needs it.
    pub watches: bool,
}

impl Plan {
    /// `available` is the time until the caller's deadline. `looks_behind`: more than endpoints decide the verdict.
    pub fn new(mode: Mode, timeout: Duration, available: Duration, is_of_one: bool, looks_behind: bool) -> Self {
        if mode == Mode::Check {
            return Self {
                timing: Timing::default(),
                last_moment: available.mul_f64(PART_FOR_A_CHECK),
                watches: false,
            };
        }
        let (timeout, look) = (timeout.min(available), if is_of_one { LAST_LOOK_AT_ONE } else { LAST_LOOK_AT_A_SET });
        let last_look = timeout.min(available - look.min(available / 2));
        let explain_from = match mode {
            _ if looks_behind => Duration::ZERO,
            Mode::Stream => WORTH_EXPLAINING.min(last_look),
            _ => last_look,
        };
        let (timing, watches) = (Timing { explain_from, last_look, timeout }, looks_behind || mode == Mode::Stream);
        Self { timing, last_moment: available.min(timeout + look), watches }
    }
}
