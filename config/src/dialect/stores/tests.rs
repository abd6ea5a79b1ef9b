//! From text to a written config. tests/compat/dialects/stores.rs compares the requests with the real daemons'.

use crate::dialect::tests::{printed, read, refusals};

const RSYSLOG: &str = "rsyslog.conf";
const SYSLOG_NG: &str = "syslog-ng.conf";
const INPUT: &str = r#"module(load="imudp") input(type="imudp" address="127.0.0.1" port="5514") "#;
const LOG: &str = "log { source { udp(ip(127.0.0.1) port(5514) use-dns(no)); }; destination";

#[test]
fn each_parameter_is_mapped_or_noted() {
    let rsyslog = r#"global(net.enableDNS="off")
        template(name="id" type="string" string="%msg%")
        action(type="omelasticsearch" name="search" server=["es1", "es2:9201", "https://es3/base/"] usehttps="on"
            searchIndex="logs" searchType="events" template="id" bulkid="id" dynbulkid="on" writeoperation="create"
            tls.cacert="/etc/passwd" skipverifyhost="on" maxbytes="64k" indexTimeout="5000" uid="me" pwd="s3cr3t")
        action(type="omhttp" name="splunk" server="hec" profile="hec:splunk" template="id" retry="on" checkpath="x"
            httpheaders=["Authorization: Splunk s3cr3t", "Expect:"] uid="unused" errorfile="/a" queue.workerThreads="3")
        action(type="omhttp" name="loki" profile="loki" usehttps="off" serverport="3100" template="id")"#;
    let syslog_ng = r#"hook { http(url("https://a/in https://b/in" "https://c/in") batch-bytes(512KiB) timeout(10)
        ca-file("/etc/passwd") tls(cert-file("/etc/group") ssl-version(tlsv1_2)) content-compression("deflate")
        user-agent("agent") headers("Content-Type:", "X-Scope-OrgID: a", "Accept-Encoding: br", "DD-API-KEY: s3cr3t")
        accept-redirects(yes) response-action(404 => drop, 500 => retry) workers(64) persist-name(a)); };"#;
    let syslog_ng = format!("destination {syslog_ng} {LOG}(hook); }};");
    insta::assert_snapshot!(printed(RSYSLOG, &format!("{INPUT}{rsyslog}")) + &printed(SYSLOG_NG, &syslog_ng));
}

#[test]
fn what_cannot_be_sent_alike_is_refused_at_its_line() {
    let rsyslog = r#"
        $ type="omelasticsearch"  dynSearchIndex="on")
        $ type="omelasticsearch"  searchIndex="<logs-{now/d}>")
        $ type="omelasticsearch"  pipelineName="a" dynPipelineName="on")
        $ type="omelasticsearch"  parent="a")
        $ type="omelasticsearch"  pwd="s3cr3t")
        $ type="omelasticsearch"  server=["me:s3cr3t@a", "b"])
        $ type="omelasticsearch"  server=["https://a", "b"] tls.cacert="/etc/passwd")
        $ type="omelasticsearch"  bulkmod="on")
        $ type="omhttp"  restpath="a" dynrestpath="on")
        $ type="omhttp"  proxyhost="a")
        $ type="omhttp"  batch.format="xml")
        $ type="omhttp"  profile="other")
        $ type="omhttp"  httpheaders=["Bearer s3cr3t:1"])"#;
    let syslog_ng = r#"
        $ http(  url("http://a/${HOST}")); }; };
        $ http(  url("http://a/?query=INSERT INTO t")); }; };
        $ http(  url("http://me:s3cr3t/x@a/")); }; };
        $ http(  url("ftp://a/")); }; };
        $ http(  proxy("a:3128")); }; };
        $ http(  method("GET")); }; };
        $ http(  password "s3cr3t"); }; };
        $ http(  tls(ocsp-stapling-verify(yes))); }; };
        $ elasticsearch-http(  url("http://a/_bulk")); }; };
        $ loki(  url("a:9096")); }; };"#;
    let each = |name, configs: &str, start: &str| refusals(name, &configs.replace("$ ", start)).replace(start, "... ");
    let all = each(RSYSLOG, rsyslog, &format!("{INPUT}action(")) + &each(SYSLOG_NG, syslog_ng, &format!("{LOG} {{ "));
    insta::assert_snapshot!(all);
}

#[test]
fn outputs_to_one_server_keep_their_names_in_any_order_and_with_any_password() {
    let names = |name, config: String| Vec::from_iter(read(name, &config).unwrap().config.outputs.into_keys());
    let rsyslog = |[one, other]: [&str; 2], password: &str| {
        let action =
            |index| format!(r#"action(type="omelasticsearch" searchIndex="{index}" uid="me" pwd="{password}")"#);
        names(
            RSYSLOG,
            format!("{INPUT}{} {} {} if $msg == 'a' then {}", action(one), action(other), action(one), action(one)),
        )
    };
    let (before, after) = (rsyslog(["a", "b"], "old"), rsyslog(["b", "a"], "newer"));
    assert_eq!([&before[0], &before[1]], [&after[1], &after[0]]);
    assert_eq!(before, rsyslog(["a", "b"], "newer"));
    assert_eq!(before[0], "elasticsearch_localhost-9200-24236b");

    let syslog_ng = |password: &str| {
        let drivers = ["a", "b"].map(|path| format!(r#"http(url("http://me:{password}@h/{path}"));"#)).concat();
        names(SYSLOG_NG, format!("destination d {{ {drivers} }}; {LOG}(d); destination {{ {drivers} }}; }};"))
    };
    assert_eq!(syslog_ng("old"), syslog_ng("newer"));
    assert_eq!(syslog_ng("old"), ["d", "d-6773e2", "http_h-4c5eb1", "http_h-6773e2"]);
}
