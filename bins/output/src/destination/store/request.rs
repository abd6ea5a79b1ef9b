//! Makes the request for a batch: its headers, some of which come from secret files, and its body.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use ringlog_child::Loaded;
use ringlog_net::http::{Exchange, Request};
use ringlog_plan::{Header, HeaderForm, HeaderValue, Store, Url, is_header_value};

use super::batch::Batch;
use super::protocol::Protocol;
use crate::destination::settings::trim_secret;
use crate::destination::status::Status;

const USER_AGENT: &str = concat!("ringlogd/", env!("CARGO_PKG_VERSION"));

pub struct Requests {
    urls: Vec<Url>,
    /// The config's headers, with their values.
    pub secrets: Loaded<Vec<(String, String)>>,
    /// Where it compresses: the body before that.
    plain: Option<Vec<u8>>,
}

impl Requests {
    pub fn new(settings: &Store, status: &Status) -> Self {
        let (headers, paths) =
            (settings.headers.clone(), settings.secret_files().map(|path| Some(path.into())).collect());
        let secrets = Loaded::new(
            &status.link,
            format!("output {}", status.output),
            "secret files",
            paths,
            Box::new(move |read| {
                headers.iter().map(|header| Ok((header.name.clone(), value(header, read)?))).collect()
            }),
        );
        Requests { urls: settings.urls.clone(), secrets, plain: settings.gzip.then(Vec::new) }
    }

    /// Replaces the contents of `body`, which is for [`Batch::body`], and returns the head too.
    pub fn build(
        &mut self,
        protocol: &dyn Protocol,
        server: usize,
        batch: &Batch,
        body: &mut Vec<u8>,
    ) -> io::Result<(Exchange, Vec<u8>)> {
        let (url, own) = (&self.urls[server], self.secrets.config().map_err(io::Error::other)?);
        let host = host_header(url);
        let mut usual = vec![("host", &*host), ("user-agent", USER_AGENT), ("content-type", protocol.content_type())];
        body.clear();
        if let Some(plain) = &mut self.plain {
            plain.clear();
            protocol.write_body(batch, plain);
            let mut encoder = GzEncoder::new(&mut *body, Compression::fast());
            encoder.write_all(batch.body(plain)).and_then(|()| encoder.try_finish())?;
            usual.push(("content-encoding", "gzip"));
        } else {
            protocol.write_body(batch, body);
        }
        usual.retain(|(name, _)| own.iter().all(|(replaced, _)| replaced != name));
        let headers = usual.into_iter().chain(own.iter().map(|(name, value)| (&**name, &**value)));
        let request = Request::builder().method(protocol.method()).uri(&url.target);
        let request = headers.fold(request, |request, (name, value)| request.header(name, value.as_bytes()));
        Exchange::begin(request.body(()).map_err(io::Error::other)?, batch.body(body).len())
    }
}

fn host_header(url: &Url) -> String {
    let mut address = url.address.clone();
    // An interface means something only on this machine.
    address.host.truncate(address.host.find('%').unwrap_or(address.host.len()));
    let text = address.to_string();
    text.strip_suffix(if url.is_https { ":443" } else { ":80" }).unwrap_or(&text).to_owned()
}

fn value(header: &Header, read: &dyn Fn(Option<&Path>) -> io::Result<Vec<u8>>) -> Result<String> {
    let secret = match &header.value {
        HeaderValue::Text(text) => text.0.clone(),
        HeaderValue::File(path) => {
            let bytes = read(Some(path)).with_context(|| format!("cannot read {}", path.display()))?;
            let text = String::from_utf8(bytes).ok().with_context(|| format!("{} is not UTF-8", path.display()))?;
            let secret = trim_secret(&text);
            ensure!(!secret.is_empty(), "{} is empty", path.display());
            ensure!(is_header_value(secret), "{} must hold one line, of at most 8 KiB", path.display());
            secret.to_owned()
        }
    };
    Ok(match &header.form {
        HeaderForm::After(start) => format!("{start}{}", secret.trim()),
        HeaderForm::Basic(user) => format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{secret}"))),
    })
}
