//! The `$` directives. Each stands for a parameter of some objects, and has a scope of its own.

use Scope::*;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Scope {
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

pub(super) const ANY_ACTION: &str = "";

#[rustfmt::skip]
pub(super) const DIRECTIVES: &[(&str, Scope, &str)] = &[
    ("MaxMessageSize", Global, "maxMessageSize"),
    ("LocalHostName", Global, "localHostname"),
    ("PreserveFQDN", Global, "preserveFQDN"),
    ("Umask", Global, "umask"),
    ("DefaultRuleset", Global, "defaultRuleset"),
    ("WorkDirectory", Global, "workDirectory"),
    ("AllowedSender", Global, "allowedSender"),
    ("PrivDropToUser", Global, "privdrop.user.name"),
    ("PrivDropToUserID", Global, "privdrop.user.name"),
    ("PrivDropToGroup", Global, "privdrop.group.name"),
    ("PrivDropToGroupID", Global, "privdrop.group.name"),
    ("PermitSlashInProgramname", Global, "parser.permitSlashInProgramName"),
    ("SpaceLFOnReceive", Global, "parser.spaceLFOnReceive"),
    ("ControlCharacterEscapePrefix", Global, "parser.controlCharacterEscapePrefix"),
    ("DropTrailingLFOnReception", Global, "parser.dropTrailingLFOnReception"),
    ("LocalHostIPIF", Global, "localHostIPIF"),
    ("RulesetParser", Global, "rulesetParser"),
    ("NetstreamDriverCAExtraFiles", Global, "netstreamDriverCAExtraFiles"),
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
    ("SystemLogParseTrusted", Module("imuxsock"), "SysSock.ParseTrusted"),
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
    ("KLogParseKernelTimestamp", Module("imklog"), "parseKernelTimestamp"),
    ("KLogKeepKernelTimestamp", Module("imklog"), "keepKernelTimestamp"),
    ("IMJournalStateFile", Module("imjournal"), "stateFile"),
    ("IMJournalPersistStateInterval", Module("imjournal"), "persistStateInterval"),
    ("IMJournalRatelimitInterval", Module("imjournal"), "rateLimit.interval"),
    ("IMJournalRatelimitBurst", Module("imjournal"), "rateLimit.burst"),
    ("IMJournalIgnorePreviousMessages", Module("imjournal"), "ignorePreviousMessages"),
    ("IMJournalDefaultSeverity", Module("imjournal"), "defaultSeverity"),
    ("IMJournalDefaultFacility", Module("imjournal"), "defaultFacility"),
    ("IMJournalUsePidFromSystem", Module("imjournal"), "usePidFromSystem"),
    ("MarkMessagePeriod", Module("immark"), "interval"),
    ("PStatInterval", Module("impstats"), "interval"),
    ("PStatsInterval", Module("impstats"), "interval"),
    ("PStatFacility", Module("impstats"), "facility"),
    ("PStatSeverity", Module("impstats"), "severity"),
    ("PStatJSON", Module("impstats"), "json"),
    ("PStatCEE", Module("impstats"), "cee"),
    ("UDPServerAddress", Later("imudp"), "address"),
    ("InputUDPServerBindRuleset", Later("imudp"), "ruleset"),
    ("UDPServerRun", Opens("imudp"), "port"),
    ("InputTCPServerStreamDriverMode", Module("imtcp"), "streamDriver.mode"),
    ("InputTCPServerStreamDriverAuthMode", Module("imtcp"), "streamDriver.authMode"),
    ("InputTCPServerStreamDriverPermittedPeer", Module("imtcp"), "permittedPeer"),
    ("InputTCPMaxSessions", Module("imtcp"), "maxSessions"),
    ("InputTCPServerSupportOctetCountedFraming", Later("imtcp"), "supportOctetCountedFraming"),
    ("InputTCPServerAddtlFrameDelimiter", Module("imtcp"), "addtlFrameDelimiter"),
    ("InputTCPServerDisableLFDelimiter", Module("imtcp"), "disableLFDelimiter"),
    ("InputTCPServerInputName", Later("imtcp"), "name"),
    ("InputTCPServerBindRuleset", Later("imtcp"), "ruleset"),
    ("InputTCPServerRun", Opens("imtcp"), "port"),
    ("InputPTCPServerListenIP", Later("imptcp"), "address"),
    ("InputPTCPServerSupportOctetCountedFraming", Later("imptcp"), "supportOctetCountedFraming"),
    ("InputPTCPServerAddtlFrameDelimiter", Later("imptcp"), "addtlFrameDelimiter"),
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
    ("InputFileTrimLineOverBytes", Later("imfile"), "trimLineOverBytes"),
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
    ("OMUxSockSocket", Next("omuxsock"), "socket"),
    ("OMUxSockDefaultTemplate", Later("omuxsock"), "template"),
    ("MMNormalizeRuleBase", Next("mmnormalize"), "rulebase"),
    ("MMNormalizeUseRawMsg", Next("mmnormalize"), "useRawMsg"),
    ("RepeatedMsgReduction", Later(ANY_ACTION), "repeatedMsgReduction"),
    ("ActionExecOnlyWhenPreviousIsSuspended", Later(ANY_ACTION), "action.execOnlyWhenPreviousIsSuspended"),
    ("ActionExecOnlyOnceEveryInterval", Later(ANY_ACTION), "action.execOnlyOnceEveryInterval"),
    ("ActionExecOnlyEveryNthTime", Next(ANY_ACTION), "action.execOnlyEveryNthTime"),
    ("ActionExecOnlyEveryNthTimeTimeout", Next(ANY_ACTION), "action.execOnlyEveryNthTimeTimeout"),
    ("ActionName", Next(ANY_ACTION), "name"),
    ("ActionQueueMaxDiskSpace", Next(ANY_ACTION), "queue.maxDiskSpace"),
];

pub(super) const TUNING: &str = "actionqueue* mainmsgqueue* actionresume* actionsendresendlastmsgonreconnect actionsendtcp* \
    actionsendudprebindinterval actionwriteallmarkmessages actionomstdout* maxopenfiles dynafilecachesize \
    omfileasyncwriting omfileflush* omfileiobuffersize omfileforcechown failonchownfailure klog* debug* \
    dropmsgswithmaliciousdnsptrrecords generateconfiggraph moddir errormessagestostderr abortonuncleanconfig \
    logrsyslogstatusmessages optimizeforuniprocessor rulesetcreatemainqueue repeatedmsgcontainsoriginalmsg \
    systemlogsocketflowcontrol systemlogusesystimestamp systemlogratelimitseverity imuxsockratelimitseverity \
    inputunixlistensocketflowcontrol inputunixlistensocketusesystimestamp udpservertimerequery imudpscheduling* \
    inputtcpmaxlisteners inputtcpserverpreservecase \
    inputtcpflowcontrol inputtcpserverkeepalive* inputtcpservernotifyonconnectionclose \
    inputptcpserverkeepalive* inputptcpserverhelperthreads inputptcpservernotifyonconnectionclose \
    inputfilestatefile inputfilepersiststateinterval inputfilepollinterval inputfilemaxlinesatonce";
