//! The crate's tests, through its public interface. They are one program, so that they link once.

mod allocation;
mod batches;
mod devices;
mod filters;
mod formats;
mod framing;
mod parsing;
mod paths;
mod repeats;
mod settings;
mod support;
mod timestamps;
