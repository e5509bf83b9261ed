//! Sends a request with svcops' own credentials, and once more with new ones if those are refused.

use std::{sync::Arc, time::Duration};

use http::{StatusCode, header::AUTHORIZATION};

use super::{Failure, Next, Outcome, Request, duplicate};
use crate::cluster::kube::credentials::{Credentials, CredentialsError, Identity};

/// How long a request waits for an exec plugin, which goes on without it.
const PATIENCE: Duration = Duration::from_secs(12);

pub async fn attach<B: 'static>(credentials: Arc<Credentials>, request: Request, next: Next<B>) -> Outcome<B> {
    let identity = current(&credentials).await?;
    let spare = duplicate(&request);
    let response = send_as(&identity, request, &next).await?;
    if response.status() != StatusCode::UNAUTHORIZED {
        return Ok(response);
    }
    // The server did nothing with a request that it answered 401, so even a write is safe to repeat.
    let renewed = wait_for(credentials.renew(Some(&identity))).await?;
    match spare {
        Some(request) if !renewed.is_same(&identity) => send_as(&renewed, request, &next).await,
        _ => Ok(response),
    }
}

/// For a request whose 401 may be someone else's.
pub async fn attach_once<B: 'static>(credentials: Arc<Credentials>, request: Request, next: Next<B>) -> Outcome<B> {
    send_as(&*current(&credentials).await?, request, &next).await
}

async fn current(credentials: &Arc<Credentials>) -> Result<Arc<Identity>, Failure> {
    match credentials.fresh() {
        Some(identity) => Ok(identity),
        None => wait_for(credentials.get()).await,
    }
}

async fn send_as<B: 'static>(identity: &Identity, mut request: Request, next: &Next<B>) -> Outcome<B> {
    if let Some(authorization) = &identity.authorization {
        request.headers_mut().insert(AUTHORIZATION, authorization.clone());
    }
    let response = next.run(request).await?;
    if response.status() != StatusCode::UNAUTHORIZED {
        identity.note_accepted();
    }
    Ok(response)
}

async fn wait_for(
    renewal: impl Future<Output = Result<Arc<Identity>, Arc<CredentialsError>>>,
) -> Result<Arc<Identity>, Failure> {
    // Boxed, so that the thousands of requests that may be queued stay small.
    let renewed = Box::pin(tokio::time::timeout(PATIENCE, renewal)).await;
    renewed.map_err(|_| Failure::CredentialsPending)?.map_err(Failure::Credentials)
}
