//! Lines in the body of a request, for ClickHouse, VictoriaLogs and webhooks.

use memchr::memmem;
use ringlog_plan::{HttpTarget, Method};
use ringlog_syslog::Record;

use super::batch::Batch;
use super::protocol::{Protocol, Response, Verdict, json_string, reason};

/// ClickHouse can write this after a status of 200, and gives 500 for some rows that it cannot read.
const EXCEPTION: &[u8] = b"DB::Exception";
const ABOUT_A_ROW: [&[u8]; 2] = [b"(at row ", b"(while read"];

pub struct Lines {
    target: HttpTarget,
    /// How an object starts that gets the id.
    id_start: Option<Vec<u8>>,
}

impl Lines {
    pub fn new(target: &HttpTarget) -> Self {
        let id_start = target.id_key.as_ref().map(|key| {
            let mut start = b"{".to_vec();
            json_string(key.as_bytes(), &mut start);
            [&start[..], b":\""].concat()
        });
        Lines { target: target.clone(), id_start }
    }
}

impl Protocol for Lines {
    fn method(&self) -> &'static str {
        if self.target.method == Method::Put { "PUT" } else { "POST" }
    }

    fn content_type(&self) -> &'static str {
        let is_one_document = self.target.store.batch_records == 1 || self.target.prefix.starts_with(['[', '{']);
        if is_one_document { "application/json" } else { "application/x-ndjson" }
    }

    fn encode(&mut self, mut line: &[u8], record: &Record, item: &mut Vec<u8>) -> Result<(), String> {
        if let Some((start, members)) = self.id_start.as_ref().zip(line.trim_ascii_start().strip_prefix(b"{")) {
            item.extend_from_slice(start);
            item.extend_from_slice(&record.id());
            item.extend_from_slice(if members.trim_ascii_start().starts_with(b"}") { b"\"" } else { b"\"," });
            line = members;
        }
        item.extend_from_slice(String::from_utf8_lossy(line).as_bytes());
        item.extend_from_slice(self.target.separator.as_bytes());
        Ok(())
    }

    fn write_body(&self, batch: &Batch, body: &mut Vec<u8>) {
        if self.target.prefix.is_empty() && self.target.suffix == self.target.separator {
            return;
        }
        body.extend_from_slice(self.target.prefix.as_bytes());
        body.extend_from_slice(&batch.items);
        body.truncate(body.len() - self.target.separator.len());
        body.extend_from_slice(self.target.suffix.as_bytes());
    }

    fn judge(&self, response: &Response, _: usize) -> Verdict {
        let (status, says) = (response.status(), |words| memmem::find(response.body(), words).is_some());
        // A webhook may echo the lines, and with them whatever a sender wrote.
        let is_clickhouse = response.headers().keys().any(|name| name.as_str().starts_with("x-clickhouse-"));
        let is_exception = says(EXCEPTION) && (is_clickhouse || response.body().starts_with(b"Code: "));
        match (is_exception, ABOUT_A_ROW.into_iter().any(says)) {
            (false, _) if status.is_success() => Verdict::Stored,
            (true, true) => Verdict::SomeAreBad(reason(response)),
            _ if status.is_client_error() => Verdict::SomeAreBad(reason(response)),
            _ => Verdict::Later(reason(response)),
        }
    }
}
