//! Finds and reads the kubeconfig, by kubectl's rules.
//!
//! `kube::Config::infer` will not do. It fails on a missing file in `KUBECONFIG`, and after any error it falls back to
//! the Pod's account, which may be on another cluster.

use std::path::{Path, PathBuf};

use kube::{
    Config,
    config::{AuthInfo, Cluster, ExecConfig, KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use secrecy::ExposeSecret;
use serde_saphyr::UserMessageFormatter;
use tower::BoxError;

use super::{error::ConnectError, proxy, url::parse_url};

pub struct Loaded {
    pub config: Config,
    /// False for the Pod's ServiceAccount.
    pub is_from_kubeconfig: bool,
    /// Settings that can be used, but are unlikely to be what was meant.
    pub warnings: Vec<String>,
}

/// The settings of `context`, or else of the current one. Their `default_namespace` is the context's, or the Pod's.
pub async fn load_config(path: Option<&Path>, context: Option<&str>) -> Result<Loaded, ConnectError> {
    let paths = find_files(path)?;
    if paths.is_empty() {
        return match context {
            Some(context) => Err(ConnectError::ContextWithoutFile(context.into())),
            None => {
                let config = Config::incluster().map_err(ConnectError::NoCluster)?;
                Ok(Loaded { config, is_from_kubeconfig: false, warnings: Vec::new() })
            }
        };
    }
    let mut merged = Kubeconfig::default();
    for path in paths {
        merged = read(&path)
            .and_then(|next| Ok(merged.merge(next)?))
            .map_err(|source| ConnectError::File { path, source })?;
    }
    settings_of(merged, context).await
}

/// Empty only if nobody named a file, and there is none in the home folder.
fn find_files(named: Option<&Path>) -> Result<Vec<PathBuf>, ConnectError> {
    // A file that cannot even be looked at counts as there, so that reading it gives the error.
    let exists = |path: &PathBuf| path.try_exists().unwrap_or(true);
    if let Some(path) = named {
        return Ok(vec![path.into()]);
    }
    if let Some(list) = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        let paths: Vec<PathBuf> = std::env::split_paths(&list).filter(exists).collect();
        return if paths.is_empty() { Err(ConnectError::NoFile(list)) } else { Ok(paths) };
    }
    // A Pod's user often may not enter its home folder. That is no kubeconfig, rather than a broken one.
    let default = std::env::home_dir().map(|home| home.join(".kube").join("config"));
    Ok(default.into_iter().filter(|path| path.exists()).collect())
}

/// Not `Kubeconfig::read_from`, which panics on half a UTF-16 character, and takes an empty path for the file's folder.
fn read(path: &Path) -> Result<Kubeconfig, BoxError> {
    let bytes = std::fs::read(path)?;
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed {
        return Err(format!("it is not valid {}", encoding.name()).into());
    }
    let mut file = Kubeconfig::from_yaml(&text).map_err(|error| -> BoxError {
        match error {
            // The snippet would put the neighbouring lines, and so perhaps a token, into the log.
            KubeconfigError::Parse(error) => {
                error.without_snippet().render_with_formatter(&UserMessageFormatter).into()
            }
            other => other.into(),
        }
    })?;
    // kubectl writes `current-context: ""`, which must not hide the next file's.
    unset_if_empty([&mut file.current_context, &mut file.kind, &mut file.api_version]);
    tidy_paths_and_data(&mut file, path.parent().unwrap_or(path));
    Ok(file)
}

/// Paths are relative to the kubeconfig's `folder`. kube refuses the line breaks that `base64` prints.
fn tidy_paths_and_data(file: &mut Kubeconfig, folder: &Path) {
    let resolve = |path: &mut Option<String>| {
        let written = path.take().filter(|path| !path.is_empty());
        *path = written.map(|path| folder.join(path).to_string_lossy().into());
    };
    let in_one_line = |data: &str| data.replace(['\r', '\n'], "");
    for cluster in file.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
        resolve(&mut cluster.certificate_authority);
        cluster.certificate_authority_data = cluster.certificate_authority_data.as_deref().map(in_one_line);
    }
    for user in file.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut()) {
        [&mut user.client_certificate, &mut user.client_key, &mut user.token_file].into_iter().for_each(resolve);
        // A bare name is looked for in PATH.
        if let Some(ExecConfig { command, .. }) = &mut user.exec
            && command.as_ref().is_some_and(|command| command.contains(std::path::MAIN_SEPARATOR))
        {
            resolve(command);
        }
        user.client_certificate_data = user.client_certificate_data.as_deref().map(in_one_line);
        user.client_key_data = user.client_key_data.as_ref().map(|key| in_one_line(key.expose_secret()).into());
    }
}

