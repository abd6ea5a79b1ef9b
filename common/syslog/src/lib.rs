//! Framing, parsing, selecting, filtering and formatting of syslog messages, with no I/O.
