//! Turns `tracing` events into the daemon's own messages.

use std::fmt::Debug;

pub use ringlog_syslog::Severity;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

/// Hands every `tracing` event of this process to `sink`.
pub fn capture_diagnostics(sink: impl Fn(Severity, String) + Send + Sync + 'static) {
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Capture(sink)));
}

struct Capture<F>(F);

impl<S: Subscriber, F: Fn(Severity, String) + 'static> Layer<S> for Capture<F> {
    fn on_event(&self, event: &Event, _: Context<S>) {
        let severity = match *event.metadata().level() {
            Level::ERROR => Severity::ERR,
            Level::WARN => Severity::WARNING,
            Level::INFO => Severity::INFO,
            _ => return,
        };
        let mut text = String::new();
        event.record(&mut |_: &Field, value: &dyn Debug| text += &format!("{value:?}"));
        (self.0)(severity, text);
    }
}
