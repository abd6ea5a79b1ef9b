//! The host changes under a running daemon: its zone, its names, its mounts and its kernel log.
