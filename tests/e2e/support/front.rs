//! A plain HTTP front for the API server, which counts requests and can delay, refuse or freeze chosen ones.
//! The benchmark uses it too.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use futures::StreamExt;
use http::{Request, Response, request::Parts};
use http_body_util::{BodyExt, BodyStream, Empty, StreamBody};
use hyper::{
    body::{Bytes, Frame, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use kube::config::{KubeConfigOptions, Kubeconfig};
use tokio::{net::TcpListener, sync::watch};
use tokio_util::task::AbortOnDropHandle;

pub enum Treatment {
    /// Passes the request on after this long.
    Delay(Duration),
    /// Answers with this status, and passes nothing on.
    Refuse(u16),
}

pub const PASS: Treatment = Treatment::Delay(Duration::ZERO);

pub struct Front {
    /// svcops' own kubeconfig, by way of the front.
    pub kubeconfig: tempfile::NamedTempFile,
    freezes: Arc<AtomicUsize>,
    held: watch::Sender<bool>,
    traffic: Arc<Traffic>,
    _server: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Traffic {
    requests: AtomicUsize,
    bytes: AtomicUsize,
}

pub fn is_from(request: &Parts, user: &str) -> bool {
    request.headers.get("authorization").is_some_and(|value| *value == *format!("Bearer {user}-token"))
}

impl Front {
    pub async fn start(plane: &Path, treat: impl Fn(&Parts) -> Treatment + Clone + Send + Sync + 'static) -> Self {
        let file = Kubeconfig::read_from(plane.join("admin.kubeconfig")).unwrap();
        let mut config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap();
        config.auth_info = Default::default();
        config.default_retry = false;
        let api = config.cluster_url.to_string();
        let client = kube::Client::try_from(config).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let kubeconfig = tempfile::NamedTempFile::new().unwrap();
        let direct = std::fs::read_to_string(plane.join("svcops.kubeconfig")).unwrap();
        std::fs::write(
            &kubeconfig,
            direct.replace(api.trim_end_matches('/'), &format!("http://{}", listener.local_addr().unwrap())),
        )
        .unwrap();

        let freezes = Arc::<AtomicUsize>::default();
        let counter = freezes.clone();
        let (held, is_held) = watch::channel(false);
        let traffic = Arc::<Traffic>::default();
        let counted = traffic.clone();
        let service = service_fn(move |request: Request<Incoming>| {
            let (client, treat, freezes) = (client.clone(), treat.clone(), counter.clone());
            let (is_held, traffic) = (is_held.clone(), counted.clone());
            async move {
                let (mut head, body) = request.into_parts();
                match treat(&head) {
                    Treatment::Delay(time) if time.is_zero() => {}
                    Treatment::Delay(time) => tokio::time::sleep(time).await,
                    Treatment::Refuse(status) => {
                        return Ok(Response::builder()
                            .status(status)
                            .body(Empty::new().map_err(Into::into).boxed_unsync())?);
                    }
                }
                traffic.requests.fetch_add(1, SeqCst);
                head.headers.remove("host");
                let is_watch = head.uri.query().is_some_and(|query| query.contains("watch=true"));
                let response = client.send(Request::from_parts(head, body.collect().await?.to_bytes().into())).await?;
                let begun_after = freezes.load(SeqCst);
                let flows = move |_: &_| std::future::ready(!is_watch || freezes.load(SeqCst) == begun_after);
                let when_released = move |frame| {
                    let mut is_held = is_held.clone();
                    async move {
                        let _ = is_held.wait_for(|is_held| !is_watch || !is_held).await;
                        frame
                    }
                };
                let count = move |frame: &Result<Frame<Bytes>, _>| {
                    let data = frame.as_ref().ok().and_then(Frame::data_ref);
                    traffic.bytes.fetch_add(data.map_or(0, Bytes::len), SeqCst);
                };
                let frames = |body| {
                    BodyExt::map_err(
                        StreamBody::new(BodyStream::new(body).filter(flows).then(when_released).inspect(count)),
                        tower::BoxError::from,
                    )
                    .boxed_unsync()
                };
                Ok::<_, tower::BoxError>(response.map(frames))
            }
        });
        let server = tokio::spawn(async move {
            while let Ok((connection, _)) = listener.accept().await {
                connection.set_nodelay(true).unwrap();
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(connection), service.clone()));
            }
        });
        Self { kubeconfig, freezes, held, traffic, _server: AbortOnDropHandle::new(server) }
    }

    /// How many requests it has passed on, watches included.
    #[allow(dead_code, reason = "the tests and the benchmark each use a part of this file")]
    pub fn requests(&self) -> usize {
        self.traffic.requests.load(SeqCst)
    }

    /// How many bytes of response bodies it has passed back, watches included.
    #[allow(dead_code, reason = "the tests and the benchmark each use a part of this file")]
    pub fn bytes(&self) -> usize {
        self.traffic.bytes.load(SeqCst)
    }

    #[allow(dead_code, reason = "the benchmark has no use for it")]
    pub fn flags(&self) -> [&str; 2] {
        ["--kubeconfig", self.kubeconfig.path().to_str().unwrap()]
    }

    /// While they are held, watches deliver nothing. Afterwards they deliver all that they kept back.
    #[allow(dead_code, reason = "the benchmark has no use for it")]
    pub fn hold_watches(&self, is_held: bool) {
        self.held.send_replace(is_held);
    }

    /// The watches that are open stay open, and say no more. New ones work.
    #[allow(dead_code, reason = "the benchmark has no use for it")]
    pub fn freeze_watches(&self) {
        self.freezes.fetch_add(1, SeqCst);
    }
}
