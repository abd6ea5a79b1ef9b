//! Message modification modules: an action becomes a filter that parses or scrubs the record.

mod mmanon;
mod rulebase;

use ringlog_syslog::{Action, Character, Condition, Field, FieldPath, Filter, Scope, Scrub, Syntax};

use super::params::Params;
use super::properties::{self, Property};
use super::script::Script;
use crate::dialect::Translation;
use crate::error::Result;

/// These modules never fail and write nothing, so the general settings of an action have nothing to act on.
const TUNING: &str = "action.resume* action.report* action.copymsg action.writeallmarkmessages action.errorfile* \
    action.repeatedmsgcontainsoriginalmsg";

/// None if the action is no such module.
pub(super) fn translate(
    params: &Params,
    script: &Script,
    translation: &mut Translation,
) -> Result<Option<Vec<Filter>>> {
    let kind = params.required("type")?.text().to_ascii_lowercase();
    let parse = |from, with, root| -> Result<Action> {
        Ok(Action::ParseField { from, with, into: container(params, root, script)?, replace: true })
    };
    let then = match kind.as_str() {
        "mmjsonparse" => {
            let cookie = params.text("cookie").unwrap_or("@cee:").to_owned();
            parse(source(params, None, script)?, Syntax::MmJsonParse { cookie }, "container")?
        }
        "mmnormalize" => {
            let rules = Syntax::Rulebase(rulebase::read(params, translation)?);
            parse(source(params, Some("variable"), script)?, rules, "path")?
        }
        "mmfields" => {
            let delimiter = character(params, "separator", ",")?;
            parse(source(params, None, script)?, Syntax::MmFields { delimiter }, "jsonRoot")?
        }
        "mmpstrucdata" => {
            let lower_case = params.switch("sd_name.lowercase")?.unwrap_or(true);
            parse(Field::StructuredData, Syntax::MmPStrucData { lower_case }, "jsonRoot")?
        }
        "mmutf8fix" => Action::Scrub(repair(params)?),
        "mmanon" => Action::Scrub(mmanon::read(params, translation)?),
        "mmrm1stspace" => Action::Scrub(Scrub::FirstSpace),
        _ if kind.starts_with("mm") => {
            let hint = "use mmjsonparse, mmnormalize, mmfields, mmpstrucdata, mmutf8fix, mmanon or mmrm1stspace";
            return Err(params.origin.refuse(format!("the module `{kind}` is not supported"), hint));
        }
        _ => return Ok(None),
    };
    params.forbid("queue.type", &["direct"], "with a queue, later rules would not see the changes; remove it")?;
    for name in ["name", "template", "repeatedMsgReduction"] {
        params.get(name);
    }
    params.finish(TUNING, translation)?;
    // Otherwise each record without any would be counted as a failure.
    let when = (kind == "mmpstrucdata").then_some(Condition::Exists(Field::StructuredData));
    Ok(Some(vec![Filter { when, then }]))
}

/// `variable` is the parameter that may name another property than `msg`.
fn source(params: &Params, variable: Option<&str>, script: &Script) -> Result<Field> {
    let given = variable.and_then(|name| params.get(name));
    let name = if params.is_on("useRawMsg")? { "rawmsg" } else { given.map_or("msg", |param| param.text()) };
    let origin = given.map_or(&params.origin, |param| &param.origin);
    match properties::value(script, name).map_err(|error| origin.blame(error))? {
        Property::Field(field) if field != Field::Input => Ok(field),
        _ => Err(origin.refuse(format!("`{name}` cannot be parsed here"), "set a variable to it, and name that")),
    }
}

/// Where the fields go.
fn container(params: &Params, name: &str, script: &Script) -> Result<FieldPath> {
    let Some(param) = params.get(name) else {
        return Ok(FieldPath::new(Scope::Message, [], properties::ignores_case(script)?)?);
    };
    let path = properties::target(script, param.text().trim_start_matches('$'));
    path.map_err(|error| param.origin.blame(error))?.ok_or_else(|| param.bad_value("write a variable such as $!parsed"))
}

fn repair(params: &Params) -> Result<Scrub> {
    let with = character(params, "replacementChar", " ")?;
    match params.get("mode").filter(|mode| mode.text() != "utf-8") {
        None => Ok(Scrub::InvalidUtf8(with)),
        Some(mode) if mode.text() == "controlcharacters" => Ok(Scrub::Unprintable(with)),
        Some(mode) => Err(mode.bad_value("write utf-8 or controlcharacters")),
    }
}

fn character(params: &Params, name: &str, default: &str) -> Result<Character> {
    params.parsed(name, "write one ASCII character")?.map_or_else(|| Ok(default.parse()?), Ok)
}
