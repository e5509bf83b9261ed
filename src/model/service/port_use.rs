//! What a port is for, as far as its names and numbers tell.

use super::{Port, Protocol};

const METRICS: [&str; 7] = ["metrics", "metric", "prometheus", "prom", "exporter", "telemetry", "monitoring"];
const STATISTICS: [&str; 3] = ["stats", "statistics", "statsd"];
/// A name that begins with one of these outweighs a number that is usual for HTTP.
const OTHER_PROTOCOLS: [&str; 7] = ["grpc", "tcp", "tls", "ssh", "mysql", "postgres", "redis"];
const REDIS_NAMES: [&str; 3] = ["redis", "valkey", "sentinel"];
const REDIS_NUMBERS: [i32; 2] = [6379, 26379];
/// SSH, SMTP, SQL Server, ZooKeeper, MySQL, NATS, PostgreSQL, AMQP, Cassandra, Kafka, memcached and MongoDB.
const OTHER_NUMBERS: [i32; 12] = [22, 25, 1433, 2181, 3306, 4222, 5432, 5672, 9042, 9092, 11211, 27017];
const HTTP_NUMBERS: [i32; 4] = [80, 3000, 8000, 8080];
const HTTPS_NUMBERS: [i32; 2] = [443, 8443];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scheme {
    Https,
    Http,
}

impl Scheme {
    pub fn name(self) -> &'static str {
        if self == Self::Https { "https" } else { "http" }
    }

    pub fn usual_port(self) -> i32 {
        if self == Self::Https { 443 } else { 80 }
    }

    /// The one that a port's `appProtocol`, or else the start of its name, spells out.
    pub fn declared_by(app_protocol: &str, port_name: &str) -> Option<Self> {
        let word = if app_protocol.is_empty() { port_name.split('-').next()? } else { app_protocol };
        [Self::Http, Self::Https].into_iter().find(|scheme| word.eq_ignore_ascii_case(scheme.name()))
    }
}

/// Whether the name of a port, or of its target, says that it is for metrics or statistics.
pub fn names_a_side_port(name: &str) -> bool {
    name.split('-').any(|word| METRICS.contains(&word) || STATISTICS.contains(&word))
}

impl Port {
    fn is_named_after(&self, words: &[&str]) -> bool {
        let names = [Some(self.name.as_str()), self.target_name()];
        names.into_iter().flatten().flat_map(|name| name.split('-')).any(|word| words.contains(&word))
    }

    /// Whether its name, or its target's, says that it is there to be scraped.
    pub fn is_for_metrics(&self) -> bool {
        self.is_named_after(&METRICS)
    }

    /// Whether the Service's clients are unlikely to want it.
    pub fn is_on_the_side(&self) -> bool {
        names_a_side_port(&self.name)
            || self.target_name().is_some_and(names_a_side_port)
            || self.protocol != Protocol::Tcp
    }

    fn has_number_among(&self, numbers: &[i32]) -> bool {
        numbers.contains(&self.port) || self.target_number().is_some_and(|target| numbers.contains(&target))
    }

    /// Whether its name or number says Redis or Valkey, which log a GET as an attack.
    pub fn is_for_redis(&self) -> bool {
        self.scheme().is_none() && (self.is_named_after(&REDIS_NAMES) || self.has_number_among(&REDIS_NUMBERS))
    }

    /// Whether it is known not to speak HTTP. Of a port with an unusual number and no telling name, neither is known.
    pub fn speaks_another_protocol(&self) -> bool {
        let says_so = self.app_protocol.is_some()
            || self.is_named_after(&OTHER_PROTOCOLS)
            || self.has_number_among(&OTHER_NUMBERS);
        self.is_for_redis() || (self.scheme().is_none() && says_so)
    }

    pub fn declared_scheme(&self) -> Option<Scheme> {
        Scheme::declared_by(self.app_protocol.as_deref().unwrap_or_default(), &self.name)
    }

    /// `None` unless it speaks HTTP, by its `appProtocol`, name or number.
    pub fn scheme(&self) -> Option<Scheme> {
        if self.protocol != Protocol::Tcp {
            return None;
        }
        let by_number = |number| match number {
            _ if HTTP_NUMBERS.contains(&number) => Some(Scheme::Http),
            _ => HTTPS_NUMBERS.contains(&number).then_some(Scheme::Https),
        };
        self.declared_scheme().or_else(|| match self.app_protocol.as_deref() {
            Some("kubernetes.io/h2c" | "kubernetes.io/ws") => Some(Scheme::Http),
            Some("kubernetes.io/wss") => Some(Scheme::Https),
            Some(_) => None,
            None if self.is_named_after(&["https"]) => Some(Scheme::Https),
            None if self.is_named_after(&["http"]) => Some(Scheme::Http),
            None if self.name.split('-').next().is_some_and(|word| OTHER_PROTOCOLS.contains(&word)) => None,
            None => (by_number(self.port).or_else(|| by_number(self.target_number()?)))
                .or((self.is_named_after(&["web", "www", "ui"]) || self.is_for_metrics()).then_some(Scheme::Http)),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_port_speaks_http_by_its_app_protocol_then_its_name_and_then_its_number() {
        for (port, expected) in [
            (json!({"port": 80}), Some("http")),
            (json!({"port": 9000, "targetPort": 8443}), Some("https")),
            (json!({"port": 443, "name": "http-api"}), Some("http")),
            (json!({"port": 443, "name": "web"}), Some("https")),
            (json!({"port": 9000, "name": "admin-http"}), Some("http")),
            (json!({"port": 9000, "targetPort": "http"}), Some("http")),
            (json!({"port": 9121, "name": "metrics"}), Some("http")),
            (json!({"port": 9000, "appProtocol": "kubernetes.io/wss"}), Some("https")),
            (json!({"port": 80, "name": "http", "appProtocol": "mysql"}), None),
            (json!({"port": 8080, "name": "grpc"}), None),
            (json!({"port": 443, "name": "https", "protocol": "UDP"}), None),
            (json!({"port": 5432}), None),
        ] {
            let scheme = serde_json::from_value::<Port>(port.clone()).unwrap().scheme();
            assert_eq!(scheme.map(Scheme::name), expected, "{port}");
        }
    }
}
