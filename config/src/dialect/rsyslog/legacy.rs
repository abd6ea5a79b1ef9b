//! Which `$` directives are in force, and how they reach the inputs and actions that follow them.

use std::collections::HashMap;

use super::directives::Scope::{self, *};
use super::directives::{ANY_ACTION, DIRECTIVES, TUNING};
use super::params::{MAX_PARAMS, Param, Params};
use super::script::Script;
use crate::dialect::Translation;
use crate::error::{Origin, Result, suggest};

#[derive(Default)]
pub(super) struct Legacy {
    settings: HashMap<Scope, Vec<Param>>,
    /// Each `$outchannel`, as parameters of omfile.
    channels: HashMap<String, Params>,
}

impl Legacy {
    /// `written` has the directive's name, which is spelt with its `$`.
    pub fn directive(&mut self, written: Param, script: &mut Script, translation: &mut Translation) -> Result<()> {
        let Param { name, spelling, origin, .. } = &written;
        let param = |key| written.renamed(key);
        let mut note_as_ignored = |module| {
            translation.note(
                origin,
                format_args!("`{spelling}` is ignored, as in rsyslog: {module} is not loaded by this line"),
            )
        };
        match DIRECTIVES.iter().find(|(known, ..)| known.eq_ignore_ascii_case(name)) {
            Some(&(_, Global, key)) => script.globals.list.push(param(key)),
            Some(&(_, Opens(module), _)) if !script.modules.contains_key(module) => note_as_ignored(module),
            Some(&(_, Opens(module), key)) => {
                let mut input = self.in_force(module, origin).with("type", module);
                input.list.extend((!key.is_empty()).then(|| param(key)));
                script.inputs.push(input);
            }
            Some(&(_, scope, key)) => {
                let (in_force, param) = (self.settings.entry(scope).or_default(), param(key));
                in_force.retain(|old| old.name != param.name || old.name.contains("permittedpeer"));
                if in_force.len() >= MAX_PARAMS {
                    return Err(origin.refuse(format!("more than {MAX_PARAMS} permitted peers"), "use a wildcard"));
                }
                in_force.push(param);
            }
            None if name == "resetconfigvariables" => self.settings.retain(|scope, _| matches!(scope, Module(_))),
            None if written.is_among(TUNING) => written.note_as_tuning(translation),
            None if name == "outchannel" => self.add_channel(&written)?,
            None => {
                let nearest = suggest(name, DIRECTIVES.iter().map(|(known, ..)| *known));
                let advice = "remove it and what depends on it; docs/migrating.md lists what is supported";
                return Err(written.unsupported(if nearest.ends_with('?') { &nearest } else { advice }));
            }
        }
        Ok(())
    }

    /// `$outchannel NAME,FILE,SIZE,COMMAND`, of which the last two are optional.
    fn add_channel(&mut self, written: &Param) -> Result<()> {
        let mut parts = written.text().splitn(4, ',').map(str::trim);
        let name = parts.next().unwrap_or_default().to_owned();
        let keys = ["file", "rotation.sizeLimit", "rotation.sizeLimitCommand"].into_iter();
        let param = |(key, part): (_, &str)| Param::new(key, &written.spelling, vec![part.to_owned()], &written.origin);
        let list = Vec::from_iter(keys.zip(parts).filter(|(_, part)| !part.is_empty()).map(param));
        if list.first().is_none_or(|first| first.name != "file") {
            return Err(written.bad_value("write NAME,FILE,SIZE,COMMAND"));
        }
        if self.channels.len() >= MAX_PARAMS {
            return Err(written.origin.refuse(format!("more than {MAX_PARAMS} output channels"), "remove some"));
        }
        self.channels.entry(name).or_insert(Params { list, origin: written.origin.clone() });
        Ok(())
    }

    /// Gives a legacy action its channel and the directives that are in force. Of its module's parameters, only the
    /// template reaches it.
    pub fn complete_action(&mut self, mut action: Params, script: &Script) -> Result<Params> {
        let module = ["omfile", "omfwd", "omprog", "omuxsock", "mmnormalize"]
            .into_iter()
            .find(|&it| action.text("type") == Some(it));
        let own = module.map(|module| self.in_force(module, &action.origin));
        let general = self.in_force(ANY_ACTION, &action.origin);
        if let Some(name) = action.text("channel") {
            let missing =
                || action.origin.refuse(format!("there is no channel {name:?}"), "define it above, with $outchannel");
            action = action.or(Some(self.channels.get(name).ok_or_else(missing)?));
        }
        let mut loaded = module_of(&action, script).cloned();
        loaded.iter_mut().for_each(|module| module.list.retain(|param| param.name == "template"));
        Ok(action.or(own.as_ref()).or(Some(&general)).or(loaded.as_ref()))
    }

    /// An `action()` gets its module's parameters. Of the directives, only the default templates and the repeat
    /// setting reach it.
    pub fn complete_object(&self, action: Params, script: &Script) -> Params {
        let module = ["omfile", "omfwd"].into_iter().find(|&module| action.text("type") == Some(module));
        let reaching =
            module.into_iter().chain([ANY_ACTION]).filter_map(|module| self.settings.get(&Later(module))).flatten();
        let list = reaching.filter(|param| param.is_among("template repeatedmsgreduction")).cloned().collect();
        action.or(Some(&Params { list, origin: action.origin.clone() })).or(module_of(&action, script))
    }

    fn in_force(&mut self, module: &'static str, origin: &Origin) -> Params {
        let later = self.settings.get(&Later(module)).cloned().unwrap_or_default();
        Params {
            list: [later, self.settings.remove(&Next(module)).unwrap_or_default()].concat(),
            origin: origin.clone(),
        }
    }

    pub fn finish(self, script: &mut Script) {
        for (scope, params) in self.settings {
            if let Module(name) = scope
                && let Some(module) = script.modules.get_mut(name)
            {
                module.list.splice(..0, params);
            }
        }
    }
}

/// An output module's parameters as they stand so far: those that come after an action do not reach it.
fn module_of<'a>(action: &Params, script: &'a Script) -> Option<&'a Params> {
    let kind = action.text("type")?.to_ascii_lowercase();
    script.modules.get(kind.trim_start_matches("builtin:")).filter(|_| !kind.starts_with("mm"))
}
