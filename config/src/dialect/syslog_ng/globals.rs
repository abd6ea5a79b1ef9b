//! The global options that concern the daemon as a whole. Sources and destinations ask for the others.

use std::time::Duration;

use super::Compiler;
use super::options::{Named, is_on, read};
use crate::config_file::ConfigFile;
use crate::dialect::LARGEST_MESSAGE;
use crate::error::Result;
use crate::machine::{Machine, ThisMachine};
use crate::written::{Interval, Size};

/// These bear only on a source, a destination or a template, which has asked for them if there is one.
const ASKED_ELSEWHERE: &str = "chain-hostnames long-hostnames keep-hostname keep-timestamp check-hostname bad-hostname \
    use-dns normalize-hostnames recv-time-zone time-zone send-time-zone local-time-zone ts-format frac-digits owner \
    group perm dir-owner dir-group dir-perm create-dirs file-template proto-template template-escape suppress \
    dns-cache-hosts pass-unix-credentials";
const TUNING: &str = "flush-* sync sync-freq log-fifo-size log-iw-size log-fetch-limit log-level stats* time-reopen \
    time-reap time-sleep threaded dns-cache* gc-* min-iw-size-per-reader mark-mode trim-large-messages on-error \
    use-rcptid use-uniqid jvm-options";
const DIFFERENCES: &str = "unlike syslog-ng, ringlogd writes control characters in octal, creates missing directories, \
    limits the rate of local users, and spools for a destination that is down; its manual has the whole list";

impl Compiler<'_> {
    pub fn apply_globals(&mut self, source: &ConfigFile) -> Result<()> {
        let globals = self.globals;
        globals.all(ASKED_ELSEWHERE);
        globals.no_values()?;
        if is_on(globals.get("use-fqdn"), false)? {
            let domain = globals.text("custom-domain")?.map(|domain| format!(".{domain}"));
            let name = ThisMachine::default().hostname();
            let short = name.split('.').next().unwrap_or_default();
            self.translation.config.hostname = Some(domain.map_or(name.clone(), |domain| format!("{short}{domain}")));
        }
        globals.get("custom-domain");
        globals.get("log-msg-size").map(|size| self.allow_size(size)).transpose()?;
        if let Some(option) = globals.get("mark-freq mark").filter(|option| option.number::<u64>().ok() != Some(0)) {
            let seconds = read(Some(option), Named::number)?.unwrap_or_default();
            self.translation.config.mark_interval = Some(Interval(Duration::from_secs(seconds)));
            self.translation.set_origin(&["mark_interval"], &option.token.origin);
            self.translation.note(
                &option.token.origin,
                "marks come from `internal()` at this interval, as with `mark-mode(internal)`",
            );
        }
        globals.finish(TUNING, self.translation)?;
        self.translation.note(&source.path.display(), DIFFERENCES);
        Ok(())
    }

    /// There is one limit for all inputs, so it is only ever raised.
    pub fn allow_size(&mut self, option: &Named) -> Result<()> {
        let (wanted, limit) = (option.number::<u64>()?, &mut self.translation.config.max_message_size);
        let allowed = wanted.clamp(limit.map_or(64 << 10, |Size(bytes)| bytes), LARGEST_MESSAGE.0);
        *limit = (allowed > 64 << 10).then_some(Size(allowed));
        if allowed != wanted {
            self.translation.note(&option.token.origin, format!("messages are cut at {}", Size(allowed)));
        }
        Ok(())
    }
}
