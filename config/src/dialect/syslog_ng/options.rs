//! What stands in the brackets of a driver, a filter or a rule: plain values, and options with brackets of their own.
//!
//! An option that nothing has asked for is refused at the end, so none can be passed over in silence.

use std::cell::{Cell, RefCell};

use super::tokens::{Kind, Token, end, keyword, statements};
use crate::dialect::Translation;
use crate::error::{Error, Origin, Result};
use crate::written::{Id, Mode};

pub(super) struct Options<'a> {
    /// Of the driver, as a keyword.
    pub name: String,
    pub origin: &'a Origin,
    pub values: Vec<&'a Token>,
    pub named: Vec<Named<'a>>,
    asked_flags: RefCell<Vec<&'static str>>,
}

pub(super) struct Named<'a> {
    pub name: String,
    pub token: &'a Token,
    pub values: &'a [Token],
    is_used: Cell<bool>,
}

impl<'a> Options<'a> {
    pub fn of(name: &'a Token, tokens: &'a [Token]) -> Result<Self> {
        let mut options = Self::empty(name.keyword(), &name.origin);
        options.add(tokens).map(|()| options)
    }

    pub fn empty(name: String, origin: &'a Origin) -> Self {
        Options { name, origin, values: Vec::new(), named: Vec::new(), asked_flags: RefCell::default() }
    }

    /// For a statement such as `file("x" perm(0600))`.
    pub fn of_call(statement: &'a [Token]) -> Result<Self> {
        match statement {
            [name, Token { kind: Kind::Parens(inside), .. }, rest @ ..] => {
                end(rest).and_then(|()| Self::of(name, inside))
            }
            _ => Err(statement[0].unexpected("write a name and brackets, such as `file(\"/var/log/messages\");`")),
        }
    }

    pub fn add(&mut self, tokens: &'a [Token]) -> Result<()> {
        for mut rest in statements(tokens) {
            while let [token, later @ ..] = rest {
                rest = later;
                match (&token.kind, later.first().and_then(Token::parens)) {
                    (Kind::Word, Some(values)) => {
                        self.named.push(Named { name: token.keyword(), token, values, is_used: Cell::new(false) });
                        rest = &later[1..];
                    }
                    (Kind::Word | Kind::Quoted, _) => self.values.push(token),
                    _ => return Err(token.unexpected("write an option such as `port(514)`")),
                }
            }
        }
        Ok(())
    }

    /// Each option with one of these names, which have spaces between them.
    pub fn all(&self, names: &str) -> Vec<&Named<'a>> {
        let found = self.named.iter().filter(|option| names.split(' ').any(|name| name == option.name));
        found.inspect(|option| option.is_used.set(true)).collect()
    }

    /// The last one counts, and one with empty brackets is as good as none.
    pub fn get(&self, names: &str) -> Option<&Named<'a>> {
        self.all(names).pop().filter(|option| !option.values.is_empty())
    }

    /// Likewise, or else the global option.
    pub fn or<'s>(&'s self, globals: &'s Self, names: &str) -> Option<&'s Named<'a>> {
        let global = globals.get(names);
        self.get(names).or(global)
    }

    pub fn text(&self, names: &str) -> Result<Option<&'a str>> {
        self.get(names).map(Named::text).transpose()
    }

    /// Its plain values, of which there must be `N`.
    pub fn required<const N: usize>(&self, example: &str) -> Result<[&'a Token; N]> {
        let hint = format!("write it as `{}({example})`", self.name);
        match self.values.get(N) {
            Some(extra) => Err(extra.unexpected(hint)),
            None => self.values[..].try_into().map_err(|_| self.origin.refuse("a value is missing here", hint)),
        }
    }

    pub fn no_values(&self) -> Result<()> {
        self.required::<0>("option(value)").map(drop)
    }

    pub fn has_flag(&self, flags: &'static str) -> bool {
        self.asked_flags.borrow_mut().extend(flags.split(' '));
        let given = self.all("flags").into_iter().flat_map(|option| option.values);
        given.map(|flag| keyword(&flag.text)).any(|flag| flags.split(' ').any(|wanted| wanted == flag))
    }

    pub fn unsupported(&self, kind: &str, known: &str) -> Error {
        let hint = format!("use one of {}", known.replace(' ', ", "));
        self.origin.refuse(format!("the {kind} `{}()` is not supported", self.name), hint)
    }

    /// Notes each option or flag in `tuning`, where a name may end in `*`, and refuses any other that is left.
    pub fn finish(&self, tuning: &str, translation: &mut Translation) -> Result<()> {
        let flags = self.all("flags").into_iter().flat_map(|option| option.values);
        let is_left = |flag: &String| !flag.is_empty() && !self.asked_flags.borrow().contains(&flag.as_str());
        let flags = flags.map(|flag| (keyword(&flag.text), flag, "flag")).filter(|(flag, ..)| is_left(flag));
        let options = self.named.iter().filter(|it| !it.is_used.get()).map(|it| (it.name.clone(), it.token, "option"));
        let mut tuned = Vec::new();
        for (name, token, kind) in options.chain(flags) {
            let fits = |known: &str| known.strip_suffix('*').map_or(known == name, |start| name.starts_with(start));
            if !tuning.split_whitespace().any(fits) {
                let fault = format!("the {kind} `{name}` is not supported in `{}`", self.name);
                return Err(token.origin.refuse(fault, "check its spelling, or remove it"));
            }
            tuned.push((name, token));
        }
        if let [(_, first), ..] = tuned[..] {
            let names = Vec::from_iter(tuned.into_iter().map(|(name, _)| name)).join(", ");
            translation.note(&first.origin, format!("no effect here: {names}"));
        }
        Ok(())
    }
}

