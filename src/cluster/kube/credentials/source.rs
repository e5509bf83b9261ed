//! Where the kubeconfig says that the credentials are.

use std::time::{Duration, SystemTime};

use base64::Engine;
use kube::{
    client::{ConfigExt, middleware::AuthLayer},
    config::{AuthInfo, AuthProviderConfig, ExecConfig},
};
use secrecy::ExposeSecret;

use super::{
    certificate,
    error::CredentialsError,
    exec,
    identity::{Identity, bearer},
};
use crate::cluster::kube::connect::ConnectError;

/// The kubelet replaces a Pod's token at least two minutes before it expires.
const FILES_LAST: Duration = Duration::from_secs(60);

pub struct Source {
    /// For its client certificate and key.
    user: AuthInfo,
    token_file: Option<String>,
    exec: Option<ExecConfig>,
}

impl Source {
    /// Splits the user's credentials into ours to renew, and settings for kube's layers, which keep an inline token, a
    /// password, an `auth-provider` and impersonation. At most one of the two sets the `Authorization` header.
    pub fn split(config: &kube::Config) -> (Self, kube::Config) {
        let mut rest = config.clone();
        let fixed = &mut rest.auth_info;
        let mut token_file = fixed.token_file.take();
        let mut exec = fixed.exec.take();
        // As with kubectl, an inline token only stands in for a token file that is not there.
        if token_file.as_ref().is_some_and(|path| std::path::Path::new(path).is_file()) {
            fixed.token = None;
        }
        let has_password = fixed.username.is_some() && fixed.password.is_some();
        let has_certificate = (fixed.client_certificate.is_some() || fixed.client_certificate_data.is_some())
            && (fixed.client_key.is_some() || fixed.client_key_data.is_some());
        // kubectl runs a plugin only for a user who has no other credentials.
        if has_password || fixed.token.is_some() || fixed.auth_provider.is_some() {
            token_file = None;
            exec = None;
        } else if token_file.is_some() || has_certificate {
            exec = None;
        }
        (Self { user: config.auth_info.clone(), token_file, exec }, rest)
    }

    pub async fn read(&self) -> Result<Identity, CredentialsError> {
        let user = &self.user;
        let mut identity = match &self.exec {
            Some(plugin) => exec::run(plugin).await?,
            None => Identity::default(),
        };
        if let Some(path) = &self.token_file {
            identity.authorization = Some(bearer(&String::from_utf8_lossy(&read_file(path).await?), path)?);
        }
        if identity.certificate.is_none() {
            let key_data = user.client_key_data.as_ref().map(ExposeSecret::expose_secret);
            let chain_data = user.client_certificate_data.as_deref();
            let chain = inline_or_file("client-certificate-data", chain_data, &user.client_certificate).await?;
            let key = inline_or_file("client-key-data", key_data, &user.client_key).await?;
            identity.certificate = certificate::load(chain.as_deref(), key.as_deref())?;
        }
        let has_files = self.token_file.is_some() || user.client_certificate.is_some();
        if has_files && self.exec.is_none() {
            identity.expires = Some(SystemTime::now() + FILES_LAST);
        }
        Ok(identity)
    }
}

/// kube panics on a token that a header cannot hold, so the tokens that it would use are checked first.
pub fn auth_layer(config: &kube::Config) -> Result<Option<AuthLayer>, ConnectError> {
    let unusable = |problem: tower::BoxError| ConnectError::setting("the kubeconfig's user", problem);
    let user = &config.auth_info;
    let inline = user.token.as_ref().map(ExposeSecret::expose_secret);
    let provided = user.auth_provider.as_ref().and_then(|provider| provider.config.get("id-token"));
    for token in inline.into_iter().chain(provided.map(String::as_str)) {
        if http::HeaderValue::from_str(token).is_err() {
            return Err(unusable("its token has characters that a header cannot hold".into()));
        }
    }
    if user.auth_provider.as_ref().is_some_and(hands_kube_an_unchecked_token) {
        let problem =
            "its gcp auth-provider has no token-key or no expiry-key; use gke-gcloud-auth-plugin, as kubectl does";
        return Err(unusable(problem.into()));
    }
    config.auth_layer().map_err(|error| unusable(error.into()))
}

/// kube checks what a `gcp` provider's command prints only if that has an expiry, as it has in every file that gcloud wrote.
fn hands_kube_an_unchecked_token(provider: &AuthProviderConfig) -> bool {
    let has = |key| provider.config.contains_key(key);
    provider.name == "gcp" && has("cmd-path") && !has("id-token") && !(has("token-key") && has("expiry-key"))
}

async fn inline_or_file(
    setting: &'static str,
    base64: Option<&str>,
    path: &Option<String>,
) -> Result<Option<Vec<u8>>, CredentialsError> {
    match (base64, path) {
        (Some(text), _) => {
            // Go's decoder skips the line breaks that `base64` writes.
            let decoded = base64::engine::general_purpose::STANDARD.decode(text.replace(char::is_whitespace, ""));
            decoded.map(Some).map_err(|error| CredentialsError::Base64(setting, error))
        }
        (None, Some(path)) => read_file(path).await.map(Some),
        (None, None) => Ok(None),
    }
}

async fn read_file(path: &str) -> Result<Vec<u8>, CredentialsError> {
    tokio::fs::read(path).await.map_err(|source| CredentialsError::File { path: path.into(), source })
}
