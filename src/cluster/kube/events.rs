//! Reads the events of an open watch.

use std::{io, time::Duration};

use futures::{Stream, StreamExt, TryStreamExt, stream};
use http::Response;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use kube::core::params::WatchParams;
use tokio::time::timeout;
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    io::StreamReader,
};

use super::{failure::Failure, replies::parse};
use crate::{
    cluster::{EventKind, WatchEvent},
    model::error::{Error, Reason},
};

/// The server ends each watch after this long, and it is resumed.
const WATCH_SECONDS: u32 = 290;
/// Where a proxy speaks no HTTP/2 there are no pings, and only this ends a dead watch.
pub const LONGEST_SILENCE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 30);

/// Why a watch cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum Break {
    #[error(transparent)]
    Connection(#[from] Failure),
    /// By an ERROR event, usually because the version to resume from has expired.
    #[error("the watch ended with {}: {}", .0["code"], .0["message"])]
    Ended(serde_json::Value),
    #[error(transparent)]
    Unreadable(#[from] Error),
}

impl From<Break> for Error {
    fn from(cause: Break) -> Self {
        match cause {
            Break::Connection(failure) => failure.into(),
            Break::Ended(_) => Self::new(Reason::ClusterUnreachable, cause.to_string()),
            Break::Unreadable(error) => error,
        }
    }
}

pub fn params() -> WatchParams {
    WatchParams::default().timeout(WATCH_SECONDS)
}

/// It keeps the whole response, as that holds the watch's place on its connection.
pub fn of(response: Response<Incoming>) -> impl Stream<Item = Result<WatchEvent, Break>> + Send {
    let lines =
        FramedRead::new(StreamReader::new(response.into_data_stream().map_err(io::Error::other)), LinesCodec::new());
    stream::try_unfold(lines, async |mut lines| {
        let line = timeout(LONGEST_SILENCE, lines.next()).await.map_err(|_| Failure::Hung(LONGEST_SILENCE))?;
        let Some(line) = line.transpose().map_err(|error| Failure::Broken(error.into()))? else { return Ok(None) };
        match parse::<WatchEvent>(line.as_bytes())? {
            WatchEvent { kind: EventKind::Error, object } => Err(Break::Ended(parse(object.get().as_bytes())?)),
            event => Ok(Some((event, lines))),
        }
    })
}