impl<'a> Named<'a> {
    pub fn value(&self) -> Result<&'a Token> {
        match self.values {
            [only] if only.is_value() => Ok(only),
            _ => Err(self.refuse("one value")),
        }
    }

    pub fn text(&self) -> Result<&'a str> {
        Ok(&self.value()?.text)
    }

    pub fn texts(&self) -> Result<Vec<&'a str>> {
        self.values.iter().map(|it| it.is_value().then_some(&*it.text).ok_or_else(|| self.refuse("texts"))).collect()
    }

    pub fn options(&self) -> Result<Options<'a>> {
        Options::of(self.token, self.values)
    }

    pub fn is_on(&self) -> Result<bool> {
        match keyword(self.text()?).as_str() {
            "yes" | "on" => Ok(true),
            "no" | "off" => Ok(false),
            other => number(other).map(|number| number != 0).ok_or_else(|| self.refuse("`yes` or `no`")),
        }
    }

    pub fn number<T: TryFrom<u64>>(&self) -> Result<T> {
        number(self.text()?).and_then(|number| number.try_into().ok()).ok_or_else(|| self.refuse("a whole number"))
    }

    /// None for -1, which leaves it to the system.
    pub fn id(&self) -> Result<Option<Id>> {
        Ok(Some(self.text()?).filter(|text| *text != "-1").map(Id::from))
    }

    pub fn mode(&self) -> Result<Option<Mode>> {
        (self.text()? != "-1").then(|| self.number().map(Mode)).transpose()
    }

    pub fn refuse(&self, wanted: &str) -> Error {
        self.token.origin.refuse(format!("`{}` needs {wanted}", self.name), "correct its value")
    }
}

/// Reads an option that may be absent.
pub(super) fn read<'o, 'a, T>(option: Option<&'o Named<'a>>, how: fn(&'o Named<'a>) -> Result<T>) -> Result<Option<T>> {
    option.map(how).transpose()
}

pub(super) fn is_on(option: Option<&Named>, default: bool) -> Result<bool> {
    option.map_or(Ok(default), Named::is_on)
}

/// Decimal, `0640`, `0x1f`, or with a unit such as `10MiB`.
pub(super) fn number(text: &str) -> Option<u64> {
    let text = text.to_ascii_lowercase();
    if let Some(digits) = text.strip_prefix("0x") {
        return u64::from_str_radix(digits, 16).ok();
    }
    let (digits, unit) = text.split_at(text.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(text.len()));
    let unit = unit.strip_suffix('b').unwrap_or(unit);
    let (base, unit) = unit.strip_suffix('i').map_or((1000u64, unit), |unit| (1024, unit));
    let power = ["", "k", "m", "g"].iter().position(|known| *known == unit)?;
    let octal = digits.strip_prefix('0').and_then(|digits| u64::from_str_radix(digits, 8).ok());
    octal.or(digits.parse().ok())?.checked_mul(base.pow(power as u32))
}
