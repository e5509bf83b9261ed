//! Which servers the proxy variables leave alone, by Go's rules.
//!
//! kube's reader of `NO_PROXY` fails on a trailing comma, does not match subdomains, and overrides `proxy-url` too.
//! hyper-util's knows neither ports nor `*.example.com`.

use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;

/// `no_proxy` is the value of the variable. An entry that makes no sense matches nothing.
pub fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let host = server.host().unwrap_or_default();
    if host == "localhost" || ip(host).is_some_and(|ip| ip.is_loopback()) {
        return true;
    }
    let host = host.to_ascii_lowercase();
    let port = server.port_u16().unwrap_or(if server.scheme_str() == Some("https") { 443 } else { 80 });
    no_proxy.to_ascii_lowercase().split(',').any(|entry| matches(entry.trim(), &host, port))
}

fn matches(entry: &str, host: &str, port: u16) -> bool {
    if entry == "*" {
        return true;
    }
    if let Ok(network) = entry.parse::<IpNet>() {
        return ip(host).is_some_and(|ip| network.contains(&ip));
    }
    let name = match entry.rsplit_once(':') {
        // The colons of an IPv6 address do not start a port.
        Some(_) if ip(entry).is_some() => entry,
        Some((name, only_port)) if only_port.parse() == Ok(port) => name,
        Some(_) => return false,
        None => entry,
    };
    if name.is_empty() {
        return false;
    }
    if ip(host).is_some() {
        return ip(host) == ip(name);
    }
    match name.strip_prefix("*.").or(name.strip_prefix('.')) {
        Some(domain) => is_subdomain(host, domain),
        None => host == name || is_subdomain(host, name),
    }
}

fn is_subdomain(host: &str, domain: &str) -> bool {
    host.strip_suffix(domain).is_some_and(|start| start.ends_with('.'))
}

fn ip(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse::<IpAddr>().ok().map(|ip| ip.to_canonical())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (server, no_proxy, expected) in [
            ("api.example.com", "", false),
            ("localhost", "", true),
            ("LOCALHOST", "", false),
            ("127.0.0.2:6443", "", true),
            ("[::1]:6443", "", true),
            ("api.example.com", "other, *", true),
            ("api.example.com", "example.com", true),
            ("api.example.com", "a b,,/, API.Example.com ,", true),
            ("api.example.com", "ample.com", false),
            ("api.example.com", ".example.com", true),
            ("api.example.com", "*.example.com", true),
            ("example.com", ".example.com", false),
            ("api.example.com", "example.com:443", true),
            ("api.example.com:6443", "example.com:443", false),
            ("192.0.2.1:6443", "192.0.2.0/24", true),
            ("192.0.2.1:6443", "192.0.2.128/25", false),
            ("192.0.2.1:6443", "192.0.2.1:6443", true),
            ("192.0.2.1:6443", "2.1", false),
            ("[2001:db8::1]:6443", "2001:db8:0::1", true),
            ("[2001:db8::1]:6443", "[2001:db8::1]:6443", true),
            ("[2001:db8::1]:6443", "2001:db8::/32", true),
            ("[2001:db8::1]:6443", "2001:db8::2", false),
        ] {
            let url = format!("https://{server}").parse().unwrap();
            assert_eq!(is_exempt(&url, no_proxy), expected, "{server} with NO_PROXY={no_proxy}");
        }
    }
}
