//! Counts each attempt at a request, by verb, resource and status.

use std::sync::Arc;

use http::StatusCode;

use super::{Next, Outcome, Request, purpose};
use crate::{cluster::kube::request::Verb, metrics::Metrics};

pub async fn count<B: 'static>(metrics: Arc<Metrics>, request: Request, next: Next<B>) -> Outcome<B> {
    let purpose = purpose(&request)?;
    // Health checks go on while nobody calls, and would hide what calls cost.
    if purpose.verb == Verb::Probe {
        return next.run(request).await;
    }
    let verb = purpose.verb.name();
    let resource = purpose.resource;
    let outcome = next.run(request).await;
    metrics.api_request(verb, resource, outcome.as_ref().map_or("error", |response| label(response.status())));
    outcome
}

fn label(status: StatusCode) -> &'static str {
    match status.as_u16() {
        200..=299 => "2xx",
        401 => "401",
        403 => "403",
        404 => "404",
        409 => "409",
        429 => "429",
        500.. => "5xx",
        _ => "4xx",
    }
}
