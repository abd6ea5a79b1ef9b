//! The crate's tests, through its public interface. They are one program, so that they link once.

mod allocation;
mod batches;
mod devices;
mod expressions;
mod fields;
mod filters;
mod formats;
mod framing;
mod journal;
mod parsers;
mod parsing;
mod paths;
mod programs;
mod repeats;
mod settings;
mod support;
mod timestamps;
