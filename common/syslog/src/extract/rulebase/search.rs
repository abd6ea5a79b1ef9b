//! Finds the first rule that fits a text, and makes the fields that liblognorm makes, in its order.

use super::definition::Definition;
use super::lines::{self, Rulebase};
use super::tree::{ROOT, Step, Tree};
use super::types::Type;
use super::values::Scratch;
use crate::fields::{Kind, TreeWriter, Value};

/// How many fields are tried for one text. Each may read all of it.
const MAX_TRIES: usize = 4096;

#[derive(Clone, Debug)]
pub(crate) struct Normalizer {
    tree: Tree,
    /// From the root to where the search stands.
    path: Vec<Visit>,
    scratch: Scratch,
}

#[derive(Clone, Copy, Debug)]
struct Visit {
    node: usize,
    /// How much of the text has been matched on the way here.
    at: usize,
    untried: Option<usize>,
    /// Where `unparsed-data` would start, going by this node and those below it.
    furthest: usize,
}

enum Miss {
    At(usize),
    TooManyTries,
}

impl Normalizer {
    /// Panics unless the rulebase has passed its check.
    pub fn new(rulebase: &Rulebase) -> Self {
        let (tree, _) = lines::read(&rulebase.0).expect("a rulebase that was checked");
        Self { tree, path: Vec::new(), scratch: Scratch::default() }
    }

    /// With the older syntax, rsyslog calls every parse a success.
    pub fn is_old(&self) -> bool {
        self.tree.is_old
    }

    /// A text that fits no rule becomes the fields `originalmsg` and `unparsed-data`.
    pub fn read(&mut self, text: &[u8], out: &mut TreeWriter) -> Option<()> {
        out.repeat_as_rsyslog();
        let Err(miss) = self.search(text) else { return self.write_fields(text, out) };
        let start = if let Miss::At(start) = miss { start } else { 0 };
        out.note_cut(matches!(miss, Miss::TooManyTries));
        out.push(b"originalmsg", Value::text(text));
        out.push(b"unparsed-data", Value::text(&text[start..]));
        None
    }

    fn search(&mut self, text: &[u8]) -> Result<(), Miss> {
        let Self { tree, path, scratch } = self;
        let visit = |node: usize, at| {
            let furthest = if tree.is_old || !tree.is_within_literal(node) { at } else { 0 };
            Visit { node, at, untried: tree.nodes[node].first_child, furthest }
        };
        path.clear();
        let (mut here, mut tries) = (visit(ROOT, 0), 0);
        loop {
            let (node, rest) = (&tree.nodes[here.node], &text[here.at..]);
            let follows_field = matches!(node.step, Step::Field(_));
            if let Some(child) = here.untried {
                here.untried = tree.nodes[child].next_sibling;
                // The older search tries a field at the text's end only after a literal that is its parent's one way on.
                let ends_plainly = || follows_field || path.last().is_none_or(|it| tree.only_child(it.node).is_none());
                let length = match &tree.nodes[child].step {
                    Step::Byte(byte) => (rest.first() == Some(byte)).then_some(1),
                    Step::Field(it) if tree.is_old && rest.is_empty() && (it.kind == Type::Rest || ends_plainly()) => {
                        None
                    }
                    Step::Field(_) if tries == MAX_TRIES => return Err(Miss::TooManyTries),
                    Step::Field(field) => {
                        tries += 1;
                        field.read(rest, scratch).map(|(length, _)| length)
                    }
                };
                if let Some(length) = length {
                    path.push(here);
                    here = visit(child, here.at + length);
                }
            } else if rest.is_empty() && node.tags.is_some() {
                path.push(here);
                return Ok(());
            } else {
                let furthest = here.furthest;
                here = path.pop().ok_or(Miss::At(furthest))?;
                // The older search forgets a branch that a field began and that used up the text.
                if !(tree.is_old && follows_field && furthest == text.len()) {
                    here.furthest = here.furthest.max(furthest);
                }
            }
        }
    }

    /// The last field comes first.
    fn write_fields(&mut self, text: &[u8], out: &mut TreeWriter) -> Option<()> {
        let Self { tree, path, scratch } = self;
        for pair in path.windows(2).rev() {
            if let Step::Field(field) = &tree.nodes[pair[1].node].step {
                write_field(field, &text[pair[0].at..], scratch, out);
            }
        }
        // Of rules that differ only in fields that matched nothing, the shortest gives the tags.
        let mut ends =
            path.iter().filter(|visit| visit.at == text.len()).flat_map(|visit| &tree.nodes[visit.node].tags);
        let tags = if tree.is_old { ends.next_back() } else { ends.next() }?;
        if !tags.is_empty() {
            out.open(b"event.tags", Kind::Array);
            tags.iter().for_each(|tag| out.push(b"", Value::text(tag.as_bytes())));
            out.close();
        }
        for (name, value) in tags.iter().rev().filter_map(|tag| tree.annotations.get(tag)).flatten() {
            out.push(name.as_bytes(), Value::text(value.as_bytes()));
        }
        Some(())
    }
}

fn write_field(field: &Definition, text: &[u8], scratch: &mut Scratch, out: &mut TreeWriter) {
    let spreads = field.name == b"." || field.kind == Type::Iptables;
    if !spreads && field.name == b"-" {
        return;
    }
    let Some((_, value)) = field.read(text, scratch) else { return };
    let is_object = value.kind == Kind::Object;
    if spreads && is_object {
        value.members().for_each(|(name, value)| out.push(name, value));
    } else {
        out.push(&field.name, value);
    }
    out.note_cut(is_object && scratch.tree.is_cut());
}
