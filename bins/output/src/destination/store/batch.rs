//! The lines of one request, each as its store takes it and as the record that a dead letter would need.

#[derive(Default)]
pub struct Batch {
    /// One after another.
    pub items: Vec<u8>,
    records: Vec<u8>,
    lines: Vec<Line>,
    /// How often it has met a refusal that was not believed.
    pub doubts: u32,
}

#[derive(Clone, Copy, Default)]
struct Line {
    number: u64,
    item_end: u32,
    record_end: u32,
}

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub number: u64,
    pub item: &'a [u8],
    pub record: &'a [u8],
}

impl Batch {
    #[inline]
    pub fn push(&mut self, Entry { number, item, record }: Entry) {
        self.items.extend_from_slice(item);
        self.records.extend_from_slice(record);
        self.lines.push(Line { number, item_end: self.items.len() as u32, record_end: self.records.len() as u32 });
    }

    pub fn len(&self) -> usize {
        self.lines.len()
    }

    /// The memory that its lines take.
    pub fn weight(&self) -> usize {
        self.items.len() + self.records.len()
    }

    /// The body of its request: what was written for that, or else its items.
    pub fn body<'a>(&'a self, written: &'a [u8]) -> &'a [u8] {
        if written.is_empty() { &self.items } else { written }
    }

    pub fn first_number(&self) -> Option<u64> {
        self.lines.first().map(|line| line.number)
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.lines.iter().scan(Line::default(), |last, &line| {
            let before = std::mem::replace(last, line);
            Some(Entry {
                number: line.number,
                item: &self.items[before.item_end as usize..line.item_end as usize],
                record: &self.records[before.record_end as usize..line.record_end as usize],
            })
        })
    }

    /// Keeps its memory.
    pub fn emptied(mut self) -> Self {
        self.items.clear();
        self.records.clear();
        self.lines.clear();
        Batch { doubts: 0, ..self }
    }
}

impl<'a> FromIterator<Entry<'a>> for Batch {
    fn from_iter<T: IntoIterator<Item = Entry<'a>>>(entries: T) -> Self {
        let mut batch = Batch::default();
        entries.into_iter().for_each(|entry| batch.push(entry));
        batch
    }
}
