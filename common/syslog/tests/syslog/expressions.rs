//! Expressions and their functions.
