//! ringlogd in the place of rsyslog, sysklogd or busybox's syslogd.

mod features;
mod flags;
mod host;
mod saved_files;
mod secure;
mod sysklogd;
mod traffic;
mod versus_rsyslog;
