//! Random expressions. They stay clear only of the faults in rsyslog that docs/rainerscript.md lists, each of which is
//! named where it is avoided.

use fastrand::Rng;

pub const VARIABLES: &str = "$!a|$!A|$!b|$!n|$!o|$!o!k|$!o!o!n|$!list|$!user|$.x|$.y|$.X|$.j|$.j!a|$.j!list";
const READ_ONLY: &str = "$!|$.|$!list[0]|$!list[2]|$!o!list[1]|$!list[0]!a|$.i|$.i!key|$.i!value|$!msg|$!none";
const PROPERTIES: &str = "$msg|$msg|$msg|$rawmsg|$programname|$syslogtag|$app-name|$procid|$msgid|$structured-data|\
    $pri|$pri-text|$syslogseverity|$syslogfacility|$syslogseverity-text|$syslogfacility-text|$fromhost-ip|$inputname|\
    $timereported|$protocol-version|$parsesuccess|$MSG";
const TEXTS: &str = r#"""|"a"|'b'|"bob"|"Error"|"error"|" "|"sshd"|"app"|"-"|"0"|"7"|"12"|"-5"|"007"|"42abc"|"812"|"OK"|"imtcp"|"x y"|"a/b"|"\"a\""|"\t"|"\x41\102"|"é"|"{ }"|"192.0.2.7"|"2026-03-04T09:15:02Z"|"Jan  2 03:04:05""#;
const ARRAY_TEXTS: &str = "|a|bob|Error|error| |sshd|app|-|0|7|12|812|OK|imtcp|x y|{ }";
const NUMBERS: &str = "0|1|2|3|5|7|12|-1|-5|404|812|06|017|0x16|0xFF|1000000";
const REGEXES: &str =
    r#""[0-9]+"|"([a-z]+)=([a-z]*)"|"^ ?[A-Z]"|"(ERR|fail)(or)?"|"o*"|"[[:alpha:]]{3,}"|"(.)(.)\$"|"\\.""#;
pub const SELECTORS: &str =
    "*.info|*.err|mail,auth.*|*.*;local0,local1.none|*.=debug|user.*;daemon.!warn|*.notice;*.!crit";

/// One of the choices, which have `|` between them. One between brackets belongs to a regex.
pub fn pick<'a>(random: &mut Rng, choices: &'a str) -> &'a str {
    let mut depth = 0;
    let is_separator = |letter| {
        depth += i32::from(letter == '(') - i32::from(letter == ')');
        letter == '|' && depth == 0
    };
    random.choice(Vec::from_iter(choices.split(is_separator))).unwrap()
}

pub struct Expressions {
    pub random: Rng,
    /// The program's own global variable.
    pub global: String,
}

impl Expressions {
    pub fn pick(&mut self, choices: &str) -> String {
        pick(&mut self.random, choices).to_owned()
    }

    pub fn variable(&mut self) -> String {
        match self.random.u32(..12) {
            0 => self.global.clone(),
            1..4 => self.pick(READ_ONLY),
            _ => self.pick(VARIABLES),
        }
    }

    pub fn any(&mut self, depth: u32) -> String {
        match self.random.u32(..if depth == 0 { 7 } else { 16 }) {
            0..2 => self.pick(PROPERTIES),
            2..5 => self.variable(),
            5 => self.pick(TEXTS),
            6 => self.pick(NUMBERS),
            7..11 => self.text(depth - 1),
            11..14 => self.number(depth - 1),
            // A test of the priority inside a calculation makes rsyslog use memory that it has freed.
            _ => match self.test(depth - 1, false) {
                test if test.contains("$syslog") || test.contains("prifilt") => format!("cnum{test}"),
                test => test,
            },
        }
    }

    /// Fills in each `@` with any value, and each `#` with a small number that is not negative.
    fn fill(&mut self, form: &str, depth: u32) -> String {
        let part = |letter| match letter {
            '@' => self.any(depth),
            '#' if self.random.u32(..4) == 0 => format!("strlen({}) % 5", self.any(depth)),
            '#' => self.pick("0|1|1|2|3|9|\"2\""),
            other => other.to_string(),
        };
        form.chars().map(part).collect()
    }

