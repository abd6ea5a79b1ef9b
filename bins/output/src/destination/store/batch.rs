//! The lines of one request, each as its store takes it and as the record that a dead letter would need.

#[derive(Default)]
pub struct Batch {
    /// Each line's item, and then its record.
    bytes: Vec<u8>,
    lines: Vec<Line>,
    /// Of the items alone.
    pub item_bytes: usize,
    /// How often it has met a refusal that was not believed.
    pub doubts: u32,
}

#[derive(Clone, Copy)]
struct Line {
    number: u64,
    start: u32,
    record_start: u32,
    end: u32,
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
        let start = self.bytes.len() as u32;
        self.bytes.extend_from_slice(item);
        self.bytes.extend_from_slice(record);
        self.lines.push(Line { number, start, record_start: start + item.len() as u32, end: self.bytes.len() as u32 });
        self.item_bytes += item.len();
    }

    pub fn len(&self) -> usize {
        self.lines.len()
    }

    /// The memory that its lines take.
    pub fn weight(&self) -> usize {
        self.bytes.len()
    }

    pub fn first_number(&self) -> Option<u64> {
        self.lines.first().map(|line| line.number)
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let part = |start: u32, end: u32| &self.bytes[start as usize..end as usize];
        self.lines.iter().map(move |&Line { number, start, record_start, end }| Entry {
            number,
            item: part(start, record_start),
            record: part(record_start, end),
        })
    }

    pub fn items(&self) -> impl Iterator<Item = &[u8]> {
        self.entries().map(|entry| entry.item)
    }

    /// Keeps its memory.
    pub fn emptied(mut self) -> Self {
        self.bytes.clear();
        self.lines.clear();
        Batch { item_bytes: 0, doubts: 0, ..self }
    }
}

impl<'a> FromIterator<Entry<'a>> for Batch {
    fn from_iter<T: IntoIterator<Item = Entry<'a>>>(entries: T) -> Self {
        let mut batch = Batch::default();
        entries.into_iter().for_each(|entry| batch.push(entry));
        batch
    }
}
