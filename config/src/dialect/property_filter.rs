//! `:property, operator, "value"`, which both dialects have, each with its own properties.

use ringlog_syslog::{Condition, Field};

use super::Scanner;
use super::guard::not;
use super::posix_regex::{self, Syntax};
use crate::error::{Origin, Result, suggest};

const OPERATORS: [&str; 7] = ["contains", "isequal", "startswith", "endswith", "isempty", "regex", "ereregex"];

pub(super) struct PropertyFilter {
    pub property: String,
    operator: String,
    /// With its escapes still in it, since they differ.
    pub value: String,
    pub origin: Origin,
}

impl PropertyFilter {
    /// Starts after the colon.
    pub fn read(scanner: &mut Scanner) -> Result<Self> {
        let start = scanner.at;
        let mut part = || {
            scanner.skip_spaces();
            let word = scanner.take_while(|letter| letter != ',' && !letter.is_whitespace());
            scanner.skip_spaces();
            if scanner.take(",") {
                return Ok(word.to_ascii_lowercase());
            }
            Err(scanner.since(start).refuse("this is not a property filter", "write :property, operator, \"value\""))
        };
        let (property, operator) = (part()?, part()?);
        scanner.skip_spaces();
        let value = scanner.quoted('"')?;
        Ok(PropertyFilter { property, operator, value, origin: scanner.since(start) })
    }

    pub fn condition(&self, field: Field, value: String) -> Result<Condition> {
        let (is_negated, operator) =
            self.operator.strip_prefix('!').map_or((false, &*self.operator), |rest| (true, rest));
        let caseless = operator.strip_prefix("icase_").or(operator.strip_suffix("_i"));
        let regex = |syntax| posix_regex::compile(&value, syntax).map_err(|error| self.origin.blame(error));
        let test = match caseless.unwrap_or(operator) {
            "contains" => Condition::Contains(field, value),
            "isequal" => Condition::Equals(field, value),
            "startswith" => Condition::Prefix(field, value),
            "endswith" => Condition::Suffix(field, value),
            "isempty" => Condition::Equals(field, String::new()),
            "regex" => Condition::Regex(field, regex(Syntax::Basic)?),
            "ereregex" | "eregex" => Condition::Regex(field, regex(Syntax::Extended)?),
            other => return Err(self.origin.refuse(format!("unknown operator `{other}`"), suggest(other, OPERATORS))),
        };
        let test = if caseless.is_some() { Condition::IgnoreCase(Box::new(test)) } else { test };
        Ok(if is_negated { not(test) } else { test })
    }
}
