//! A program destination.

use std::collections::BTreeMap;

use ringlog_plan::{HandlerProtocol, ProgramTarget, SEARCH_PATH};

use super::{Context, absolute, absolute_if_set, limits};
use crate::error::{Error, Result};
use crate::written::{Interval, Program};

pub(super) fn check(context: &Context, name: &str, program: &Program) -> Result<ProgramTarget> {
    if program.transaction.is_some() && program.protocol != HandlerProtocol::Omprog {
        let error = Error::new("only the Omprog protocol has transactions").hint("add `protocol: Omprog`");
        return Err(error.at(&["transaction"]));
    }
    Ok(ProgramTarget {
        command: command(program)?,
        user: context.accounts.of_handlers(&program.user, context.settings.user.as_ref())?,
        environment: environment(program)?,
        handlers: limits::HANDLERS.or("handlers", program.handlers, 1)?,
        protocol: program.protocol,
        window: limits::WINDOW.or("window", program.window, 1)?,
        transaction: limits::WINDOW.if_set("transaction", program.transaction)?,
        timeout: limits::TIMER.or("timeout", program.timeout, Interval::seconds(30))?.0,
        close_timeout: limits::DRAIN_TIMEOUT.or("close_timeout", program.close_timeout, Interval::seconds(5))?.0,
        dead_letters: absolute_if_set("dead_letters", &program.dead_letters)?
            .unwrap_or_else(|| context.dead_letters_of(name)),
        output_file: absolute_if_set("output_file", &program.output_file)?,
    })
}

fn command(program: &Program) -> Result<Vec<String>> {
    let mut command = match (&program.shell, program.command.first()) {
        (Some(script), None) => vec!["/bin/sh".to_owned(), "-c".to_owned(), script.clone()],
        (None, Some(first)) if !first.is_empty() => program.command.clone(),
        _ => {
            let error = Error::new("a program needs either `command` or `shell`");
            return Err(error.hint("write `command: [\"/usr/local/bin/handler\", \"argument\"]`"));
        }
    };
    if command.iter().any(|word| word.contains('\0')) {
        return Err(Error::new("the command holds a NUL").hint("remove it"));
    }
    // A bare name is looked for in PATH when the handler starts.
    if command[0].contains('/') {
        command[0] = absolute("command", command[0].as_ref())?.to_string_lossy().into_owned();
    }
    Ok(command)
}

fn environment(program: &Program) -> Result<Option<BTreeMap<String, String>>> {
    let mut variables = program.environment.clone();
    if program.inherit_environment {
        let error = Error::new("`environment` and `inherit_environment` exclude each other").hint("remove one");
        return if variables.is_empty() { Ok(None) } else { Err(error.at(&["environment"])) };
    }
    let is_bad = |name: &str, value: &str| name.is_empty() || name.contains(['=', '\0']) || value.contains('\0');
    if let Some((name, _)) = variables.iter().find(|(name, value)| is_bad(name, value)) {
        let error = Error::new(format!("the variable {name:?} cannot be set"));
        return Err(error.hint("a name has no `=`, and neither name nor value a NUL").at(&["environment", name]));
    }
    variables.entry("PATH".to_owned()).or_insert_with(|| SEARCH_PATH.to_owned());
    Ok(Some(variables))
}
