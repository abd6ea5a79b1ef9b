//! Configs with mistakes in them, and accounts that have gone.
