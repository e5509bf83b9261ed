//! Something that svcops found out: a risk of a write, a cause of a blocker, or a warning about a verdict.

use std::fmt;

use k8s_openapi::jiff::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Finding<R> {
    pub reason: R,
    /// What it is about, as kubectl spells it: `Deployment/web`. May be empty.
    pub object: String,
    /// One fact a line. An indented line is a command to run.
    pub message: String,
    pub evidence: Option<Box<Evidence>>,
}

/// Where a finding shows, and since when.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Evidence {
    pub pod: String,
    pub container: String,
    pub since: Option<Timestamp>,
    /// The run whose log would say more.
    pub failed_run: Option<FailedRun>,
    /// The end of that log. It may hold secrets, so it is never part of a message.
    pub log: Vec<String>,
}

/// One run of a container.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FailedRun {
    pub pod_uid: String,
    /// The first is 1.
    pub number: i64,
    /// Whether a later run has been started or scheduled, so that this one's log is the previous one.
    pub is_previous: bool,
}

impl<R> Finding<R> {
    pub fn since(mut self, since: Option<Timestamp>) -> Self {
        self.evidence.get_or_insert_default().since = since;
        self
    }
}

/// A kind of finding, with a name that is API.
pub trait Named: Copy + 'static {
    const ALL: &'static [Self];

    fn name(self) -> &'static str;

    fn about(self, object: impl Into<String>, message: impl Into<String>) -> Finding<Self> {
        Finding { reason: self, object: object.into(), message: message.into(), evidence: None }
    }

    fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|reason| reason.name() == name)
    }
}

impl<R: Named> fmt::Display for Finding<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.reason.name(), self.message)
    }
}

/// Defines an enum that is `Named`.
macro_rules! named {
    ($(#[$attribute:meta])* $enum:ident { $($variant:ident = $name:literal,)* }) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $enum { $($variant,)* }

        impl std::fmt::Display for $enum {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str($crate::model::finding::Named::name(*self))
            }
        }

        impl $crate::model::finding::Named for $enum {
            const ALL: &'static [Self] = &[$(Self::$variant,)*];

            fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }
    };
}
pub(super) use named;

named! {
    /// What a write may break. docs/changes.md explains each.
    Risk {
        LoadBalancerReleased = "LOAD_BALANCER_RELEASED",
        SourceRangesRemoved = "SOURCE_RANGES_REMOVED",
        MadePublic = "MADE_PUBLIC",
        TrafficPolicyChanged = "TRAFFIC_POLICY_CHANGED",
        PortRemoved = "PORT_REMOVED",
        PortRenamed = "PORT_RENAMED",
        SelectorRemoved = "SELECTOR_REMOVED",
        NoReadyPods = "NO_READY_PODS",
        CapacityLost = "CAPACITY_LOST",
        ForeignEndpoints = "FOREIGN_ENDPOINTS",
        RouteBroken = "ROUTE_BROKEN",
        StaleCopy = "STALE_COPY",
        StillManaged = "STILL_MANAGED",
    }
}

named! {
    /// The root of a blocker. docs/diagnosis.md explains each.
    Cause {
        ScaledToZero = "SCALED_TO_ZERO",
        PodsNotCreated = "PODS_NOT_CREATED",
        SelectorNearMiss = "SELECTOR_NEAR_MISS",
        PodsInOtherNamespace = "PODS_IN_OTHER_NAMESPACE",
        Unschedulable = "UNSCHEDULABLE",
        VolumePending = "VOLUME_PENDING",
        MountFailed = "MOUNT_FAILED",
        ImagePull = "IMAGE_PULL",
        ConfigError = "CONFIG_ERROR",
        Crashing = "CRASHING",
        Initializing = "INITIALIZING",
        ProbeFailing = "PROBE_FAILING",
        ReadinessGate = "READINESS_GATE",
        LoadBalancerRefused = "LOAD_BALANCER_REFUSED",
        Evicted = "EVICTED",
        HookFailed = "HOOK_FAILED",
        StalePod = "STALE_POD",
        NodeLost = "NODE_LOST",
        JobFailed = "JOB_FAILED",
        RolloutAborted = "ROLLOUT_ABORTED",
        NotListening = "NOT_LISTENING",
        ServerError = "SERVER_ERROR",
    }
}

named! {
    /// What READY would hide. docs/diagnosis.md explains each.
    Warning {
        SomePodsNotReady = "SOME_PODS_NOT_READY",
        NoEndpoints = "NO_ENDPOINTS",
        ForeignEndpoints = "FOREIGN_ENDPOINTS",
        LoadBalancerIpMismatch = "LOAD_BALANCER_IP_MISMATCH",
        TargetPortUnresolved = "TARGET_PORT_UNRESOLVED",
        OtherServiceProxy = "OTHER_SERVICE_PROXY",
        ExternalNameIsIp = "EXTERNAL_NAME_IS_IP",
        ExternalNamePortUnmapped = "EXTERNAL_NAME_PORT_UNMAPPED",
        NoMatchingPods = "NO_MATCHING_PODS",
        Idle = "IDLE",
        RolloutIncomplete = "ROLLOUT_INCOMPLETE",
        Restarting = "RESTARTING",
        TargetPortUndeclared = "TARGET_PORT_UNDECLARED",
        SeveralWorkloads = "SEVERAL_WORKLOADS",
        NetworkPolicyDenies = "NETWORK_POLICY_DENIES",
        LocalTrafficPolicy = "LOCAL_TRAFFIC_POLICY",
        TargetPortAmbiguous = "TARGET_PORT_AMBIGUOUS",
        ExternalIpShared = "EXTERNAL_IP_SHARED",
        RouteBroken = "ROUTE_BROKEN",
        NoRouteAddress = "NO_ROUTE_ADDRESS",
        RoutesNotRead = "ROUTES_NOT_READ",
        NotListening = "NOT_LISTENING",
        ServerError = "SERVER_ERROR",
        NotProbed = "NOT_PROBED",
        NotReached = "NOT_REACHED",
        InspectionIncomplete = "INSPECTION_INCOMPLETE",
    }
}

impl Cause {
    /// Whether waiting cannot cure it.
    pub fn is_final(self) -> bool {
        matches!(self, Self::JobFailed | Self::RolloutAborted)
    }

    /// Whether waiting is unlikely to cure it.
    pub fn needs_a_person(self) -> bool {
        self.is_final()
            || matches!(
                self,
                Self::PodsNotCreated
                    | Self::SelectorNearMiss
                    | Self::PodsInOtherNamespace
                    | Self::ImagePull
                    | Self::ConfigError
                    | Self::Crashing
                    | Self::Evicted
                    | Self::HookFailed
                    | Self::StalePod
                    | Self::NotListening
                    | Self::ServerError
            )
    }
}

impl Warning {
    /// The others say only that something was not found out, which a policy cannot change.
    pub fn may_block(self) -> bool {
        !matches!(self, Self::InspectionIncomplete | Self::RoutesNotRead | Self::NotReached)
    }
}
