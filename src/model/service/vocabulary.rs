//! The words that Kubernetes allows in a spec's fields.
//!
//! Each enum has an `Other` variant for a word that svcops does not know. Without it, one Service from a newer cluster
//! would make a whole list unreadable. Validation refuses `Other` in what a caller sends.

use serde::{Deserialize, Serialize};

pub trait Vocabulary {
    /// The words that svcops knows.
    const KNOWN: &'static [&'static str];

    fn as_str(&self) -> &str;
}

macro_rules! vocabulary {
    ($(#[$attribute:meta])* $name:ident { $($(#[$mark:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$attribute])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
        #[serde(from = "String")]
        pub enum $name {
            $($(#[$mark])* $variant,)*
            Other(String),
        }

        impl Vocabulary for $name {
            const KNOWN: &'static [&'static str] = &[$($word,)*];

            fn as_str(&self) -> &str {
                match self {
                    $(Self::$variant => $word,)*
                    Self::Other(word) => word,
                }
            }
        }

        impl From<String> for $name {
            fn from(word: String) -> Self {
                match word.as_str() {
                    $($word => Self::$variant,)*
                    _ => Self::Other(word),
                }
            }
        }

        impl Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.as_str())
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(self.as_str())
            }
        }
    };
}

vocabulary! {
    #[derive(Default)]
    ServiceType {
        #[default]
        ClusterIp = "ClusterIP",
        NodePort = "NodePort",
        LoadBalancer = "LoadBalancer",
        ExternalName = "ExternalName",
    }
}

vocabulary! {
    #[derive(Default)]
    Protocol {
        #[default]
        Tcp = "TCP",
        Udp = "UDP",
        Sctp = "SCTP",
    }
}

vocabulary! {
    #[derive(Default)]
    SessionAffinity {
        #[default]
        None = "None",
        ClientIp = "ClientIP",
    }
}

vocabulary! {
    TrafficPolicy {
        Cluster = "Cluster",
        Local = "Local",
    }
}

vocabulary! {
    IpFamily {
        V4 = "IPv4",
        V6 = "IPv6",
    }
}

vocabulary! {
    IpFamilyPolicy {
        SingleStack = "SingleStack",
        PreferDualStack = "PreferDualStack",
        RequireDualStack = "RequireDualStack",
    }
}

impl From<std::net::IpAddr> for IpFamily {
    fn from(ip: std::net::IpAddr) -> Self {
        if ip.is_ipv4() { Self::V4 } else { Self::V6 }
    }
}

impl IpFamily {
    pub fn of(ip: &str) -> Self {
        if ip.contains(':') { Self::V6 } else { Self::V4 }
    }
}
