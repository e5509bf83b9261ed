//! The address of a server or a proxy.

use tower::BoxError;

/// As in Go, an address with no scheme is plain HTTP.
///
/// No error repeats the text, which may hold a password.
pub fn parse_url(text: &str, schemes: &[&str]) -> Result<http::Uri, BoxError> {
    const LONGEST: usize = 2_000;
    if text.len() > LONGEST {
        return Err(format!("it is longer than {LONGEST} bytes").into());
    }
    let url = if text.contains("://") { text.parse() } else { format!("http://{text}").parse() };
    let url: http::Uri = url.map_err(|error| format!("it is not a URL ({error})"))?;
    if !url.scheme_str().is_some_and(|scheme| schemes.contains(&scheme)) {
        return Err(format!("its scheme must be one of {}", schemes.join(", ")).into());
    }
    let host = url.host().filter(|host| !host.is_empty()).ok_or("it has no host")?;
    // `Uri` takes a bad port for none, and would connect to whatever is on the default port.
    let address = url.authority().map_or("", |authority| authority.as_str()).trim_end_matches(':');
    if url.port().is_none() && !address.ends_with(host) {
        return Err("its port is not a number up to 65535".into());
    }
    Ok(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_needs_a_known_scheme_a_host_and_a_port_that_is_one() {
        let parse = |text: &str| parse_url(text, &["https", "http"]).ok().map(|url| url.to_string());
        assert_eq!(parse("api:8001").unwrap(), "http://api:8001/");
        assert_eq!(parse("me:secret@[::1]/k8s").unwrap(), "http://me:secret@[::1]/k8s");
        for bad in ["https://api:99999", "api:port", "ftp://api", "https://", "https://:1", "/api", "a b", ""] {
            assert_eq!(parse(bad), None, "{bad}");
        }
    }
}
