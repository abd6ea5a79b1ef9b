//! rsyslog's language, in both its legacy and its object style.
//!
//! `syntax` reads the files into a [`script::Script`], in which `legacy` has turned each old directive into the
//! parameters of an object. `inputs` and `flow` then make inputs, rules and outputs of it.

mod actions;
mod comparisons;
mod directives;
mod expression;
mod flow;
mod functions;
mod globals;
mod imfile;
mod imjournal;
mod impstats;
mod inputs;
mod layout;
mod legacy;
mod legacy_action;
mod modifiers;
mod objects;
mod omfile;
mod omkafka;
mod params;
mod properties;
mod script;
mod statements;
mod stores;
mod syntax;
mod tables;
mod template_item;
mod template_syntax;
mod templates;
mod tls;
mod tokens;
mod values;

use super::Translation;
use crate::config_file::ConfigFile;
use crate::error::Result;

pub(crate) fn translate(source: &ConfigFile, translation: &mut Translation) -> Result<()> {
    let mut script = syntax::read(source, translation)?;
    let bindings = inputs::add_all(&script, translation)?;
    script.input_names = bindings.iter().map(|it| (it.input.clone(), it.rsyslog_name.clone())).collect();
    flow::add_rules(&script, &bindings, translation)?;
    templates::add_notes(&script, translation);
    let applied = globals::apply(&script, translation);
    translation.recover(applied)
}
