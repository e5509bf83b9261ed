//! Cuts a container runtime's error down to why it failed. Each layer that an error passes puts its own words before it.

use crate::model::phrases::words;

/// How the parts begin that only say which layer was at work.
const WRAPPERS: [&str; 20] = [
    "Back-off pulling image",
    "ErrImagePull",
    "Error response from daemon",
    "Failed to apply default image tag",
    "Failed to create pod sandbox",
    "Failed to pull image",
    "Get \"",
    "Head \"",
    "OCI runtime create failed",
    "couldn't parse image name",
    "error during container init",
    "failed to authorize",
    "failed to create containerd task",
    "failed to create shim task",
    "failed to do request",
    "failed to pull and unpack image",
    "failed to resolve ",
    "rpc error",
    "runc create failed",
    "unable to start container process",
];

pub fn gist(error: &str) -> String {
    let error = words(error, 2_000);
    let error = error.strip_suffix(": unknown").unwrap_or(&error);
    let mut parts: Vec<&str> = Vec::new();
    for part in error.split(": ") {
        // After "rpc error" comes "code = NotFound desc = ", and then the runtime's own first part.
        let part = part.split_once(" desc = ").filter(|_| part.starts_with("code = ")).map_or(part, |(_, rest)| rest);
        if !WRAPPERS.iter().any(|wrapper| part.starts_with(wrapper)) && !parts.contains(&part) {
            parts.push(part);
        }
    }
    words(&parts.join(": "), 240)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_named_and_why_it_failed_is_left() {
        for (error, expected) in [
            (
                r#"Back-off pulling image "r.example/app:typo": ErrImagePull: failed to pull and unpack image "r.example/app:typo": failed to resolve reference "r.example/app:typo": failed to do request: Head "https://r.example/v2/app/manifests/typo": dial tcp: lookup r.example on 198.18.0.1:53: server misbehaving"#,
                "dial tcp: lookup r.example on 198.18.0.1:53: server misbehaving",
            ),
            (
                r#"rpc error: code = NotFound desc = failed to pull and unpack image "r.example/a:2": failed to resolve reference "r.example/a:2": r.example/a:2: not found"#,
                "r.example/a:2: not found",
            ),
            (
                r#"failed to create containerd task: failed to create shim task: OCI runtime create failed: runc create failed: unable to start container process: exec: "/nope": stat /nope: no such file or directory: unknown"#,
                r#"exec: "/nope": stat /nope: no such file or directory"#,
            ),
            (r#"Back-off pulling image "app:2""#, ""),
            (r#"secret "credentials" not found"#, r#"secret "credentials" not found"#),
        ] {
            assert_eq!(gist(error), expected);
        }
    }
}
