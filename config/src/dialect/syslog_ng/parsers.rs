//! Parsers. A message that one of them cannot parse does not match its path.

use ringlog_syslog::{
    Action, Condition, CsvEscape, Expression, Field, FieldPath, Filter, HeaderForm, Syntax, SyslogNgCsv, SyslogNgJson,
    SyslogNgPairs,
};

use super::filters::store_groups;
use super::flow::Step;
use super::options::{Options, is_on};
use super::patterns::{self, Matcher};
use super::reading::Sender;
use super::rewrites::{own_or_named, set};
use super::tokens::keyword;
use super::{Compiler, always, macros, only_if};
use crate::dialect::guard::{ALWAYS, any};
use crate::error::Result;

const KNOWN: &str = "json-parser kv-parser csv-parser regexp-parser syslog-parser";
/// A parser that finds one of these names sets the message's own.
const OWN_NAMES: [&str; 6] = ["HOST", "PROGRAM", "PID", "MSGID", "MESSAGE", "MSG"];

impl<'a> Compiler<'a> {
    pub fn parser(&mut self, call: &Options<'a>) -> Result<Vec<Step>> {
        if !KNOWN.split(' ').any(|known| known == call.name) {
            return Err(call.unsupported("parser", KNOWN));
        }
        call.no_values()?;
        let from = call.get("template").map_or(Ok(Field::Msg), |template| self.field_of(template.value()?))?;
        let prefix = call.text("prefix")?.unwrap_or_default().to_owned();
        let mut names =
            Vec::from_iter(OWN_NAMES.iter().filter(|name| name.starts_with(&prefix)).map(|it| it.to_string()));
        let (with, may_fail) = match call.name.as_str() {
            "json-parser" => (Syntax::SyslogNgJson(SyslogNgJson { prefix, marker: text(call, "marker", "")? }), true),
            "kv-parser" => {
                let assign = text(call, "value-separator", "=")?.parse().map_err(|error| call.origin.blame(error))?;
                (
                    Syntax::SyslogNgPairs(SyslogNgPairs {
                        prefix,
                        assign,
                        delimiter: text(call, "pair-separator", ", ")?,
                    }),
                    false,
                )
            }
            "csv-parser" => {
                let csv = csv(call, &prefix)?;
                names.clone_from(&csv.columns);
                let may_fail = csv.exact;
                (Syntax::SyslogNgCsv(Box::new(csv)), may_fail)
            }
            "syslog-parser" => return self.syslog_parser(call, from),
            _ => return self.regexp_parser(call, &from, &prefix),
        };
        with.check().map_err(|error| call.origin.blame(error))?;
        self.before.push(always(Action::ParseField { from, with, into: FieldPath::all(), replace: true }));
        for name in names {
            self.before.extend(move_to_own(&name).map_err(|error| call.origin.blame(error))?);
        }
        call.finish("", self.translation)?;
        Ok(self.tested(if may_fail { Condition::Equals(Field::Parsed, "true".to_owned()) } else { ALWAYS }))
    }

    fn syslog_parser(&mut self, call: &Options<'a>, from: Field) -> Result<Vec<Step>> {
        let header = self.header(call, Sender::File)?;
        self.before.push(always(match header.form {
            HeaderForm::Absent => set(Field::Msg, Expression::Field(from)),
            _ => Action::Reread(from, header),
        }));
        call.finish("assume-utf8 validate-utf8 store-legacy-msghdr", self.translation)?;
        Ok(self.tested(ALWAYS))
    }

    fn regexp_parser(&mut self, call: &Options<'a>, from: &Field, prefix: &str) -> Result<Vec<Step>> {
        let (mut tests, mut stores) = (Vec::new(), Vec::new());
        for pattern in call.all("patterns").into_iter().flat_map(|option| option.values) {
            let matcher = Matcher::new(pattern, call)?;
            tests.push(matcher.condition(from.clone())?);
            stores.push(only_if(
                matcher.condition(from.clone())?,
                Action::Do(store_groups(&matcher, from.clone(), Some(prefix))?),
            ));
        }
        call.finish(patterns::TUNING, self.translation)?;
        Ok([self.tested(any(tests)), vec![Step::Run(vec![always(Action::First(stores))])]].concat())
    }
}

fn text(call: &Options, name: &str, default: &str) -> Result<String> {
    Ok(call.text(name)?.unwrap_or(default).to_owned())
}

fn move_to_own(name: &str) -> Result<Option<Filter>> {
    let Ok(own) = own_or_named(name) else { return Ok(None) };
    let (path, is_own) = (macros::flat(name)?, !matches!(own, Field::Named(_)));
    let steps = [set(own, Expression::Field(Field::Named(path.clone()))), Action::Remove(path.clone())];
    Ok(is_own.then(|| only_if(Condition::Exists(Field::Named(path)), Action::Do(steps.map(always).into()))))
}

fn csv(call: &Options, prefix: &str) -> Result<SyslogNgCsv> {
    let columns =
        call.get("columns").ok_or_else(|| call.origin.refuse("it has no columns", "add `columns(\"NAME\", ...)`"))?;
    let (mut letters, mut delimiters) = (" ".to_owned(), Vec::new());
    for option in call.all("delimiters") {
        let inner = option.options()?;
        delimiters
            .extend(inner.get("strings").map(|it| it.texts()).transpose()?.into_iter().flatten().map(str::to_owned));
        letters = inner.values.first().map(|it| &*it.text).or(inner.text("chars")?).map_or(letters, str::to_owned);
    }
    delimiters.extend(letters.chars().map(String::from));
    let doubled = call.text("quotes")?.map(|quotes| quotes.chars().flat_map(|quote| [quote; 2]).collect());
    let dialect = call.text("dialect")?.map(keyword);
    let is = |name: &'static str| call.has_flag(name) || dialect.as_deref() == Some(name);
    let escapes = [
        ("escape-backslash", CsvEscape::Backslash),
        ("escape-double-char", CsvEscape::Doubled),
        ("escape-none", CsvEscape::Never),
    ];
    let escape = escapes.map(|(name, escape)| is(name).then_some(escape)).into_iter().flatten().next();
    if let Some(option) = call.get("dialect").filter(|_| escape.is_none()) {
        return Err(option.refuse("escape-none, escape-backslash or escape-double-char"));
    }
    Ok(SyslogNgCsv {
        columns: columns.texts()?.into_iter().map(|name| format!("{prefix}{name}")).collect(),
        delimiters,
        quotes: call.text("quote-pairs")?.map(str::to_owned).or(doubled).unwrap_or_else(|| "\"\"''".to_owned()),
        escape: escape.unwrap_or_default(),
        // Any `flags()` replaces the default one.
        trim: call.has_flag("strip-whitespace") || call.get("flags").is_none(),
        greedy: call.has_flag("greedy"),
        null: call.text("null")?.map(str::to_owned),
        exact: call.has_flag("drop-invalid") | is_on(call.get("drop-invalid"), false)?,
    })
}
