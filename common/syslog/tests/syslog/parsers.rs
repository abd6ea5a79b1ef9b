//! The parsers that make fields of text.
