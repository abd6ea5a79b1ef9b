//! rsyslog's message modification modules.
