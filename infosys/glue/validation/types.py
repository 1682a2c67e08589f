"""GLUE's value types. They are more specific than the LDAP schema, in which everything but an integer is text."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import NamedTuple
from urllib.parse import urlsplit

from infosys.directory.diagnostics import quote_value
from infosys.ldap import matching_rules
from infosys.ldap.schema import AttributeType

_STATES = "production queueing draining closed"
_LATENCIES = "online nearline offline"

# By the suffix of the attribute names. GLUE 2 values are case-sensitive, except for those in _CASE_INSENSITIVE.
CLOSED_LISTS = {
    "ServingState": _STATES,
    "GlueCEStateStatus": _STATES,
    "HealthState": "ok warning critical unknown other",
    "QualityLevel": "development testing pre-production production",
    "PolicyScheme": "basic gacl org.glite.standard",
    "ContactType": "general security sysadmin usersupport",
    "CPUMultiplicity": "singlecpu-singlecore singlecpu-multicore multicpu-singlecore multicpu-multicore",
    "SchedulingPolicy": "fairshare fifo random",
    "ReservationPolicy": "none mandatory optional",
    "EndpointStaging": "none stagingin stagingout staginginout",
    "EndpointTechnology": "corba jndi webservice",
    "AccessLatency": _LATENCIES,
    "DataStoreLatency": _LATENCIES,
    "RetentionPolicy": "custodial output replica",
    "ExpirationMode": "neverexpire releasewhenexpired warnwhenexpired",
    "CapacityType": f"{_LATENCIES} cache installedonline installednearline",
}
_SCHEMES = (
    "http https httpg ftp ftps sftp gsiftp gsissh root roots xroot dav davs srm dcap gsidcap rfio ldap ldaps lfc voms"
    " myproxy condor gram x-gram"
)
_SERVICES = (
    "bdii_resource bdii_site bdii_top MyProxy SRM storm dpm DPM eos castor xroot webdav VOBOX APEL OpenSSH other"
    " org.dcache.storage org.edg.gatekeeper org.glite.ce.CREAM org.glite.ce.Monitor org.glite.FileTransfer"
    " org.glite.fts org.glite.lb.Server org.glite.voms org.glite.voms-admin org.glite.wms.WMProxy org.glite.Argus"
    " org.globus.gram org.lcg.Frontier org.lcg.Squid org.nordugrid.arex org.nordugrid.execution.arex"
    " org.opensciencegrid.htcondorce lcg-file-catalog"
)
# Lists that gain members over time. A site may extend each by its name.
OPEN_LISTS = {
    "ServiceType": _SERVICES,
    "InterfaceName": f"{_SERVICES} {_SCHEMES} ogf.bes ogf.srm org.nordugrid.arcrest org.nordugrid.gridftpjob"
    " org.nordugrid.ldapglue2 org.nordugrid.ldapng "
    + " ".join(f"org.ogf.glue.emies.activity{part}" for part in ("creation", "management", "info"))
    + " org.ogf.glue.emies.resourceinfo org.ogf.glue.emies.delegation",
    "Capability": " ".join(
        f"{family}.{member}"
        for family, members in {
            "data": "transfer transfer.cepull transfer.cepush naming.resolver naming.scheme",
            "data.access": "flatfiles relational xml sessiondir stageindir stageoutdir",
            "data.management": "replica storage transfer",
            "executionmanagement": "candidatesetgenerator dynamicvmdeploy executionandplanning jobcreation"
            " jobdescription jobexecution jobmanagement jobmanager reservation",
            "information": "discovery discovery.job discovery.resource logging lookup.job model monitoring provenance"
            " publication query query.xpath1",
            "security": "accounting attributeauthority authentication authorization credentialstorage delegation"
            " identitymapping",
        }.items()
        for member in members.split()
    ),
    "Platform": "amd64 x86_64 i386 i686 itanium powerpc sparc aarch64 arm64 ppc64 ppc64le riscv64 s390x",
    "OSFamily": "linux macosx solaris windows",
    "OSName": "AlmaLinux CentOS Debian Fedora Gentoo Rocky RHEL RedhatEnterpriseAS ScientificSL ScientificCERNSLC"
    " SLES openSUSE Ubuntu AIX",
    "BenchmarkType": "bogomips cfp2006 cint2006 linpack specfp2000 specint2000 hep-spec06 hepscore23",
    "LRMSType": "bqs condor fork gridengine htcondor loadleveler lsf openpbs pbs pbspro sge slurm torque",
    "Scheme": _SCHEMES,
    "AcceleratorType": "GPU MIC FPGA",
}
_OPEN_ATTRIBUTES = re.compile(
    r"GLUE2(?:Service|Endpoint)(Capability|InterfaceName)|GLUE2(ServiceType|BenchmarkType)"
    r"|GLUE2ExecutionEnvironment(Platform|OSFamily|OSName)|GlueCEInfo(LRMSType)"
    r"|GLUE2Computing(?:Share|Manager)(AcceleratorType)|GLUE2(AcceleratorEnvironmentType)"
)
_OPEN_CODES = {"Platform": "W042", "OSFamily": "W043"}
_CASE_INSENSITIVE = ("ContactType", "OSName")

_SIGNED = re.compile(r".*(ExitCode|Priority)")
_32_BITS = re.compile(r"GLUE2.*(Numbers|Jobs|Slots|SlotsPerJob|CPUs|Instances|Streams|Seats|ClockSpeed|Bandwidth)")
_REAL = re.compile(r".*(Latitude|Longitude|ScalingFactor)|GLUE2BenchmarkValue")
_TIME = re.compile(r"GLUE2.*(CreationTime|StartTime|EndTime|SubmissionTime|Downtime(Announce|Start|End)|RemovalDate)")
_BOOLEAN = re.compile(
    r"GLUE2.*(Distributed|Preemption|Reservation|BulkSubmission|Homogeneous|AreaShared|AreaGuaranteed|VirtualMachine"
    r"|Connectivity(In|Out))|GlueHostNetworkAdapter(In|Out)boundIP"
)
_URL = re.compile(r"GLUE2Endpoint(URL|WSDL|Semantics)|GLUE2DomainWWW|GlueSiteWeb|GlueInformationServiceURL")


class Violation(NamedTuple):
    code: str
    text: str


class ParsedValue(NamedTuple):
    value: float | str | None  # None if the text is malformed
    violation: Violation | None = None


type ValueParser = Callable[[str], ParsedValue]
type AllowedValues = Mapping[str, Iterable[str]]  # by the name of an open list or an OtherInfo key


def quote_text(text: str) -> str:
    """Return the start of `text` in quotes, for a message."""
    return quote_value(text.encode())


def get_value_parser(attribute_type: AttributeType, allowed: AllowedValues) -> ValueParser | None:
    """Return the parser for `attribute_type`, with `allowed` in the open lists. Return None if any text is valid."""
    name = attribute_type.name
    if attribute_type.is_auto_registered or not name.lower().startswith("glue"):
        return None
    if attribute_type.syntax == matching_rules.INTEGER or name == "GLUE2EntityValidity":
        return _make_integer_parser(name)
    if _REAL.fullmatch(name):
        return make_pattern_parser(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", float, "a number")
    if _TIME.fullmatch(name):
        time_pattern = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ"
        return make_pattern_parser(time_pattern, _parse_timestamp, "a time like 2027-01-31T12:00:00Z")
    if _BOOLEAN.fullmatch(name):
        return make_pattern_parser("(?i)true|false|undefined", str, "true, false or undefined")
    if _URL.fullmatch(name):
        return partial(_parse_url, {*OPEN_LISTS["Scheme"].split(), *allowed.get("Scheme", ())})
    ignores_case = not name.startswith("GLUE2") or name.endswith(_CASE_INSENSITIVE)
    match = _OPEN_ATTRIBUTES.fullmatch(name)
    if match:
        list_name = match[match.lastindex or 0].replace("AcceleratorEnvironment", "Accelerator")
        members = [*OPEN_LISTS[list_name].split(), *allowed.get(list_name, ())]
        code = _OPEN_CODES.get(list_name, "I098")
        return make_list_parser(members, code, f"a known {list_name}", ignores_case=ignores_case)
    for suffix, row in CLOSED_LISTS.items():
        if name.endswith(suffix):
            members = row.split()
            return make_list_parser(members, "W037", f"one of {', '.join(members)}", ignores_case=ignores_case)
    return None


def _make_integer_parser(attribute: str) -> ValueParser:
    bit_count = 32 if _32_BITS.fullmatch(attribute) else 64
    is_signed = _SIGNED.fullmatch(attribute)
    minimum = -(2**63) if is_signed else 0

    def parse_integer(text: str) -> int:
        number = int(text)
        if not minimum <= number < 2**bit_count:
            raise ValueError(f"{number} is out of range")
        return number

    description = f"a {bit_count}-bit integer" if is_signed else f"a {bit_count}-bit unsigned integer"
    return make_pattern_parser(r"-?[0-9]{1,30}", parse_integer, description)


def _parse_timestamp(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def make_pattern_parser(pattern: str, convert: Callable[[str], float | str], description: str) -> ValueParser:
    """Return a parser for the texts that match `pattern` and that `convert` accepts, which `description` names."""

    def parse_text(text: str) -> ParsedValue:
        with suppress(ValueError):
            if re.fullmatch(pattern, text):
                return ParsedValue(convert(text))
        return ParsedValue(None, Violation("W037", f"{quote_text(text)} is not {description}"))

    return parse_text


def make_list_parser(members: Iterable[str], code: str, description: str, *, ignores_case: bool = False) -> ValueParser:
    """Return a parser that reports `code` for a text that is not among `members`, which `description` names."""
    normalize = str.lower if ignores_case else str
    normalized_members = set(map(normalize, members))

    def parse_member(text: str) -> ParsedValue:
        if normalize(text) in normalized_members:
            return ParsedValue(text)
        return ParsedValue(text, Violation(code, f"{quote_text(text)} is not {description}"))

    return parse_member


def _parse_url(schemes: Collection[str], text: str) -> ParsedValue:
    try:
        parts = urlsplit(text)
        _ = parts.port  # raises ValueError if the port is not a number
    except ValueError:
        parts = urlsplit("")
    host = parts.hostname
    if not parts.scheme or not host or " " in host:
        return ParsedValue(None, Violation("W037", f"{quote_text(text)} is not a URL"))
    if parts.scheme not in schemes:
        return ParsedValue(text, Violation("I098", f"{quote_text(parts.scheme)} is not a known Scheme"))
    if "." not in host and ":" not in host:
        return ParsedValue(text, Violation("I099", f"{quote_text(host)} is not a fully qualified host name"))
    return ParsedValue(text)
