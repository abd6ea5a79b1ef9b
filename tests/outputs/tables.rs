//! Look-up tables.
