//! Runs the rule program. `program` compiles it, `run` takes a record through it, and `effect` makes each change.

mod cards;
mod chain;
mod context;
mod convert;
mod draft;
mod edit;
mod effect;
mod evaluate;
mod finder;
mod index;
mod matcher;
mod program;
mod redact;
mod repeat;
mod reread;
mod rewrite;
mod run;
mod screen;
mod secret;

pub use chain::FilterChain;
pub use matcher::Matcher;
pub use program::{Entry, Program};
pub use repeat::RepeatFilter;
pub use run::{Observer, Verdict};
