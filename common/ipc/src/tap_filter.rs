//! Which records a viewer wants. These are plain values, so that root can pass them on and compile nothing.

use ringlog_syslog::{Condition, Field, FieldPath};
use serde::{Deserialize, Serialize};

/// A record must match one entry of each list that is not empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TapFilter {
    pub inputs: Vec<String>,
    pub uids: Vec<u32>,
    /// `postfix` also stands for `postfix/smtp`.
    pub apps: Vec<String>,
    pub tenants: Vec<String>,
    /// Each field is a list of its own. Without a value, it only has to exist.
    pub fields: Vec<(FieldPath, Option<String>)>,
}

impl TapFilter {
    /// None if every record matches.
    pub fn condition(&self) -> Option<Condition> {
        let one_of = |field, texts: &[String]| (!texts.is_empty()).then(|| Condition::OneOf(field, texts.to_vec()));
        let app = one_of(Field::App, &self.apps).zip(one_of(Field::Program, &self.apps));
        let mut all = Vec::from_iter(one_of(Field::Input, &self.inputs));
        all.extend(one_of(Field::Uid, &Vec::from_iter(self.uids.iter().map(u32::to_string))));
        all.extend(one_of(Field::Tenant, &self.tenants));
        all.extend(app.map(|(whole, program)| Condition::Any(vec![whole, program])));
        for (index, (path, _)) in self.fields.iter().enumerate() {
            if self.fields[..index].iter().all(|(earlier, _)| earlier != path) {
                let own = self.fields.iter().filter(|(other, _)| other == path).map(|(_, value)| value.clone());
                all.push(Condition::Exists(Field::Named(path.clone())));
                all.extend(one_of(Field::Named(path.clone()), &own.collect::<Option<Vec<_>>>().unwrap_or_default()));
            }
        }
        (!all.is_empty()).then_some(Condition::All(all))
    }
}
