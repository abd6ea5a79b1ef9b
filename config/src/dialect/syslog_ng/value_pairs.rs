//! The arguments of `$(format-json)` and `$(format-welf)`, which choose and rename what they write.

use ringlog_syslog::{
    Action, Condition, Expression, Field, FieldPath, Filter, Function, PairsForm, Renaming, ValuePairs,
};

use super::templates::Style;
use super::{Compiler, always, fixed, only_if};
use crate::dialect::guard::not;
use crate::error::{Origin, Result};

const RFC3164: &str = "FACILITY PRIORITY HOST PROGRAM PID MESSAGE DATE";
/// The names that every message may have a value for.
const OWN_NAMES: &str = "HOST HOST_FROM MESSAGE PROGRAM PID MSGID SOURCE LEGACY_MSGHDR FILE_NAME";
const MACROS: &str = "FACILITY FACILITY_NUM SEVERITY SEVERITY_NUM PRIORITY LEVEL LEVEL_NUM TAG TAGS BSDTAG PRI SDATA \
    MSGHDR SOURCEIP MSG MESSAGE HOST LOGHOST";
const TIME_MACROS: &str = "DATE FULLDATE ISODATE STAMP YEAR YEAR_DAY MONTH MONTH_ABBREV MONTH_NAME DAY HOUR HOUR12 MIN \
    SEC USEC MSEC AMPM WEEKDAY WEEK_DAY WEEK_DAY_ABBREV WEEK_DAY_NAME WEEK ISOWEEK TZOFFSET TZ UNIXTIME";
const MAX_WORDS: usize = 512;

#[derive(Default)]
struct Arguments {
    pairs: ValuePairs,
    /// What the scopes select, before `--key` and `--exclude` have their say.
    plain_names: bool,
    dotted_names: bool,
    structured_data: bool,
    macros: Vec<String>,
    given: Vec<(String, String)>,
    /// The glob that renamings apply to.
    glob: Option<String>,
    keeps_first_dot: bool,
}

impl Compiler<'_> {
    pub fn value_pairs(
        &mut self,
        words: &[String],
        form: PairsForm,
        style: &Style,
        origin: &Origin,
    ) -> Result<Expression> {
        let mut all = Arguments::default();
        (all.pairs.form, all.pairs.typed) = (form, self.script.version.0 >= 4);
        all.keeps_first_dot = form == PairsForm::Welf;
        let mut words = words.iter().map(String::as_str).take(MAX_WORDS + 1).enumerate();
        while let Some((index, word)) = words.next() {
            let (option, value) = word.split_once('=').filter(|_| word.starts_with("--")).unzip();
            let mut value = || value.or_else(|| words.next().map(|(_, word)| word));
            all.add(option.unwrap_or(word), &mut value).filter(|()| index < MAX_WORDS).ok_or_else(|| {
                let hint =
                    format!("give it at most {MAX_WORDS} of --scope, --key, --exclude, --pair, --subkeys and --rekey");
                origin.refuse(format!("format-json's argument `{word}` is not supported, or not with this value"), hint)
            })?;
        }
        if all.macros.iter().any(|name| name == "TAGS") {
            self.translation.note(origin, "format-json leaves out SEQNUM, and the other macros that are not supported");
        }
        let Arguments { mut pairs, mut macros, given, .. } = all;
        // Keys and exclusions apply to the macros too, but a macro that is empty is never written.
        let verdict = |name: &str, default| {
            let select = [("*".to_owned(), default)].into_iter().chain(pairs.select.iter().cloned()).collect();
            ValuePairs { select, ..ValuePairs::default() }.selects(name.as_bytes())
        };
        macros.retain(|name| verdict(name, true));
        macros.extend(every_macro().filter(|name| verdict(name, false)));
        macros.extend(OWN_NAMES.split(' ').filter(|name| verdict(name, all.plain_names)).map(str::to_owned));
        macros.sort();
        macros.dedup();
        let scopes =
            [("*", all.plain_names), (".*", all.dotted_names), (".SDATA.*", all.dotted_names || all.structured_data)];
        pairs.select.splice(..0, scopes.map(|(glob, is_taken)| (glob.to_owned(), is_taken)));
        let first_dot = (".*".to_owned(), vec![Renaming::ReplacePrefix(".".to_owned(), "_".to_owned())]);
        pairs.rename.extend((!all.keeps_first_dot).then_some(first_dot));
        let mut values =
            vec![Expression::Field(Field::Named(FieldPath::all())), Expression::Field(Field::StructuredData)];
        let style = &Style { escapes: false, ..style.clone() };
        for name in macros {
            values.push(self.expression(&format!("${{{name}}}"), style, origin)?);
            pairs.names.push((name, false));
        }
        for (name, template) in given {
            let hinted = template.split_once('(').and_then(|(hint, rest)| Some((hint, rest.strip_suffix(')')?)));
            let (hint, template) =
                hinted.filter(|(hint, _)| hint.chars().all(|it| it.is_ascii_alphanumeric())).unwrap_or(("", &template));
            if !["", "string"].contains(&hint) {
                return Err(origin.refuse(format!("the type `{hint}()` is not supported in format-json"), "remove it"));
            }
            values.push(self.expression(template, style, origin)?);
            pairs.names.push((name, true));
        }
        Ok(Expression::Apply(Function::ValuePairs(Box::new(pairs)), values))
    }
}

