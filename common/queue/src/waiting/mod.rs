//! The stored form of lines that wait for their log file.

pub mod file;
pub mod piece;
