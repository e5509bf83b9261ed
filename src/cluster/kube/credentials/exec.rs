//! Runs a kubeconfig's exec plugin, such as `aws eks get-token`.

use std::{
    io::{self, IsTerminal},
    process::{Output, Stdio},
    time::{Duration, SystemTime},
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::config::{ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::{ChildStderr, Command},
    time::timeout,
};

use super::{
    certificate,
    error::CredentialsError,
    identity::{Identity, bearer},
};

/// The log target of a plugin's standard error. Each event has one `line` of it.
pub const PLUGIN_OUTPUT: &str = module_path!();

/// Long enough for a person to log in with a browser.
const TIME_TO_RUN: Duration = Duration::from_secs(180);
/// A plugin whose credentials are expired from the start must not be run for every request.
const SHORTEST_LIFE: Duration = Duration::from_secs(1);
/// A plugin may leave a process behind that keeps its standard error open.
const TIME_FOR_LAST_WORDS: Duration = Duration::from_millis(200);
/// A prompt may have no line break after it.
const TIME_FOR_A_LINE: Duration = Duration::from_secs(1);
const MOST_LOGGED_BYTES: u64 = 16 << 10;

#[derive(Deserialize)]
struct ExecCredential {
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Time>,
}

pub async fn run(plugin: &ExecConfig) -> Result<Identity, CredentialsError> {
    let name = plugin.command.as_deref().filter(|name| !name.is_empty()).ok_or(CredentialsError::NoCommand)?;
    let output = match timeout(TIME_TO_RUN, output(name, plugin)).await {
        Ok(Ok(output)) => output,
        Ok(Err(source)) => {
            let hint = plugin.install_hint.as_ref().map(|hint| format!("; {}", hint.trim())).unwrap_or_default();
            return Err(CredentialsError::PluginNotRun { command: name.into(), source, hint });
        }
        Err(_) => return Err(CredentialsError::PluginHung(name.into(), TIME_TO_RUN)),
    };
    if !output.status.success() {
        return Err(CredentialsError::PluginFailed(name.into(), output.status));
    }
    identity(name, &output.stdout)
}

async fn output(name: &str, plugin: &ExecConfig) -> io::Result<Output> {
    let interactive = plugin.interactive_mode != Some(ExecInteractiveMode::Never) && io::stdin().is_terminal();
    let mut info = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential"});
    info["spec"]["interactive"] = interactive.into();
    if let Some(cluster) = &plugin.cluster {
        info["spec"]["cluster"] = json!(cluster);
    }
    let variables = plugin.env.iter().flatten().filter_map(|entry| Some((entry.get("name")?, entry.get("value")?)));

    let mut command = Command::new(name);
    command.args(plugin.args.iter().flatten()).envs(variables).env("KUBERNETES_EXEC_INFO", info.to_string());
    for variable in plugin.drop_env.iter().flatten() {
        command.env_remove(variable);
    }
    if !interactive {
        command.stdin(Stdio::null()).stderr(Stdio::piped());
    }
    let mut child = command.stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let logging = child.stderr.take().map(|stderr| tokio::spawn(log_lines(name.to_owned(), stderr)));
    let output = child.wait_with_output().await;
    if let Some(logging) = logging {
        let _ = timeout(TIME_FOR_LAST_WORDS, logging).await;
    }
    output
}

/// Line by line as they come, since one may be a link that a person has to open before the plugin ends.
async fn log_lines(plugin: String, mut stderr: ChildStderr) {
    let mut logged = BufReader::new((&mut stderr).take(MOST_LOGGED_BYTES));
    while logged.fill_buf().await.is_ok_and(|bytes| !bytes.is_empty()) {
        let mut line = Vec::new();
        let _ = timeout(TIME_FOR_A_LINE, logged.read_until(b'\n', &mut line)).await;
        let line = String::from_utf8_lossy(&line);
        tracing::warn!(target: PLUGIN_OUTPUT, plugin, line = line.trim_end(), "the exec plugin says");
    }
    // The plugin would block on a full pipe.
    let _ = tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await;
}

fn identity(name: &str, printed: &[u8]) -> Result<Identity, CredentialsError> {
    // The parser's own error is left out, because it quotes the output and so perhaps a token.
    let unusable = || CredentialsError::PluginOutput(name.into());
    let ExecCredential { status } = serde_saphyr::from_slice(printed).map_err(|_| unusable())?;
    let [token, chain, key] = [&status.token, &status.client_certificate_data, &status.client_key_data]
        .map(|text| text.as_deref().filter(|text| !text.is_empty()));
    if token.is_none() && chain.is_none() {
        return Err(unusable());
    }
    let earliest = SystemTime::now() + SHORTEST_LIFE;
    Ok(Identity {
        authorization: token.map(|token| bearer(token, name)).transpose()?,
        certificate: certificate::load(chain.map(str::as_bytes), key.map(str::as_bytes))?,
        expires: status.expiration_timestamp.map(|time| SystemTime::from(time.0).max(earliest)),
        ..Identity::default()
    })
}
