//! Random statements, and the rulesets and templates that they use.

use fastrand::Rng;

use super::expressions::{Expressions, SELECTORS, VARIABLES};
use super::messages;

pub const PREAMBLE: &str = r#"module(load="mmjsonparse")
module(load="fmhash")
lookup_table(name="names" file="/etc/names.json")
lookup_table(name="levels" file="/etc/levels.json")
template(name="state" type="string" string="%pri% %$!% %$.%\n")
template(name="short" type="string" string="%programname%/%$!a%")
template(name="edited" type="string" string="%msg:2:9:uppercase%%$.x:::json%\n")
"#;
pub const NAMES: &str = r#"{"version": 1, "nomatch": "nobody", "type": "string", "table": [
    {"index": "bob", "value": "staff"}, {"index": "sshd", "value": "12"}, {"index": "7", "value": "seven"},
    {"index": "", "value": "empty"}]}"#;
pub const LEVELS: &str = r#"{"version": 1, "type": "sparseArray", "table": [
    {"index": 1, "value": "low"}, {"index": 5, "value": "middle"}, {"index": 12, "value": "high"}]}"#;
/// rsyslog puts a new member in the place of one that was removed, unless the tree has been copied since.
const COPY_FIELDS: &str = "reset $.t = $!; unset $!; if $.t != \"\" then set $! = $.t; unset $.t;";
const COPY_VARIABLES: &str = "reset $!t = $.; unset $.; if $!t != \"\" then set $. = $!t; unset $!t;";
const RANGES: &str = ":|:|:|:|2:6|3:$|1:8|F,32:2|F,44:1|R,ERE,0,DFLT:[0-9]+--end|R,ERE,1,BLANK:([a-z]+)=--end";
const OPTIONS: &str = "|||uppercase|lowercase|json|jsonf|csv|compressspace|drop-last-lf|secpath-drop|space-cc";
const MESSAGES: usize = 8;

pub struct Program {
    pub name: String,
    pub text: String,
    pub messages: Vec<String>,
}

struct Writer {
    values: Expressions,
    name: String,
    /// The templates and rulesets so far.
    definitions: String,
    /// Those that may be called.
    rulesets: Vec<String>,
    actions: usize,
    calls_indirectly: bool,
}

impl Program {
    pub fn new(seed: u64, number: u64, calls_indirectly: bool) -> Self {
        let (name, mut random) = (format!("p{number}"), Rng::with_seed(seed << 32 | number));
        let messages = (0..MESSAGES).map(|_| messages::message(&mut random, &name)).collect();
        let values = Expressions { random, global: String::new() };
        let (definitions, rulesets) = Default::default();
        let mut writer = Writer { values, name: name.clone(), definitions, rulesets, actions: 0, calls_indirectly };
        for ruleset in ["a", "b.c"].iter().take(writer.values.random.usize(..3)) {
            // What has a queue runs beside its caller, so it shares no global and no ruleset with it.
            let has_queue = writer.rulesets.is_empty() && writer.values.random.u32(..4) == 0;
            writer.values.global = if has_queue { "$.g".to_owned() } else { format!("$/{name}") };
            let queue = if has_queue { " queue.type=\"LinkedList\" queue.timeoutShutdown=\"9000\"" } else { "" };
            writer.ruleset(format!("{name}{ruleset}"), queue, 3);
        }
        writer.values.global = format!("$/{name}");
        writer.ruleset(name.clone(), "", 8);
        Program { name, text: writer.definitions, messages }
    }
}

impl Writer {
    fn ruleset(&mut self, name: String, options: &str, most: usize) {
        let body = self.statements(most, 2) + &self.write("state");
        self.definitions += &format!("ruleset(name=\"{name}\"{options}) {{\n{body}\n}}\n");
        self.rulesets.push(name);
    }

    fn statements(&mut self, most: usize, depth: u32) -> String {
        (0..self.values.random.usize(1..=most)).map(|_| self.statement(depth) + "\n").collect()
    }

    fn block(&mut self, depth: u32) -> String {
        let statements = self.statements(2, depth - 1);
        let end = ["stop\n", "continue\n"].get(self.values.random.usize(..12)).unwrap_or(&"");
        format!("{{\n{statements}{end}}}")
    }

    fn target(&mut self) -> String {
        if self.values.random.u32(..12) == 0 { self.values.global.clone() } else { self.values.pick(VARIABLES) }
    }

