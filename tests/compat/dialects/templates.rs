//! rsyslog's templates and property options.