    fn text(&mut self, depth: u32) -> String {
        let form = match self.random.u32(..14) {
            0..3 => self.pick("(@ & @)|(@ & @ & @)|(@ & @ + @)|(@ * @ & @)"),
            3..5 => self.pick("cstr(@)|tolower(@)|ltrim(@)|rtrim(@)|int2hex(@)|num2ipv4(@)"),
            // A negative start can crash rsyslog.
            5 => self.pick("substring(@, #, #)|substring(@, #, -#)|substring(@, #, 100)"),
            6..8 => format!("field(@, {}, #)", self.pick(r#"32|44|0x3a|" "|"::"|","|"."|"""#)),
            // rsyslog miscounts where the text to replace starts again inside a part of itself.
            8 => format!("replace(@, {}, @)", self.pick(r#""a"|" "|"o"|"1"|"\""|"er"|"us""#)),
            9 => self.pick(r#"wrap(@, @)|wrap(@, "\"", "\\\"")|wrap(@, "o", @)"#),
            10 => format!("{}(@, {}, #, #, @)", self.pick("re_extract|re_extract_i"), self.pick(REGEXES)),
            // ringlogd writes no year past 9999.
            11 => format!("format_time({}, {})", self.pick("@ % 9000000000|\"x\" & @"), self.pick("\"date-rfc3164\"|\"date-rfc3339\"")),
            12 => self.pick("lookup(\"names\", @)|lookup(\"levels\", @ % 20)|getenv(\"RINGLOGD_NOT_SET\")|`echo a$RINGLOGD_NOT_SET/b`"),
            _ => self.pick("exec_template(\"short\")|exec_template(\"edited\")"),
        };
        self.fill(&form, depth)
    }

    fn number(&mut self, depth: u32) -> String {
        let form = match self.random.u32(..8) {
            0..4 => self.pick("(@ + @)|(@ - @)|(@ * @)|(@ / @)|(@ % @)|(@ + @ * @)|(@ - @ - @)|(@ / @ * @ % @)|(- @)"),
            4..7 => {
                self.pick("cnum(@)|strlen(@)|strlen(@)|ipv42num(@)|parse_time(@)|parse_time(ltrim($msg))|random(1)")
            }
            _ => self.pick("hash32(@)|hash64(@)|hash32(@, #)|hash64mod(@, 1 + #)|hash32mod(@, 100, #)"),
        };
        self.fill(&form, depth)
    }

    fn array(&mut self, is_sorted: bool) -> String {
        let mut texts = Vec::from_iter((0..self.random.usize(1..4)).map(|_| pick(&mut self.random, ARRAY_TEXTS)));
        if is_sorted {
            texts.sort();
        }
        format!("[\"{}\"]", texts.join("\", \""))
    }

    /// rsyslog sorts an array and reads the name of a priority only outside functions.
    pub fn test(&mut self, depth: u32, is_outside: bool) -> String {
        let (left, mut right) = (self.any(depth), self.any(depth.saturating_sub(1)));
        let equality = self.pick("==|==|!=|<>");
        // rsyslog's `startswith_i` holds for a text that is only a part of the start.
        let search = self.pick("contains|contains_i|startswith|& \"~\" startswith_i");
        let inside = match self.random.u32(..if depth == 0 { 15 } else { 20 }) {
            0..3 => {
                // rsyslog compares a number with the address of a variable that holds one.
                if ["$!", "$.", "$/"].iter().any(|sign| right.starts_with(sign)) {
                    right = format!("{}({right})", self.pick("cstr|cnum"));
                }
                // rsyslog refuses a name or a code that no priority has.
                let left = if left.starts_with("$syslog") { format!("cstr({left})") } else { left };
                format!("{left} {equality} {right}")
            }
            // rsyslog compares a number with one text of an array only.
            3 => format!("cstr({left}) {equality} {}", self.array(!is_outside)),
            4 => format!("{} == {}", self.variable(), self.array(!is_outside)),
            5..7 => format!("{left} {search} {}", if self.random.bool() { right } else { self.pick(TEXTS) }),
            7 => format!("{left} {search} {}", self.array(false)),
            8..10 => {
                // rsyslog keeps only 32 bits of the difference.
                let are_near = format!("cnum({left}) / 1000000000 == 0 and cnum({right}) / 1000000000 == 0");
                let left = if left.starts_with("$syslog") { format!("cstr({left})") } else { left };
                format!("{are_near} and {left} {} {right}", self.pick("<|<=|>|>="))
            }
            10 => format!(
                "{} {} {}",
                self.pick("$syslogseverity|$syslogfacility|$pri"),
                self.pick("==|!=|<|<=|>|>="),
                self.pick("0|3|06|0x7")
            ),
            11 if is_outside => self.pick(
                "$syslogseverity-text == \"WARN\"|$syslogseverity-text != 'err'|$syslogfacility-text != \"mail\"",
            ),
            11..13 => format!("{}({left}, {})", self.pick("re_match|re_match_i"), self.pick(REGEXES)),
            13 => format!("exists({})", self.variable()),
            14 if self.random.bool() => format!("prifilt(\"{}\")", self.pick(SELECTORS)),
            14 => format!("is_time({left}{})", self.pick("|, \"date-rfc3164\"|, \"date-rfc3339\"|, \"date-unix\"")),
            15 => format!("not {left}"),
            16 => format!("{left} {} {right}", self.pick("and|or")),
            _ => {
                let [one, two, three] = [(); 3].map(|()| self.test(depth - 1, is_outside));
                format!("{}{one} {} {two} {} {three}", self.pick("|not "), self.pick("and|or"), self.pick("and|or"))
            }
        };
        format!("({inside})")
    }
}
