//! `svcops serve`, and its log.

use std::{io::Write, process::ExitCode};

use crate::{
    Config, Error, Server,
    server::config::{Backend, Flags},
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
            eprintln!("svcops: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn serve(flags: Flags) -> Result<(), Error> {
    let mut stop = std::pin::pin!(stop_signal().map_err(Error::new)?);
    let (is_memory, is_plain) = (flags.backend == Backend::Memory, flags.tls_cert.is_none());
    let namespace = flags.namespaces.first().map_or("default".into(), ToString::to_string);
    // Starting can take long: an exec plugin may be waiting for a login.
    let server = tokio::select! {
        server = Server::start(Config(flags)) => server?,
        () = &mut stop => return Ok(()),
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
    server.run_until(stop).await
}

/// The handlers are installed at once, so that an early signal is not lost.
#[cfg(unix)]
pub fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
pub fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
