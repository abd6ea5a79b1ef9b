//! The `$` directives. Each stands for a parameter of some objects, and has a scope of its own.

use std::collections::HashMap;

use Scope::*;

use super::inputs::JOURNAL_HINT;
use super::legacy_action::CHANNEL_HINT;
use super::params::{MAX_PARAMS, Param, Params};
use super::script::Script;
use crate::dialect::Translation;
use crate::error::{Origin, Result, suggest};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Scope {
    Global,
    /// The module, wherever the directive stands.
    Module(&'static str),
    /// Every later legacy input or action of this module. `ANY_ACTION` is every kind of action.
    Later(&'static str),
    /// Only the next one.
    Next(&'static str),
    /// It opens an input of this module.
    Opens(&'static str),
}

const ANY_ACTION: &str = "";

#[rustfmt::skip]
const DIRECTIVES: &[(&str, Scope, &str)] = &[
    ("MaxMessageSize", Global, "maxMessageSize"),
    ("LocalHostName", Global, "localHostname"),
    ("PreserveFQDN", Global, "preserveFQDN"),
    ("Umask", Global, "umask"),
    ("DefaultRuleset", Global, "defaultRuleset"),
    ("AllowedSender", Global, "allowedSender"),
    ("PrivDropToUser", Global, "privdrop.user.name"),
    ("PrivDropToUserID", Global, "privdrop.user.name"),
    ("EscapeControlCharactersOnReceive", Global, "parser.escapeControlCharactersOnReceive"),
    ("EscapeControlCharacterTab", Global, "parser.escapeControlCharacterTab"),
    ("Escape8BitCharactersOnReceive", Global, "parser.escape8BitCharactersOnReceive"),
    ("DefaultNetstreamDriver", Global, "defaultNetstreamDriver"),
    ("DefaultNetstreamDriverCAFile", Global, "defaultNetstreamDriverCAFile"),
    ("DefaultNetstreamDriverCertFile", Global, "defaultNetstreamDriverCertFile"),
    ("DefaultNetstreamDriverKeyFile", Global, "defaultNetstreamDriverKeyFile"),

    ("OmitLocalLogging", Module("imuxsock"), "omitLocalLogging"),
    ("SystemLogSocketName", Module("imuxsock"), "SysSock.Name"),
    ("SystemLogSocketIgnoreMsgTimestamp", Module("imuxsock"), "SysSock.IgnoreTimestamp"),
    ("SystemLogSocketAnnotate", Module("imuxsock"), "SysSock.Annotate"),
    ("SystemLogUsePIDFromSystem", Module("imuxsock"), "SysSock.UsePIDFromSystem"),
    ("SystemLogRateLimitInterval", Module("imuxsock"), "SysSock.RateLimit.Interval"),
    ("SystemLogRateLimitBurst", Module("imuxsock"), "SysSock.RateLimit.Burst"),
    ("InputUnixListenSocketHostName", Next("imuxsock"), "hostName"),
    ("InputUnixListenSocketCreatePath", Later("imuxsock"), "createPath"),
    ("InputUnixListenSocketIgnoreMsgTimestamp", Later("imuxsock"), "ignoreTimestamp"),
    ("InputUnixListenSocketUsePIDFromSystem", Later("imuxsock"), "usePIDFromSystem"),
    ("InputUnixListenSocketAnnotate", Later("imuxsock"), "annotate"),
    ("IMUXSockRateLimitInterval", Later("imuxsock"), "rateLimit.interval"),
    ("IMUXSockRateLimitBurst", Later("imuxsock"), "rateLimit.burst"),
    ("AddUnixListenSocket", Opens("imuxsock"), "socket"),
    ("KLogPermitNonKernelFacility", Module("imklog"), "permitNonKernelFacility"),
    ("KLogPath", Module("imklog"), "logPath"),
    ("MarkMessagePeriod", Module("immark"), "interval"),
    ("UDPServerAddress", Later("imudp"), "address"),
    ("InputUDPServerBindRuleset", Later("imudp"), "ruleset"),
    ("UDPServerRun", Opens("imudp"), "port"),
    ("InputTCPServerStreamDriverMode", Module("imtcp"), "streamDriver.mode"),
    ("InputTCPServerStreamDriverAuthMode", Module("imtcp"), "streamDriver.authMode"),
    ("InputTCPServerStreamDriverPermittedPeer", Module("imtcp"), "permittedPeer"),
    ("InputTCPMaxSessions", Module("imtcp"), "maxSessions"),
    ("InputTCPServerSupportOctetCountedFraming", Later("imtcp"), "supportOctetCountedFraming"),
    ("InputTCPServerInputName", Later("imtcp"), "name"),
    ("InputTCPServerBindRuleset", Later("imtcp"), "ruleset"),
    ("InputTCPServerRun", Opens("imtcp"), "port"),
    ("InputPTCPServerListenIP", Later("imptcp"), "address"),
    ("InputPTCPServerInputName", Later("imptcp"), "name"),
    ("InputPTCPServerBindRuleset", Later("imptcp"), "ruleset"),
    ("InputPTCPServerRun", Opens("imptcp"), "port"),
    ("InputRELPServerBindRuleset", Module("imrelp"), "ruleset"),
    ("InputRELPServerRun", Opens("imrelp"), "port"),
    ("InputFileName", Next("imfile"), "file"),
    ("InputFileTag", Next("imfile"), "tag"),
    ("InputFileFacility", Later("imfile"), "facility"),
    ("InputFileSeverity", Later("imfile"), "severity"),
    ("InputFileReadMode", Later("imfile"), "readMode"),
    ("InputFileBindRuleset", Later("imfile"), "ruleset"),
    ("InputRunFileMonitor", Opens("imfile"), ""),

    ("FileOwner", Later("omfile"), "fileOwner"),
    ("FileOwnerNum", Later("omfile"), "fileOwner"),
    ("FileGroup", Later("omfile"), "fileGroup"),
    ("FileGroupNum", Later("omfile"), "fileGroup"),
    ("FileCreateMode", Later("omfile"), "fileCreateMode"),
    ("DirOwner", Later("omfile"), "dirOwner"),
    ("DirOwnerNum", Later("omfile"), "dirOwner"),
    ("DirGroup", Later("omfile"), "dirGroup"),
    ("DirGroupNum", Later("omfile"), "dirGroup"),
    ("DirCreateMode", Later("omfile"), "dirCreateMode"),
    ("CreateDirs", Later("omfile"), "createDirs"),
    ("ActionFileEnableSync", Later("omfile"), "sync"),
    ("OMFileZipLevel", Later("omfile"), "zipLevel"),
    ("ActionFileDefaultTemplate", Later("omfile"), "template"),
    ("ActionForwardDefaultTemplate", Later("omfwd"), "template"),
    ("ActionSendStreamDriver", Later("omfwd"), "streamDriver"),
    ("ActionSendStreamDriverMode", Later("omfwd"), "streamDriverMode"),
    ("ActionSendStreamDriverAuthMode", Later("omfwd"), "streamDriverAuthMode"),
    ("ActionSendStreamDriverPermittedPeer", Next("omfwd"), "streamDriverPermittedPeers"),
    ("ActionOMProgBinary", Later("omprog"), "binary"),
    ("RepeatedMsgReduction", Later(ANY_ACTION), "repeatedMsgReduction"),
    ("ActionExecOnlyWhenPreviousIsSuspended", Later(ANY_ACTION), "action.execOnlyWhenPreviousIsSuspended"),
    ("ActionExecOnlyOnceEveryInterval", Later(ANY_ACTION), "action.execOnlyOnceEveryInterval"),
    ("ActionExecOnlyEveryNthTime", Next(ANY_ACTION), "action.execOnlyEveryNthTime"),
    ("ActionName", Next(ANY_ACTION), "name"),
    ("ActionQueueMaxDiskSpace", Next(ANY_ACTION), "queue.maxDiskSpace"),
];

const TUNING: &str = "actionqueue* mainmsgqueue* actionresume* actionsendresendlastmsgonreconnect actionsendtcprebindinterval \
    actionsendudprebindinterval actionwriteallmarkmessages workdirectory privdroptogroup* maxopenfiles dynafilecachesize \
    omfileasyncwriting omfileflush* omfileiobuffersize omfileforcechown failonchownfailure klog* debug* \
    dropmsgswithmaliciousdnsptrrecords droptrailinglfonreception errormessagestostderr abortonuncleanconfig \
    logrsyslogstatusmessages optimizeforuniprocessor rulesetcreatemainqueue repeatedmsgcontainsoriginalmsg \
    systemlogsocketflowcontrol systemlogusesystimestamp systemlogratelimitseverity imuxsockratelimitseverity \
    inputunixlistensocketflowcontrol inputunixlistensocketusesystimestamp udpservertimerequery imudpscheduling* \
    inputtcpmaxlisteners inputtcpflowcontrol inputtcpserverkeepalive* inputtcpservernotifyonconnectionclose \
    inputptcpserverkeepalive* inputptcpserverhelperthreads inputptcpservernotifyonconnectionclose \
    inputfilestatefile inputfilepersiststateinterval inputfilepollinterval inputfilemaxlinesatonce";

/// The directives that are in force.
#[derive(Default)]
pub(super) struct Legacy(HashMap<Scope, Vec<Param>>);

impl Legacy {
    /// `written` has the directive's name, which is spelt with its `$`.
    pub fn directive(&mut self, written: Param, script: &mut Script, translation: &mut Translation) -> Result<()> {
        let Param { name, spelling, values, origin, .. } = &written;
        let param = |key| Param::new(key, spelling, values.clone(), origin);
        match DIRECTIVES.iter().find(|(known, ..)| known.eq_ignore_ascii_case(name)) {
            Some(&(_, Global, key)) => script.globals.list.push(param(key)),
            Some(&(_, Opens(module), key)) => {
                let mut input = self.in_force(module, origin).with("type", module);
                input.list.extend((!key.is_empty()).then(|| param(key)));
                script.inputs.push(input);
            }
            Some(&(_, scope, key)) => {
                let (in_force, param) = (self.0.entry(scope).or_default(), param(key));
                in_force.retain(|old| old.name != param.name || old.name.contains("permittedpeer"));
                if in_force.len() >= MAX_PARAMS {
                    return Err(origin.refuse(format!("more than {MAX_PARAMS} permitted peers"), "use a wildcard"));
                }
                in_force.push(param);
            }
            None if name == "resetconfigvariables" => self.0.retain(|scope, _| matches!(scope, Module(_))),
            None if written.is_among(TUNING) => written.note_as_tuning(translation),
            None if written.is_among("imjournal*") => return Err(written.unsupported(JOURNAL_HINT)),
            None if written.is_among("outchannel") => return Err(written.unsupported(CHANNEL_HINT)),
            None => {
                let nearest = suggest(name, DIRECTIVES.iter().map(|(known, ..)| *known));
                let advice = "remove it and what depends on it; docs/migrating.md lists what is supported";
                return Err(written.unsupported(if nearest.ends_with('?') { &nearest } else { advice }));
            }
        }
        Ok(())
    }

    /// Gives a legacy action the directives that are in force, and marks it as one.
    pub fn complete_action(&mut self, action: Params) -> Params {
        let module = ["omfile", "omfwd", "omprog"].into_iter().find(|&module| action.text("type") == Some(module));
        let own = module.map(|module| self.in_force(module, &action.origin));
        action.or(own.as_ref()).or(Some(&self.in_force(ANY_ACTION, &action.origin))).with("legacy", "on")
    }

    /// Of the directives, only the default templates and the repeat setting reach an `action()`.
    pub fn complete_object(&self, action: Params) -> Params {
        let module = ["omfile", "omfwd"].into_iter().find(|&module| action.text("type") == Some(module));
        let reaching = module.into_iter().chain([ANY_ACTION]).filter_map(|module| self.0.get(&Later(module))).flatten();
        let list = reaching.filter(|param| param.is_among("template repeatedmsgreduction")).cloned().collect();
        action.or(Some(&Params { list, origin: action.origin.clone() }))
    }

    fn in_force(&mut self, module: &'static str, origin: &Origin) -> Params {
        let later = self.0.get(&Later(module)).cloned().unwrap_or_default();
        Params { list: [later, self.0.remove(&Next(module)).unwrap_or_default()].concat(), origin: origin.clone() }
    }

    pub fn finish(self, script: &mut Script) {
        for (scope, params) in self.0 {
            if let Module(name) = scope
                && let Some(module) = script.modules.get_mut(name)
            {
                module.list.splice(..0, params);
            }
        }
    }
}
