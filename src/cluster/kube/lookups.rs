//! Lists objects of any kind.

use serde_json::value::RawValue;

use super::{
    CORE,
    replies::List,
    request::{Request, Verb},
    transport::Transport,
};
use crate::{
    cluster::{Call, Page, Paging, Query, Reply},
    model::phrases,
};

pub async fn look_up(
    transport: &Transport,
    call: &Call,
    query: &Query,
    paging: Paging<'_>,
) -> Reply<Page<Box<RawValue>>> {
    let api = if query.api_version == "v1" { CORE.into() } else { format!("/apis/{}", query.api_version) };
    let fields: Vec<String> = query.fields.iter().map(|(path, value)| format!("{path}={value}")).collect();
    let mut request = Request::new(Verb::List, &api, query.namespace.as_ref(), query.resource)
        .query("labelSelector", &phrases::selector(&query.labels))
        .query("fieldSelector", &fields.join(","))
        .page(paging);
    if query.metadata_only {
        request = request.metadata_only();
    }
    let list: List<Box<RawValue>> = transport.send(call, &request).await?.json()?;
    Ok(Page { items: list.items, next: list.metadata.next })
}
