//! omelasticsearch and omhttp, which name their servers and credentials alike.

use std::path::PathBuf;

use ringlog_plan::TlsClient;

use super::params::{OFF, Params};
use super::properties::literal;
use super::script::Script;
use super::templates;
use crate::dialect::Translation;
use crate::dialect::stores::{Client, NO_PROXY, NO_TYPES, OWN_IDS, RETRIES, check_index};
use crate::error::Result;
use crate::written::{Elasticsearch, Http};

/// In these two modules, the rate limit is on what a retry ruleset gets.
pub(super) const RETRY_LIMIT: &str = "ratelimit.*";
const ELASTICSEARCH_TUNING: &str = "bulkmode healthchecktimeout asyncrepl esversion.major writeoperation erroronly \
    interleaved skippipelineifempty dynsearchtype dynbulkid dynparent";
const HTTP_TUNING: &str = "healthchecktimeout checkpath reloadonhup compress.level statsbysenders retry.addmetadata";
const JSON: &str = "application/json; charset=utf-8";
/// Each `batch.format`, with its content type, and what stands before, between and after the messages.
const BATCH_FORMATS: [(&str, &str, [&str; 3]); 4] = [
    ("newline", "text/plain", ["", "\n", ""]),
    ("jsonarray", JSON, ["[", ",", "]"]),
    ("kafkarest", "application/vnd.kafka.v1+json", [r#"{"records":[{"value":"#, r#"},{"value":"#, "}]}"]),
    ("lokirest", JSON, [r#"{"streams":["#, ",", "]}"]),
];
/// Each `profile`, with its path and batch format, and whether it compresses.
const PROFILES: [(&str, &str, &str, bool); 2] =
    [("loki", "loki/api/v1/push", "lokirest", true), ("hec:splunk", "services/collector/event", "newline", false)];

pub(super) fn elasticsearch(params: &Params, script: &Script, notes: &mut Translation) -> Result<Elasticsearch> {
    let index = match params.is_on("dynSearchIndex")? {
        true => templates::for_lines(script, params.required("searchIndex")?)?.to_string(),
        false => literal(params.text("searchIndex").unwrap_or("system")),
    };
    check_index(&index, &params.origin)?;
    params.forbid("dynPipelineName", OFF, "name one pipeline, and let that call the others")?;
    params.forbid("parent", &[""], "remove it, since Elasticsearch no longer has `_parent`")?;
    params.note_unless("searchType", &["", "_doc"], NO_TYPES, notes);
    params.note("bulkId", OWN_IDS, notes);
    params.note_unless("retryFailures", OFF, RETRIES, notes);
    params.note("retryRuleset", RETRIES, notes);
    let client = Client {
        headers: Vec::from_iter(params.text("apiKey").map(|key| format!("Authorization: ApiKey {key}"))),
        batch_bytes: params.size("maxBytes")?.map_or(0, |size| size.0),
        timeout_milliseconds: params.number("indexTimeout")?.unwrap_or(0).into(),
        ..client(params, (9200, false), "", notes)?
    };
    params.note_tuning(ELASTICSEARCH_TUNING, notes);
    let pipeline = params.text("pipelineName").filter(|name| !name.is_empty()).map(str::to_owned);
    Ok(Elasticsearch { index, pipeline, ..Default::default() }.with_store_keys(client.keys(&params.origin, notes)?))
}

pub(super) fn http(params: &Params, notes: &mut Translation) -> Result<Http> {
    params.forbid("dynRestPath", OFF, "write an action for each path")?;
    ["proxyHost", "proxyPort"].into_iter().try_for_each(|name| params.forbid(name, &["", "0"], NO_PROXY))?;
    params.note_unless("retry", OFF, RETRIES, notes);
    for name in ["retry.ruleset", "httpRetryCodes", "httpIgnorableCodes"] {
        params.note(name, RETRIES, notes);
    }
    let profile = params.get("profile").map(|name| {
        let known = PROFILES.into_iter().find(|(known, ..)| name.text().eq_ignore_ascii_case(known));
        known.ok_or_else(|| name.bad_value("use loki or hec:splunk"))
    });
    let is_batch = params.is_on("batch")? || profile.is_some();
    let (_, path, format, compresses) = profile.transpose()?.unwrap_or(("", "", "newline", false));
    let format = params.text("batch.format").unwrap_or(format);
    let Some(&(_, content_type, punctuation)) = BATCH_FORMATS.iter().find(|(name, ..)| *name == format) else {
        return Err(params.required("batch.format")?.bad_value("use newline, jsonarray, kafkarest or lokirest"));
    };
    let (content_type, [prefix, separator, suffix]) =
        if is_batch { (content_type, punctuation) } else { (JSON, [""; 3]) };
    let value = params.text("httpHeaderValue").unwrap_or_default();
    let mut headers = vec![format!("Content-Type: {}", params.text("httpContentType").unwrap_or(content_type))];
    headers.extend(params.text("httpHeaderKey").map(|name| format!("{name}: {value}")));
    headers.extend(params.texts("httpHeaders"));
    let most_records = params.size("batch.maxSize")?.map_or(100, |size| size.0.try_into().unwrap_or(u32::MAX));
    let client = Client {
        headers,
        gzip: params.is_on("compress")? || compresses,
        batch_bytes: params.size("batch.maxBytes")?.map_or(0, |size| size.0),
        batch_records: if is_batch { most_records } else { 1 },
        timeout_milliseconds: params.number("restPathTimeout")?.unwrap_or(0).into(),
        ..client(params, (443, true), params.text("restPath").unwrap_or(path), notes)?
    };
    params.note_tuning(HTTP_TUNING, notes);
    let keys = client.keys(&params.origin, notes)?;
    Ok(Http {
        // With one worker, the server gets the messages in order.
        requests: Some(params.number("queue.workerThreads")?.unwrap_or(1).clamp(1, 16)),
        prefix: prefix.to_owned(),
        separator: Some(separator.to_owned()),
        suffix: Some(suffix.to_owned()),
        ..Http::default().with_store_keys(keys)
    })
}

/// The module's defaults are its port, and whether it uses HTTPS.
fn client(params: &Params, defaults: (u32, bool), path: &str, notes: &mut Translation) -> Result<Client> {
    let port = params.number("serverPort")?.unwrap_or(defaults.0);
    let scheme = if params.switch("useHttps")?.unwrap_or(defaults.1) { "https" } else { "http" };
    let url = |server: &String| {
        let (scheme, rest) = server.split_once("://").unwrap_or((scheme, server));
        let (host, base) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        // As in rsyslog, the colon of a password or of an IPv6 address keeps the port off too.
        let port = if host.contains(':') { String::new() } else { format!(":{port}") };
        format!("{scheme}://{host}{port}{}/{}", base.trim_end_matches('/'), path.trim_start_matches('/'))
    };
    let mut servers = params.texts("server");
    servers.extend(servers.is_empty().then(|| "localhost".to_owned()));
    let difference = "the server's certificate and name are always verified; give its authority in `tls.caCert`";
    for name in ["allowUnsignedCerts", "skipVerifyHost"] {
        params.note_unless(name, OFF, difference, notes);
    }
    params.note("errorFile", "what the server refuses becomes a dead letter, and is not written to this file", notes);
    let [ca, certificate, key] =
        ["tls.caCert", "tls.myCert", "tls.myPrivKey"].map(|it| params.text(it).map(PathBuf::from));
    let password = params.text("pwd").map(str::to_owned);
    let user = if password.is_some() { Some(params.required("uid")?.text()) } else { params.text("uid") };
    Ok(Client {
        urls: servers.iter().map(url).collect(),
        user: user.map(str::to_owned),
        password,
        tls: TlsClient { ca, certificate, key, ..TlsClient::default() },
        ..Client::default()
    })
}