/// For a filter that works out a line: one that gives the start of the message instead, if that line did not fit.
pub(super) fn shortened(filter: &Filter) -> Option<Filter> {
    let Action::Assign(variable, Expression::Apply(Function::ValuePairs(pairs), _)) = &filter.then else { return None };
    let names = ["ISODATE", "HOST", "PROGRAM", "MESSAGE", "TRUNCATED"].map(|name| (name.to_owned(), false)).into();
    let values =
        ["", "", "{time}", "{host}", "{app}", "{msg:..8192}", "true"].map(|it| Expression::Template(fixed(it)));
    let pairs = Function::ValuePairs(Box::new(ValuePairs { names, form: pairs.form, ..ValuePairs::default() }));
    let steps =
        [Action::Remove(FieldPath::all()), Action::Assign(variable.clone(), Expression::Apply(pairs, values.into()))];
    Some(only_if(not(Condition::Exists(Field::Named(variable.clone()))), Action::Do(steps.map(always).into())))
}

fn every_macro() -> impl Iterator<Item = String> {
    let times = ["", "R_", "S_", "C_", "P_"].into_iter();
    let times = times.flat_map(|prefix| TIME_MACROS.split_whitespace().map(move |name| format!("{prefix}{name}")));
    MACROS.split_whitespace().map(str::to_owned).chain(times)
}

impl Arguments {
    fn add<'w>(&mut self, option: &'w str, value: &mut dyn FnMut() -> Option<&'w str>) -> Option<()> {
        let mut rename = |step| {
            let glob = self.glob.clone()?;
            match self.pairs.rename.last_mut() {
                Some((last, steps)) if *last == glob => steps.push(step),
                _ => self.pairs.rename.push((glob, vec![step])),
            }
            Some(())
        };
        match option {
            "--shift" | "-S" => rename(Renaming::Shift(value()?.parse().ok()?))?,
            "--shift-levels" => rename(Renaming::ShiftLevels(value()?.parse().ok()?))?,
            "--add-prefix" | "-A" => rename(Renaming::ReplacePrefix(String::new(), value()?.to_owned()))?,
            "--replace-prefix" | "--replace" | "-R" => {
                let (old, new) = value()?.split_once('=')?;
                rename(Renaming::ReplacePrefix(old.to_owned(), new.to_owned()))?;
            }
            "--scope" | "-s" => value()?.split(',').try_for_each(|scope| self.add_scope(&scope.replace('_', "-")))?,
            "--exclude" | "-x" => self.pairs.select.extend(value()?.split(',').map(|glob| (glob.to_owned(), false))),
            "--rekey" | "-r" => self.glob = Some(value()?.to_owned()),
            "--subkeys" => {
                let prefix = value()?;
                self.add_plain(&format!("{prefix}*"));
                self.pairs.rename.push((format!("{prefix}*"), vec![Renaming::Shift(prefix.len())]));
            }
            "--omit-empty-values" => self.pairs.omit_empty = true,
            "--leave-initial-dot" => self.keeps_first_dot = true,
            "--cast" | "--no-cast" => self.pairs.typed = option == "--no-cast",
            "--auto-cast" => {}
            "--key" | "-k" | "--pair" | "-p" => self.add_plain(value()?),
            _ if option.starts_with('-') => return None,
            _ => self.add_plain(option),
        }
        Some(())
    }

    fn add_plain(&mut self, word: &str) {
        match word.split_once('=') {
            Some((name, template)) => self.given.push((name.to_owned(), template.to_owned())),
            None => {
                self.pairs.select.extend(word.split(',').map(|glob| (glob.to_owned(), true)));
                self.glob = Some(word.to_owned());
            }
        }
    }

    fn add_scope(&mut self, scope: &str) -> Option<()> {
        let macros = match scope {
            "rfc3164" | "core" | "base" => RFC3164.to_owned(),
            "rfc5424" | "syslog-proto" => format!("{RFC3164} MSGID"),
            "selected-macros" => format!("{RFC3164} TAGS SOURCEIP"),
            "all-macros" | "everything" => Vec::from_iter(every_macro()).join(" "),
            "nv-pairs" | "dot-nv-pairs" | "all-nv-pairs" | "sdata" => String::new(),
            _ => return None,
        };
        self.macros.extend(macros.split_whitespace().map(str::to_owned));
        self.plain_names |= ["nv-pairs", "all-nv-pairs", "everything"].contains(&scope);
        self.dotted_names |= ["dot-nv-pairs", "all-nv-pairs", "everything"].contains(&scope);
        self.structured_data |= ["rfc5424", "syslog-proto", "sdata"].contains(&scope);
        Some(())
    }
}