    fn statement(&mut self, depth: u32) -> String {
        let (target, value) = (self.target(), self.values.any(2));
        match self.values.random.u32(..if depth == 0 { 20 } else { 30 }) {
            0 => format!("set {target} = {};", self.values.test(1, true)),
            1..8 => format!("set {target} = {value};"),
            8..10 => format!("reset {target} = {value};"),
            10 if self.values.random.u32(..8) == 0 => self.values.pick("unset $!;|unset $.;"),
            10 => format!("unset {target}; {}", if target.starts_with("$!") { COPY_FIELDS } else { COPY_VARIABLES }),
            11..13 => format!("set $.r = {};", self.parse_json(&target)),
            13..15 => self.values.pick("action(type=\"mmjsonparse\")|action(type=\"mmjsonparse\" cookie=\"\")"),
            // rsyslog gives a NUL byte for nothing, which only `set` removes, and refuses an index past 7.
            15 => {
                let (parent, key) = (self.values.variable(), self.values.pick("0|1|5|\"a\"|\"K\"|\"list\"|\"\""));
                format!("set {target} = get_property({parent}, {key}); set $.e = script_error();")
            }
            16 => {
                format!("set {target} = {}({value}); set $.e = script_error();", self.values.pick("parse_time|is_time"))
            }
            17 => self.action(),
            18..20 => self.call(),
            20..24 => {
                let mut text = format!("if {} then {}", self.condition(), self.block(depth));
                while self.values.random.u32(..4) == 0 {
                    text += &format!(" else if {} then {}", self.condition(), self.block(depth));
                }
                if self.values.random.bool() { format!("{text} else {}", self.block(depth)) } else { text }
            }
            24 => format!("{} {}", self.values.pick(SELECTORS), self.block(depth)),
            25 => {
                let property = self.values.pick("msg|programname|syslogtag|msgid|structured-data");
                let operator = self.values.pick("contains|!contains|isequal|startswith|regex|ereregex");
                format!(
                    ":{property}, {operator}, \"{}\" {}",
                    self.values.pick("a|o|app|-|[0-9]|bob"),
                    self.block(depth)
                )
            }
            _ => {
                let members = self.values.pick("$!|$!list|$!o|$.j|$.j!list|$.i|$.i!value|$!a");
                let (item, before) = (self.values.pick("$.i|$.i|$.k"), self.values.pick("|set $.y = $.y & $.i;"));
                // rsyslog drops the message if the loop's variable is gone by its end.
                let body = format!("{before}\n{}reset {item} = {item};", self.statements(2, depth - 1));
                format!("foreach ({item} in {members}) do {{ {body} }} {COPY_VARIABLES}")
            }
        }
    }

    fn condition(&mut self) -> String {
        match self.values.random.u32(..12) {
            // rsyslog keeps 8 bits of a value that is the whole condition.
            0 => format!("{} or 0", self.values.any(1)),
            1 => format!("{} == 0", self.parse_json("$.j")),
            2 => format!("$pri > 80 {} {} != 0", self.values.pick("and|or"), self.parse_json("$!o")),
            _ => self.values.test(1, true),
        }
    }

    fn parse_json(&mut self, target: &str) -> String {
        let random = &mut self.values.random;
        let literal = |json: String| format!("'{}'", json.replace('\\', "\\\\"));
        // Anything but an object at the top can crash rsyslog.
        let (text, target) = match random.u32(..6) {
            0 => (literal(messages::json_object(random, 0)), if random.bool() { "$!" } else { "$." }),
            1..3 => (literal(messages::json(random, 0)), target),
            _ => (self.values.pick("$msg|field($msg, \"@cee:\", 2)|$!o|$!list"), target),
        };
        format!("parse_json({text}, \"\\{target}\")")
    }

    fn call(&mut self) -> String {
        let Some(ruleset) = self.values.random.choice(&self.rulesets) else { return self.action() };
        match self.values.random.u32(..4) {
            0 if self.calls_indirectly => format!("call_indirect $hostname & \"{}\";", &ruleset[self.name.len()..]),
            1 if self.calls_indirectly => format!("call_indirect \"{}\" & $msgid;", ruleset.to_uppercase()),
            _ => format!("call {ruleset}"),
        }
    }

    fn action(&mut self) -> String {
        let name = format!("{}t{}", self.name, self.actions);
        let property = |_| {
            let name = match self.values.random.bool() {
                true => self.values.pick("msg|msg|syslogtag|programname|procid|pri-text|structured-data|rawmsg"),
                false => self.values.variable(),
            };
            let (range, mut options) = (self.values.pick(RANGES), vec![self.values.pick(OPTIONS)]);
            // ringlogd would escape a variable's control characters, so that a record stays one line.
            options.extend((name.starts_with('$') && !options[0].contains("json")).then(|| "drop-cc".to_owned()));
            // rsyslog writes a missing field with no name or quotes, which is not JSON.
            options.retain(|option| !(option.is_empty() || option == "jsonf" && range.starts_with('F')));
            options.extend((options.is_empty() && name.starts_with('$')).then(|| "drop-cc".to_owned()));
            format!("%{name}:{range}:{}%", options.join(","))
        };
        let text = [(); 3].map(property).join("|");
        self.definitions += &format!("template(name=\"{name}\" type=\"string\" string=\"{text}\\n\")\n");
        self.write(&name)
    }

    /// Each action has a file of its own, since rsyslog buffers each by itself.
    fn write(&mut self, template: &str) -> String {
        self.actions += 1;
        format!("action(type=\"omfile\" file=\"/var/log/{}/{}\" template=\"{template}\")", self.name, self.actions)
    }
}
