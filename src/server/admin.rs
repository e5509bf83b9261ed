//! The admin port: probes and metrics in plain HTTP.

use std::{collections::VecDeque, convert::Infallible, sync::Arc, time::Duration};

use http::{HeaderValue, Response, StatusCode, header::CONTENT_TYPE};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpListener, sync::watch, time::timeout};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::listen::accept;
use crate::{index::Health, metrics::Metrics};

/// To send one request and read its answer.
const CONNECTION_TIME: Duration = Duration::from_secs(10);
const LAST_CHANCE: Duration = Duration::from_millis(1);
const BUFFER_BYTES: usize = 32 << 10;

#[derive(Clone)]
pub struct Admin {
    pub metrics: Arc<Metrics>,
    pub synced: watch::Receiver<Health>,
    pub draining: CancellationToken,
}

/// Beyond `max_connections`, the oldest is closed. A probe needs a moment, so that is one that has stalled.
pub async fn serve(listener: TcpListener, admin: Admin, max_connections: usize) {
    let mut open: VecDeque<AbortOnDropHandle<_>> = VecDeque::new();
    loop {
        let (connection, _) = accept(&listener).await;
        open.retain(|task| !task.is_finished());
        if open.len() >= max_connections
            && let Some(mut oldest) = open.pop_front()
        {
            // In a burst, even the oldest may not have had its turn yet.
            let _ = timeout(LAST_CHANCE, &mut oldest).await;
        }
        let admin = admin.clone();
        let service =
            service_fn(move |request| std::future::ready(Ok::<_, Infallible>(admin.answer(request.uri().path()))));
        let mut http = http1::Builder::new();
        http.keep_alive(false).max_buf_size(BUFFER_BYTES);
        let serving = timeout(CONNECTION_TIME, http.serve_connection(TokioIo::new(connection), service));
        open.push_back(AbortOnDropHandle::new(tokio::spawn(serving)));
    }
}

impl Admin {
    fn answer(&self, path: &str) -> Response<String> {
        let mut content_type = "text/plain; charset=utf-8";
        let (status, body) = match path {
            "/readyz" if self.draining.is_cancelled() => (StatusCode::SERVICE_UNAVAILABLE, "shutting down\n".into()),
            "/readyz" if !self.synced.borrow().is_serving() => {
                (StatusCode::SERVICE_UNAVAILABLE, "not in sync with the cluster\n".into())
            }
            "/livez" | "/readyz" => (StatusCode::OK, "ok\n".into()),
            "/metrics" => {
                content_type = "application/openmetrics-text; version=1.0.0; charset=utf-8";
                self.metrics
                    .render()
                    .map_or((StatusCode::INTERNAL_SERVER_ERROR, String::new()), |text| (StatusCode::OK, text))
            }
            _ => (StatusCode::NOT_FOUND, "try /livez, /readyz or /metrics\n".into()),
        };
        let mut response = Response::new(body);
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        response
    }
}
