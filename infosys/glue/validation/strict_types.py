"""The value types that glue-validator 2.1 accepts. Its lists date from 2013, and cannot be extended."""

import re
from functools import lru_cache

from infosys.glue.validation.types import CLOSED_LISTS, ValueParser, make_list_parser, make_pattern_parser

_URL_SCHEMES = "dcap ftp ftps gsidcap gsiftp gsissh http httpg https ldap lfc myproxy rfio sftp voms xroot"


def _join_names(**members_by_prefix: str) -> str:
    """Return the members, each after its prefix and a dot. An underscore in a prefix stands for a dot."""
    return " ".join(
        f"{prefix.replace('_', '.')}.{member}"
        for prefix, members in members_by_prefix.items()
        for member in members.split()
    )


_SERVICE_TYPES = (
    "APEL BDII CE DPM GUMS GridCat MDS-GIIS MyProxy Nagios National-NAGIOS OpenSSH Project-NAGIOS Regional-NAGIOS SGAS"
    " SRM UI VOBOX bdii_site bdii_top castor data-location-interface dpm edu.caltech.cacr.monalisa eos eu.unicore.USE"
    " gLExec gLite-APEL gridmap-file gsiftp it.infn.GridICE lcg-file-catalog lcg-local-file-catalog"
    " local-data-location-interface ngi.OpsPortal other storm xroot "
) + _join_names(
    egi="GRIDVIEW GSTAT MetricsPortal NetworkPortal OpsPortal",
    eu_egi="APELRepository AccountingPortal GGUS GOCDB MSGBroker",
    msg_broker="openwire openwire-ssl rest stomp stomp-ssl",
    org="dcache.storage edg.gatekeeper irods.irods3 lcg.Frontier lcg.Squid",
    org_glite="AMGA Argus ChannelAgent ChannelManagement Delegation FileTransfer FileTransferStats FiremanCatalog"
    " KeyStore Metadata RTEPublisher SEIndex argus ce.CREAM ce.Monitor fts lb lb.Server voms voms-admin wms"
    " wms.WMProxy",
    org_glite_rgma="Browser OnDemandProducer PrimaryProducer Registry Schema SecondaryProducer",
    org_nordugrid="arex execution.arex information.egiis isis storage",
    org_ogf="bes.BESFactory bes.BESManagement glue.emir",
    org_qcg="broker computing notification",
    pbs_torque="maui server",
    unicore6="Registry ServiceOrchestrator StorageFactory StorageManagement TargetSystemFactory"
    " UVOSAssertionQueryService WorkflowFactory",
)
_INTERFACE_NAMES = f"{_SERVICE_TYPES} {_URL_SCHEMES} webdav " + _join_names(
    ogf="bes srm",
    org="oasis.notification ogf.bes",
    org_glite="Argus.PAP Argus.PDP Argus.PEP ce.ApplicationPublisher",
    org_nordugrid="gridftpjob ldapglue1 ldapglue2 ldapng wsrfglue2",
    org_ogf_glue_emies="activitycreation activityinfo activitymanagement delegation resourceinfo",
)
_CAPABILITIES = "notification " + _join_names(
    data="naming.resolver naming.scheme transfer",
    data_access="flatfiles relational sessiondir stageindir stageoutdir xml",
    data_management="replica storage transfer",
    data_transfer="cepull cepull.ftp cepush cepush.srm",
    executionmanagement="candidatesetgenerator dynamicvmdeploy executionandplanning jobcreation jobdescription"
    " jobexecution jobmanagement jobmanager reservation",
    information="discovery discovery.job discovery.resource logging lookup.job model monitoring provenance publication"
    " query query.xpath1",
    security="accounting attributeauthority authentication authorization credentialstorage delegation identitymapping",
)
_BENCHMARKS = "bogomips cfp2006 cint2006 hep-spec06 linpack specfp2000 specint2000"
_OS_NAMES = (
    *[
        "AIX",
        "CentOS",
        "Debian",
        "Fedoracore",
        "Gentoo",
        "Leopard",
        "Linux-rocks",
        "Mandrake",
        "RedhatEnterpriseAS",
        "ScientificCERNSLC",
    ],
    *("ScientificSL", "Ubuntu", "Microsoft WINDOWS", "SUSE LINUX"),
)
# By the suffix of the attribute names.
_LISTS = CLOSED_LISTS | {
    "GLUE2ServiceType": _SERVICE_TYPES,
    "InterfaceName": _INTERFACE_NAMES,
    "ServiceCapability": _CAPABILITIES,
    "EndpointCapability": _CAPABILITIES,
    "BenchmarkType": _BENCHMARKS,
    "BestBenchmark": _BENCHMARKS,
    "Platform": "amd64 i386 i686 itanium powerpc sparc x86_64",
    "OSFamily": "linux macosx solaris windows",
    "JobDescription": "condor egee:jdl emies:adl glite:jdl globus:rsl nordugrid:xrsl ogf:jsdl:1.0",
    "ApplicationEnvironmentState": "installable installationfailed installedbroken installednotverified"
    " installedverified installingautomatically installingmanually notinstallable pendingremoval removing",
    "License": "commercial opensource unknown",
    "ParallelSupport": "mpi none openmp",
    "ApplicationHandleType": "Path executable module softenv",
    "ActivityType": "collectionelement parallelelement single workflownode",
    "AccessProtocolType": "afs dcap file gsidcap gsiftp gsirfio http https nfs rfio root webdav xroot",
    "DataStoreType": "disk optical tape",
}
_URL_ATTRIBUTES = re.compile(r".*(DomainWWW|ServiceStatusInfo|Endpoint(URL|WSDL|Semantics)|Repository)")
# Only the start of a URL is checked: a listed scheme, and a host name with a dot or an IPv4 address.
_URL_PATTERN = rf"(?s)({'|'.join(_URL_SCHEMES.split())})://([\w.-]+\.[A-Za-z]{{2}}|\d{{1,3}}(\.\d{{1,3}}){{3}}).*"
_REAL_ATTRIBUTES = re.compile(r".*(Latitude|Longitude|ScalingFactor|BenchmarkValue)")
# DowntimeStart is missing because its name is misspelled in glue-validator's table.
_TIME_ATTRIBUTES = re.compile(
    r".*((Creation|Start|End|Submission|Erase|Expiration)Time|Downtime(Announce|End)|RemovalDate)"
)
_TIME_PATTERN = r"-?\d{4}-(0\d|1[0-2])-([0-2]\d|3[01])T([01]\d|2[0-3]):[0-5]\d:[0-5]\dZ?"
_DESCRIPTION = "a value that glue-validator accepts"


@lru_cache(1024)
def get_strict_parser(attribute: str) -> ValueParser | None:
    """Return the parser for the GLUE 2 `attribute`, or None if glue-validator and infosys give it the same type."""
    if _URL_ATTRIBUTES.fullmatch(attribute):
        return make_pattern_parser(_URL_PATTERN, str, "a URL with a scheme and a host that glue-validator accepts")
    if _REAL_ATTRIBUTES.fullmatch(attribute):
        return make_pattern_parser(r"(?s)-*[0-9].*", str, "a number")
    if _TIME_ATTRIBUTES.fullmatch(attribute):
        return make_pattern_parser(_TIME_PATTERN, str, "a time like 2027-01-31T12:00:00Z")
    if attribute.endswith("DowntimeStart"):
        return make_pattern_parser(r"(?s).*", str, "text")
    if attribute.endswith("OSName"):
        return make_list_parser(_OS_NAMES, "W037", _DESCRIPTION)
    for suffix, members in _LISTS.items():
        if attribute.endswith(suffix):
            return make_list_parser(members.split(), "W037", _DESCRIPTION, ignores_case=suffix == "ContactType")
    return None
