//! `http()`, and the blocks of syslog-ng's library that wrap it for Elasticsearch and OpenSearch.

use ringlog_plan::Method;
use ringlog_syslog::Format;

use super::Compiler;
use super::options::{Named, Options, is_on, read};
use super::templates::{Style, exactly};
use super::tokens::keyword;
use crate::dialect::stores::{Client, NO_PROXY, NO_TYPES, OWN_IDS, RETRIES, check_index};
use crate::error::Result;
use crate::written::{Destination, Elasticsearch, Http, Interval, Output};

const DOCUMENT: &str = "$(format-json --scope rfc5424 --exclude DATE --key ISODATE @timestamp=${ISODATE})";
/// What libcurl sends unless it is told otherwise.
const CONTENT_TYPE: &str = "Content-Type: application/x-www-form-urlencoded";
const TUNING: &str = "accept-encoding worker-partition-key use-system-cert-store ssl-version cipher-suite op-type";

impl<'a> Compiler<'a> {
    /// None if the driver is of another kind.
    pub fn store(&mut self, call: &mut Options<'a>) -> Result<Option<Output>> {
        let is_http = match call.name.as_str() {
            "http" => true,
            "elasticsearch-http" | "opensearch" => false,
            "loki" => {
                let hint = "it speaks gRPC; write a RON config with a `Loki` output, for the server's HTTP port";
                return Err(call.origin.refuse("the destination `loki()` is not supported", hint));
            }
            _ => return Ok(None),
        };
        // A stray value may be a secret, so it is not repeated.
        if let Some(value) = call.values.first() {
            return Err(value.origin.refuse("this value belongs to no option", "write it as `option(value)`"));
        }
        // These options can stand inside `tls()` or beside it.
        for inside in Vec::from_iter(call.all("tls").into_iter().map(|tls| tls.values)) {
            call.add(inside)?;
        }
        let escapes = is_on(call.or(self.globals, "template-escape"), false)?;
        let style = Style { escapes, ..self.style(Some(call), true)? };
        let written = call.get(if is_http { "body" } else { "template" });
        let (text, own_style) = match written {
            Some(option) => self.template_with_style(option.value()?, style.clone())?,
            None => (if is_http { "$MESSAGE" } else { DOCUMENT }.to_owned(), style.clone()),
        };
        let origin = written.map_or(call.origin, |option| &option.values[0].origin);
        let line = self.template(&text, &own_style, origin)?;
        let (to, template) = match is_http {
            true => (Destination::Http(self.http(call)?), exactly(&line)),
            false => (Destination::Elasticsearch(self.elasticsearch(call, &style)?), line.parse().map_err(Into::into)),
        };
        let format = Format::Template(template.map_err(|error| origin.blame(error))?);
        Ok(Some(Output { format: Some(format), ..Output::new(to) }))
    }

    fn http(&mut self, call: &Options<'a>) -> Result<Http> {
        let method = match call.get("method") {
            Some(option) if keyword(option.text()?) == "put" => Method::Put,
            Some(option) if keyword(option.text()?) != "post" => return Err(option.refuse("POST or PUT")),
            _ => Method::Post,
        };
        let mut client = self.client(call)?;
        client.headers.insert(0, CONTENT_TYPE.to_owned());
        client.batch_records = read(call.get("batch-lines flush-lines"), Named::number)?.unwrap_or(0);
        if (client.batch_records, client.batch_bytes) == (0, 0) {
            client.batch_records = 1;
            self.translation.note(call.origin, "a request has no X-Syslog-Host header, nor the three like it");
        }
        if client.urls.iter().any(|url| url.contains("/_bulk")) {
            let advice = "as in syslog-ng, a document that the store refuses with status 200 is lost; with \
                `elasticsearch-http()`, it is sent again or becomes a dead letter";
            self.translation.note(call.origin, advice);
        }
        let wait = read(call.get("batch-timeout flush-timeout"), Named::number::<u64>)?;
        let keys = client.keys(call.origin, self.translation)?;
        Ok(Http {
            method,
            // With one worker, the server gets the messages in order.
            requests: Some(read(call.get("workers"), Named::number::<u32>)?.unwrap_or(1).clamp(1, 16)),
            batch_wait: wait.map(|milliseconds| Interval::milliseconds(milliseconds.min(10_000))),
            prefix: call.text("body-prefix")?.unwrap_or_default().to_owned(),
            separator: call.text("delimiter")?.map(str::to_owned),
            suffix: Some(call.text("body-suffix")?.unwrap_or_default().to_owned()),
            ..Http::default().with_store_keys(keys)
        })
    }

