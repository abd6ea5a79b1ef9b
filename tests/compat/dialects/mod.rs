//! ringlogd in the place of rsyslog, sysklogd or busybox's syslogd.

mod busybox;
mod differences;
mod features;
mod flags;
mod generated;
mod host;
mod imjournal;
mod modifiers;
mod modules;
mod saved_files;
mod script;
mod secure;
mod stores;
mod sysklogd;
mod syslog_ng;
mod templates;
mod traffic;
mod versus_rsyslog;
