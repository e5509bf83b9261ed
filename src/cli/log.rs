//! What a command shows of the log of the svcops inside it: an exec plugin's own words, and the rest only for `RUST_LOG`.

use std::fmt::Debug;

use tracing::{
    Event, Level, Subscriber,
    field::{Field, Visit},
};
use tracing_subscriber::{
    EnvFilter, Layer,
    filter::{Targets, filter_fn},
    layer::{Context, SubscriberExt},
    util::SubscriberInitExt,
};

use super::render::line::{Line, Tone};
use crate::cluster::kube::PLUGIN_OUTPUT;

pub fn start() {
    let is_wanted = std::env::var_os("RUST_LOG").is_some_and(|filter| !filter.is_empty());
    let log = is_wanted.then(|| {
        // After a hang-up, its complaint that it cannot write would be a panic.
        let log =
            tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_ansi(false).log_internal_errors(false);
        log.with_filter(filter_fn(|event| event.target() != PLUGIN_OUTPUT)).with_filter(EnvFilter::from_default_env())
    });
    let plugin = PluginOutput.with_filter(Targets::new().with_target(PLUGIN_OUTPUT, Level::WARN));
    tracing_subscriber::registry().with(plugin).with(log).init();
}

/// Prints each line as text, and unwrapped, as it may be a link to open.
struct PluginOutput;

impl<S: Subscriber> Layer<S> for PluginOutput {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        event.record(&mut Self);
    }
}

impl Visit for PluginOutput {
    fn record_str(&mut self, field: &Field, text: &str) {
        if field.name() == "line" {
            let line = Line::of(Tone::Plain, console::strip_ansi_codes(text));
            let _ = console::Term::stderr().write_line(&line.render(false));
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn Debug) {}
}