    fn elasticsearch(&mut self, call: &Options<'a>, style: &Style) -> Result<Elasticsearch> {
        let (Some(_), Some(index)) = (call.get("url"), call.get("index")) else {
            return Err(call.origin.refuse("it has no URL or no index", "add `url()` and `index()`"));
        };
        check_index(index.text()?, &index.token.origin)?;
        for (name, harmless, difference) in [("type", "_doc", NO_TYPES), ("custom-id", "", OWN_IDS)] {
            if call.text(name)?.is_some_and(|text| !text.is_empty() && text != harmless) {
                self.note_each(call, name, difference);
            }
        }
        call.get("body-suffix");
        let index = self.template(index.text()?, style, &index.token.origin)?;
        let keys = self.client(call)?.keys(call.origin, self.translation)?;
        Ok(Elasticsearch { index, ..Default::default() }.with_store_keys(keys))
    }

    fn client(&mut self, call: &Options<'a>) -> Result<Client> {
        if let Some(proxy) = call.get("proxy") {
            return Err(proxy.token.origin.refuse("the option `proxy` is not supported", NO_PROXY));
        }
        if is_on(call.get("accept-redirects"), false)? {
            self.note_each(call, "accept-redirects", "a redirect is not followed, and the messages wait in the spool");
        }
        self.note_each(call, "retries response-action", RETRIES);
        self.note_each(call, TUNING, "no effect here");
        let compression = call.text("content-compression")?.map_or("identity".to_owned(), keyword);
        if !["identity", "gzip"].contains(&compression.as_str()) {
            self.note_each(call, "content-compression", "requests are compressed with gzip");
        }
        let mut headers = Vec::from_iter(call.text("user-agent")?.map(|agent| format!("User-Agent: {agent}")));
        headers.extend(read(call.get("headers"), Named::texts)?.into_iter().flatten().map(str::to_owned));
        let seconds = read(call.get("timeout"), Named::number::<u32>)?.unwrap_or(0);
        Ok(Client {
            urls: call.get("url").map_or(Ok(vec!["http://localhost/".to_owned()]), urls)?,
            user: call.text("user")?.map(str::to_owned),
            password: call.text("password")?.map(str::to_owned),
            headers,
            tls: self.tls_settings(call)?,
            gzip: compression != "identity",
            batch_bytes: read(call.get("batch-bytes flush-bytes"), Named::number)?.unwrap_or(0),
            batch_records: 0,
            timeout_milliseconds: u64::from(seconds) * 1000,
        })
    }

    fn note_each(&mut self, call: &Options, names: &str, difference: &str) {
        for option in call.all(names) {
            self.translation.note(&option.token.origin, format_args!("`{}`: {difference}", option.name));
        }
    }
}

/// One text can hold several, with spaces between them.
fn urls(option: &Named) -> Result<Vec<String>> {
    let urls = Vec::from_iter(option.texts()?.into_iter().flat_map(str::split_whitespace).map(str::to_owned));
    match urls.iter().any(|url| url.rsplit('@').next().is_some_and(|rest| rest.contains('$'))) {
        true => Err(option.token.origin.refuse("a URL cannot hold a macro", "write a plain `$` as %24")),
        false if urls.is_empty() || urls[1..].iter().any(|url| !url.contains(['.', ':'])) => {
            Err(option.refuse("a URL, in which a space is written %20"))
        }
        false => Ok(urls),
    }
}
