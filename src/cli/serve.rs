//! `svcops serve`, and its log.

use std::{io::Write, process::ExitCode};

use tokio_util::sync::CancellationToken;

use super::signals::Signals;
use crate::{
    model::phrases::some_of,
    server::{
        Config, Error, Server,
        config::{Backend, Flags},
    },
};

pub fn main(flags: Flags) -> ExitCode {
    let _telemetry = crate::server::telemetry::start(flags.log_format);
    let outcome = tokio::runtime::Runtime::new().map_err(Error::new).and_then(|runtime| {
        let outcome = runtime.block_on(serve(flags));
        // Dropping the runtime would wait for whatever the shutdown has cut off.
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(std::io::stderr(), "svcops: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn serve(flags: Flags) -> Result<(), Error> {
    let mut signals = Signals::listen().map_err(Error::new)?;
    let (is_memory, is_plain) = (flags.backend == Backend::Memory, flags.tls_cert.is_none());
    let namespace = flags.namespaces.first().map_or("default".into(), ToString::to_string);
    // Starting can take long: an exec plugin may be waiting for a login.
    let server = tokio::select! {
        server = Server::start(Config(flags)) => server?,
        () = signals.first() => return Ok(()),
    };
    if is_memory {
        let (address, security) = (server.address(), if is_plain { "-plaintext" } else { "-cacert YOUR_CA.crt" });
        let service = r#"{"name":"web","spec":{"selector":{"app":"web"},"ports":[{"port":80}]}}"#;
        let _ = writeln!(
            std::io::stdout(),
            "svcops is serving a simulated cluster on {address}. No real cluster is touched, and nothing is kept on exit.\n\
             Try it from another terminal:\n\n  \
             grpcurl {security} -d '{{\"namespace\":\"{namespace}\",\"app\":\"web\",\"service\":{service}}}' \
             {address} svcops.v1.ServiceOps/EnsureService\n"
        );
    }
    let (stop, recreations) = (CancellationToken::new(), server.recreations());
    let insistence = async {
        signals.first().await;
        stop.cancel();
        let services = some_of(recreations.under_way(), 20);
        if !services.is_empty() {
            tracing::warn!(services, "finishing re-creations before the exit; a second signal stops them");
        }
        signals.second().await;
        // Any other work ends within seconds anyway.
        if recreations.under_way().is_empty() {
            std::future::pending().await
        }
    };
    tokio::select! {
        ended = server.run_until(stop.cancelled()) => ended,
        () = insistence => {
            recreations.abandon();
            Err(Error::new("a second signal stopped the re-creations that were under way"))
        }
    }
}
