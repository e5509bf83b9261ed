//! Something that svcops found out: a risk of a write, a cause of a blocker, or a warning about a verdict.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding<R> {
    pub reason: R,
    /// What it is about, as kubectl spells it: `Deployment/web`. May be empty.
    pub object: String,
    pub message: String,
}

/// A kind of finding, with a name that is API.
pub trait Named: Copy + 'static {
    const ALL: &'static [Self];

    fn name(self) -> &'static str;

    fn about(self, object: impl Into<String>, message: impl Into<String>) -> Finding<Self> {
        Finding { reason: self, object: object.into(), message: message.into() }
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
    /// What a write may break. docs/safe-writes.md explains each.
    Risk {
        LoadBalancerReleased = "LOAD_BALANCER_RELEASED",
        SourceRangesRemoved = "SOURCE_RANGES_REMOVED",
        PortRemoved = "PORT_REMOVED",
        SelectorRemoved = "SELECTOR_REMOVED",
        NoReadyPods = "NO_READY_PODS",
        StaleCopy = "STALE_COPY",
        StillManaged = "STILL_MANAGED",
    }
}
