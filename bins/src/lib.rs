//! A crash-proof, sandboxed syslog daemon.
