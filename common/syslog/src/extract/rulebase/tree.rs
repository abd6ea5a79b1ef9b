//! All the rules as one tree, with a node for each field and for each byte of literal text.

use std::collections::BTreeMap;

use super::definition::{Definition, USUAL_PRIORITY};

pub(super) const ROOT: usize = 0;

#[derive(Clone, Debug)]
pub(super) struct Tree {
    pub nodes: Vec<Node>,
    /// The fields that each tag adds.
    pub annotations: BTreeMap<String, Vec<(String, String)>>,
    /// The older syntax has another order of search.
    pub is_old: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Node {
    /// What leads here.
    pub step: Step,
    /// Those of one parent are linked in the order in which they are tried.
    pub first_child: Option<usize>,
    pub next_sibling: Option<usize>,
    /// A rule ends here.
    pub tags: Option<Box<[String]>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Step {
    Byte(u8),
    Field(Box<Definition>),
}

impl Default for Tree {
    fn default() -> Self {
        let root = Node { step: Step::Byte(0), first_child: None, next_sibling: None, tags: None };
        Self { nodes: vec![root], annotations: BTreeMap::new(), is_old: false }
    }
}

impl Tree {
    /// The child that this step leads to, which is made if need be.
    pub fn add(&mut self, parent: usize, step: Step) -> usize {
        let (mut before, mut after) = (None, self.nodes[parent].first_child);
        while let Some(child) = after.filter(|&child| self.nodes[child].step.rank() <= step.rank()) {
            if self.nodes[child].step == step {
                return child;
            }
            (before, after) = (after, self.nodes[child].next_sibling);
        }
        let new = self.nodes.len();
        self.nodes.push(Node { step, first_child: None, next_sibling: after, tags: None });
        match before {
            Some(before) => self.nodes[before].next_sibling = Some(new),
            None => self.nodes[parent].first_child = Some(new),
        }
        new
    }

    /// None too if a rule ends at `parent`.
    pub fn only_child(&self, parent: usize) -> Option<usize> {
        let parent = &self.nodes[parent];
        parent.first_child.filter(|&child| parent.tags.is_none() && self.nodes[child].next_sibling.is_none())
    }

    /// Whether nothing but the next byte of the same literal can follow.
    pub fn is_within_literal(&self, node: usize) -> bool {
        let is_byte = |node: usize| matches!(self.nodes[node].step, Step::Byte(_));
        is_byte(node) && self.only_child(node).is_some_and(is_byte)
    }
}

impl Step {
    fn rank(&self) -> (u64, u8) {
        match self {
            Self::Byte(_) => (USUAL_PRIORITY, 4),
            Self::Field(field) => field.rank,
        }
    }
}