async fn settings_of(mut file: Kubeconfig, context: Option<&str>) -> Result<Loaded, ConnectError> {
    let options = KubeConfigOptions { context: context.map(str::to_owned), ..KubeConfigOptions::default() };
    let mut warnings = Vec::new();
    let cluster = cluster_of(&mut file, context, &mut warnings)?;
    unset_if_empty([
        &mut cluster.server,
        &mut cluster.proxy_url,
        &mut cluster.tls_server_name,
        &mut cluster.certificate_authority_data,
    ]);
    let written = cluster.server.take().ok_or(KubeconfigError::MissingClusterUrl)?;
    let server = parse_url(&written, &["https", "http"])
        .map_err(|problem| ConnectError::setting("the kubeconfig's server", problem))?;
    cluster.server = Some(server.to_string());

    // With no `proxy-url`, kube reads HTTPS_PROXY by its own rules and may fail on it. So it gets a stand-in.
    let proxy_url = cluster.proxy_url.replace("http://unused.invalid".into());
    let mut config = Config::from_custom_kubeconfig(file, &options).await?;
    config.proxy_url = proxy::choose(&server, proxy_url.as_deref())?;
    if let Some(told_to_plugin) = config.auth_info.exec.as_mut().and_then(|exec| exec.cluster.as_mut()) {
        told_to_plugin.proxy_url = proxy_url;
        told_to_plugin.server = Some(written.clone());
    }

    if config.accept_invalid_certs && config.root_cert.is_some() {
        warnings
            .push("the kubeconfig has a CA, but its insecure-skip-tls-verify wins: the server is not verified".into());
    }
    if config.default_namespace.is_empty() {
        config.default_namespace = "default".into();
    }
    tidy(&mut config.auth_info);
    if !written.contains("://") {
        // Leaving out "https://" by mistake must not send a token in clear.
        config.auth_info = only_impersonation(config.auth_info);
    }
    Ok(Loaded { config, is_from_kubeconfig: true, warnings })
}

fn cluster_of<'a>(
    file: &'a mut Kubeconfig,
    context: Option<&str>,
    warnings: &mut Vec<String>,
) -> Result<&'a mut Cluster, ConnectError> {
    let names: Vec<&str> = file.contexts.iter().map(|context| context.name.as_str()).collect();
    let known = if names.is_empty() { "(none)".into() } else { names.join(", ") };
    let Some(name) = context.or(file.current_context.as_deref()) else {
        return Err(if names.is_empty() { ConnectError::NoContexts } else { ConnectError::NoCurrentContext(known) });
    };
    let context = file.contexts.iter().find(|context| context.name == name).and_then(|named| named.context.as_ref());
    let context = context.ok_or_else(|| ConnectError::NoContext(name.into(), known))?;
    let is_missing = |user: &&str| !user.is_empty() && file.auth_infos.iter().all(|known| known.name != *user);
    if let Some(user) = context.user.as_deref().filter(is_missing) {
        warnings.push(format!(
            "the kubeconfig has no user {user:?}, which its context {name:?} names, so svcops has no credentials"
        ));
    }
    let cluster = file.clusters.iter_mut().find(|cluster| cluster.name == context.cluster);
    let cluster = cluster.and_then(|named| named.cluster.as_mut());
    cluster.ok_or_else(|| ConnectError::UndefinedCluster { context: name.into(), cluster: context.cluster.clone() })
}

fn tidy(user: &mut AuthInfo) {
    unset_if_empty([&mut user.username, &mut user.client_certificate_data, &mut user.impersonate]);
    user.token = user.token.take().map(|token| token.expose_secret().trim().into());
    for secret in [&mut user.token, &mut user.client_key_data] {
        secret.take_if(|secret| secret.expose_secret().is_empty());
    }
}

/// To kubectl an empty setting is no setting. To kube it is a value.
fn unset_if_empty<const N: usize>(settings: [&mut Option<String>; N]) {
    for setting in settings {
        setting.take_if(|text| text.is_empty());
    }
}

fn only_impersonation(user: AuthInfo) -> AuthInfo {
    AuthInfo {
        impersonate: user.impersonate,
        impersonate_uid: user.impersonate_uid,
        impersonate_groups: user.impersonate_groups,
        impersonate_user_extra: user.impersonate_user_extra,
        ..AuthInfo::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_relative_to_the_file_in_any_of_its_encodings() {
        let text = "users:
        - {name: a, user: {tokenFile: t, client-key: /k, client-certificate: '', exec: {command: bin/login}}}
        - {name: b, user: {exec: {command: aws}}}";
        let marked = format!("\u{feff}{text}");
        let utf16 = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
        let folder = tempfile::tempdir().unwrap();
        let inside = |name: &str| Some(folder.path().join(name).to_str().unwrap().to_owned());
        for bytes in [text.into(), marked.clone().into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
            std::fs::write(folder.path().join("config"), bytes).unwrap();
            let users = read(&folder.path().join("config")).unwrap().auth_infos;
            let [a, b] = [0, 1].map(|i| users[i].auth_info.clone().unwrap());
            assert_eq!([a.token_file, a.client_key, a.client_certificate], [inside("t"), Some("/k".into()), None]);
            assert_eq!([a.exec, b.exec].map(|exec| exec.unwrap().command), [inside("bin/login"), Some("aws".into())]);
        }
    }

    #[tokio::test]
    async fn the_default_namespace_is_the_contexts() {
        let file = "
            current-context: a
            clusters: [{name: c, cluster: {server: 'https://127.0.0.1:1'}}]
            contexts:
            - {name: a, context: {cluster: c, namespace: shop}}
            - {name: b, context: {cluster: c}}
            - {name: c, context: {cluster: c, namespace: ''}}";
        for (context, namespace) in [(None, "shop"), (Some("b"), "default"), (Some("c"), "default")] {
            let config = settings_of(Kubeconfig::from_yaml(file).unwrap(), context).await.unwrap().config;
            assert_eq!(config.default_namespace, namespace);
        }
    }
}
