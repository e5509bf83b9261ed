//! The admin port: probes and metrics in plain HTTP.

use std::{convert::Infallible, sync::Arc, time::Duration};

use http::{HeaderValue, Response, StatusCode, header::CONTENT_TYPE};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{net::TcpListener, sync::watch};
use tokio_util::sync::CancellationToken;

use super::listen::accept;
use crate::{index::Health, metrics::Metrics};

#[derive(Clone)]
pub struct Admin {
    pub metrics: Arc<Metrics>,
    pub synced: watch::Receiver<Health>,
    pub draining: CancellationToken,
}

pub async fn serve(listener: TcpListener, admin: Admin) {
    loop {
        let (connection, admin) = (accept(&listener).await, admin.clone());
        let service =
            service_fn(move |request| std::future::ready(Ok::<_, Infallible>(admin.answer(request.uri().path()))));
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(Duration::from_secs(10)).keep_alive(false);
        tokio::spawn(http.serve_connection(TokioIo::new(connection), service));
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
