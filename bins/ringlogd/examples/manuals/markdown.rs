//! A page of the manual as sections of a man page. Its tables are too wide for a terminal, so a row becomes a tagged
//! paragraph: the first cell is the tag, and each other cell a line that starts with its column's heading,
//! if there are several.

use pulldown_cmark::{Event, HeadingLevel, Options, Parser, Tag, TagEnd};

pub fn to_roff(markdown: &str) -> String {
    let mut page = Page::default();
    for event in Parser::new_ext(markdown, Options::ENABLE_TABLES) {
        match event {
            Event::Start(tag) => page.open(tag),
            Event::End(tag) => page.close(tag),
            Event::Text(text) => page.write(&escape(&text)),
            Event::Code(code) => page.write(&format!("\\fB{}\\fR", escape(&code))),
            Event::SoftBreak | Event::HardBreak => page.write("\n"),
            _ => {}
        }
    }
    page.end_line();
    page.roff
}

#[derive(Default)]
struct Page {
    roff: String,
    /// The table cell being read.
    cell: Option<String>,
    row: Vec<String>,
    headings: Vec<String>,
}

impl Page {
    fn open(&mut self, tag: Tag) {
        match tag {
            Tag::Heading { level: HeadingLevel::H1, .. } => self.request(".SH"),
            Tag::Heading { .. } => self.request(".SS"),
            Tag::Paragraph => self.request(".PP"),
            Tag::CodeBlock(_) => self.request(".PP\n.RS 4\n.nf"),
            Tag::Item => self.request(".IP \\(bu 2"),
            Tag::TableCell => self.cell = Some(String::new()),
            _ => {}
        }
    }

    fn close(&mut self, tag: TagEnd) {
        match tag {
            TagEnd::CodeBlock => self.request(".fi\n.RE"),
            TagEnd::TableCell => self.row.extend(self.cell.take()),
            TagEnd::TableHead => self.headings = std::mem::take(&mut self.row),
            TagEnd::TableRow => self.write_row(),
            _ => {}
        }
    }

    fn write_row(&mut self) {
        let mut cells = std::mem::take(&mut self.row).into_iter().zip(self.headings.clone());
        self.request(".TP");
        self.write(&format!("\\&{}\n", cells.next().unwrap_or_default().0));
        for (cell, heading) in cells.filter(|(cell, _)| !cell.is_empty()) {
            self.write(&if self.headings.len() > 2 { format!("\\fI{heading}:\\fR {cell}") } else { cell });
            self.request(".br");
        }
    }

    fn request(&mut self, request: &str) {
        self.end_line();
        self.roff += request;
        self.roff += "\n";
    }

    fn end_line(&mut self) {
        if !self.roff.is_empty() && !self.roff.ends_with('\n') {
            self.roff += "\n";
        }
    }

    fn write(&mut self, roff: &str) {
        *self.cell.as_mut().unwrap_or(&mut self.roff) += roff;
    }
}

/// `\&` keeps a dot at the start of a line from being a request.
fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        match character {
            '\\' => escaped += "\\e",
            '-' => escaped += "\\-",
            '\'' => escaped += "\\(aq",
            '.' if escaped.is_empty() || escaped.ends_with('\n') => escaped += "\\&.",
            ' '..='~' | '\n' | '\t' => escaped.push(character),
            _ => escaped += &format!("\\[u{:04X}]", u32::from(character)),
        }
    }
    escaped
}
