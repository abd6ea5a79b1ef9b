//! `Json` takes what serde_json takes and gives the same values, and rsyslog's laxer reader takes that too.
#![no_main]

ringlog_fuzz::target_with!(strict = "Parse(Json)", lax = r#"Parse(MmJsonParse(cookie: ""))"#; |data| {
    let (found, is_lax) = (strict.parse(data), lax.parse(data).is_some());
    let text = String::from_utf8_lossy(data);
    let text = text.trim_start_matches([' ', '\t', '\r', '\n']);
    let object = text.strip_prefix("@cee:").unwrap_or(text);
    // This checks the syntax alone, so that half a surrogate pair and any depth pass.
    let is_valid = serde_json::from_str::<serde::de::IgnoredAny>(object).is_ok() && object.trim_start().starts_with('{');
    assert_eq!(found.is_some(), is_valid);
    assert!(is_lax || !is_valid || object != text);
    if let (Some(found), Ok(wanted)) = (found, serde_json::from_str::<serde_json::Value>(object)) {
        assert!(found.is_cut || found.json == wanted || str::from_utf8(data).is_err(), "{} is not {wanted}", found.json);
    }
    let Ok(value) = str::from_utf8(data) else { return };
    let quoted = serde_json::json!({"a": value, "z": "1"}).to_string();
    strict.expect(quoted.as_bytes(), None, &[("a", data), ("z", b"1")]);
    lax.expect(quoted.as_bytes(), None, &[("a", data), ("z", b"1")]);
});
