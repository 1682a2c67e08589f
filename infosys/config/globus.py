"""Reads the provider, registration and site policy files of Globus MDS-2."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec import structs
from msgspec.structs import replace

from infosys.config.context import LocatedValue, ReadContext, make_unique_name
from infosys.config.settings import (
    BUNDLED_COMMAND,
    Dn,
    Filter,
    GiisSettings,
    GrisSettings,
    LdapUrl,
    Port,
    ProviderSettings,
    RegistrationSettings,
    Settings,
)
from infosys.errors import UserError
from infosys.ldap.url import Url
from infosys.paths import is_file
from infosys.providers import PROGRAMS
from infosys.yamlfile import suggest_choice

PROVIDER_FILE = "grid-info-resource-ldif.conf"
REGISTRATION_FILE = "grid-info-resource-register.conf"
POLICY_FILE = "grid-info-site-policy.conf"
DEFAULT_PORT = 2135

# The keys of each file. A key maps to the settings field that takes its value unchanged, or to None.
type _FieldsByKey = dict[str, str | None]
_PROVIDER_KEYS: _FieldsByKey = {
    **dict.fromkeys(("dn", "objectclass", "type", "path", "base", "args")),
    **{key: key for key in ("cachetime", "timelimit", "sizelimit")},
}
_REGISTRATION_KEYS: _FieldsByKey = {
    **dict.fromkeys(("dn", "objectclass", "type", "reghn", "regport", "mode")),
    **{key: key for key in ("regtype", "regperiod", "port", "ttl", "timeout", "cachettl", "sizelimit", "bindmethod")},
    "hn": "host",
    "rootdn": "suffix",
    "timelimit": "timeout",
}
_MODES = ["cachedump", "direct", "referral"]
_REGISTRATION_POLICY = "mdsregistrationpolicy"
_INVITATION_POLICY = "mdsinvitationpolicy"

_KEY_LINE = re.compile(r"\s*(?P<key>[A-Za-z][\w-]*)\s*:(?P<value>.*)")
_BEFORE_COMMENT = re.compile(r"""(?:"[^"]*"|'[^']*'|(?<=\S)#|[^#])*""")
_GLOBUS_LOCATION = re.compile(r"\$\{?GLOBUS_LOCATION\b\}?")

type _Block = dict[str, LocatedValue]


@dataclass
class _LogicalLine:
    """A `key: value` line with its continuation lines. A blank line has an empty key."""

    key: str
    location: str
    fragments: list[str]

    @property
    def value(self) -> LocatedValue:
        return LocatedValue("".join(self.fragments).strip(), self.location)


def read_globus_files(directory: Path, settings: Settings, context: ReadContext) -> Settings:
    """Return `settings` with the GRIS, GIIS and registrations that the files in `directory` declare.

    An absent file declares nothing, as on a host that is only a GRIS or only a GIIS.
    """
    file_names = {path.name for path in directory.iterdir()}
    if file_names.isdisjoint((PROVIDER_FILE, REGISTRATION_FILE, POLICY_FILE)):
        raise UserError(f"{directory}: contains none of {PROVIDER_FILE}, {REGISTRATION_FILE} and {POLICY_FILE}")
    gris = GrisSettings(host_providers=False)
    giis = GiisSettings()
    registrations: tuple[RegistrationSettings, ...] = ()
    if PROVIDER_FILE in file_names:
        used_names: dict[str, int] = {}
        blocks = _read_blocks(directory / PROVIDER_FILE, _PROVIDER_KEYS, context)
        gris = replace(gris, providers=tuple(_build_provider(block, directory, used_names) for block in blocks))
    if REGISTRATION_FILE in file_names:
        blocks = _read_blocks(directory / REGISTRATION_FILE, _REGISTRATION_KEYS, context)
        registrations = tuple(map(_build_registration, blocks))
    if POLICY_FILE in file_names:
        filters_by_class = _read_policies(directory / POLICY_FILE, context)
        giis = replace(giis, policy=tuple(filters_by_class[_REGISTRATION_POLICY]))
        gris = replace(gris, invitations=tuple(filters_by_class[_INVITATION_POLICY]))
    return replace(settings, gris=gris, giis=(giis,), register=registrations)


def _read_logical_lines(path: Path, context: ReadContext) -> list[_LogicalLine]:
    """Remove the comments of `path`, and unfold its continuation lines as in LDIF."""
    logical_lines: list[_LogicalLine] = []
    for line_number, raw_line in enumerate(context.read_text(path).splitlines(), 1):
        before_comment = _BEFORE_COMMENT.match(raw_line)
        line = before_comment[0] if before_comment else ""
        key_line = _KEY_LINE.fullmatch(line)
        if not raw_line.strip():
            logical_lines.append(_LogicalLine("", "", []))
        elif key_line:
            location = f"{path}:{line_number}: {key_line['key']}"
            logical_lines.append(_LogicalLine(key_line["key"].lower(), location, [key_line["value"]]))
        elif line.strip():
            is_continuation = line[0].isspace() and logical_lines and logical_lines[-1].key
            if not is_continuation:
                raise UserError(f"{path}:{line_number}: expected 'key: value', not {line[:80]!r}")
            logical_lines[-1].fragments.append(line[1:])
    return logical_lines


def _read_blocks(path: Path, fields_by_key: _FieldsByKey, context: ReadContext) -> list[_Block]:
    paragraphs: list[_Block] = [{}]
    for line in _read_logical_lines(path, context):
        if not line.key or (line.key == "dn" and "dn" in paragraphs[-1]):
            paragraphs.append({})
        if line.key in paragraphs[-1] and line.key != "objectclass":
            raise UserError(f"{line.location}: given twice in one block")
        if line.key and line.key not in fields_by_key:
            context.add_warning(
                f"{line.location}: unknown key, ignored; {suggest_choice(line.key, list(fields_by_key))}"
            )
        elif line.value.text:
            paragraphs[-1][line.key] = line.value
    blocks: list[_Block] = []
    for paragraph in filter(None, paragraphs):
        # A blank line inside a block does not end it.
        if blocks and "dn" not in paragraph and paragraph.keys() & blocks[-1].keys() <= {"objectclass"}:
            blocks[-1] |= paragraph
        else:
            blocks.append(paragraph)
    return blocks


def _validate_block(block: _Block, required_keys: tuple[str, ...], expected_type: str) -> None:
    for key in required_keys:
        if key not in block:
            first_value = next(iter(block.values()))
            raise UserError(f"{first_value.location}: the block that starts here has no '{key}:' line")
    block_type = block.get("type")
    if block_type and block_type.text.lower() != expected_type:
        raise UserError(f"{block_type.location}: only {expected_type!r} is supported, not {block_type.text!r}")


def _parse_fields(
    block: _Block, fields_by_key: _FieldsByKey, section: type[ProviderSettings | RegistrationSettings]
) -> dict[str, Any]:
    field_types = {field.name: field.type for field in structs.fields(section)}
    fields = {}
    for key, value in block.items():
        field_name = fields_by_key[key]
        if field_name:
            fields[field_name] = value.parse_as(field_types[field_name])
    return fields


def _build_provider(block: _Block, directory: Path, used_names: dict[str, int]) -> ProviderSettings:
    _validate_block(block, ("dn", "path", "base"), "exec")
    try:
        arguments = shlex.split(block["args"].text) if "args" in block else []
    except ValueError:
        raise UserError(f"{block['args'].location}: a quotation mark is not closed") from None
    program_name = block["base"].text
    program = directory / _GLOBUS_LOCATION.sub(lambda _: str(directory.parent), block["path"].text) / program_name
    if program_name in PROGRAMS and not is_file(program):
        command = (*BUNDLED_COMMAND, PROGRAMS[program_name], *arguments)
    else:
        command = (str(program), *arguments)
    # The file that Globus ships declares "MDS GRIS" for a program that prints "MDS".
    subtree = Dn(re.sub(r"(?i)^(Mds-Software-deployment *= *MDS) GRIS\b", r"\1", block["dn"].parse_as(Dn)))
    fields = _parse_fields(block, _PROVIDER_KEYS, ProviderSettings)
    return ProviderSettings(
        command=command, name=make_unique_name(program.name, used_names), subtree=(subtree,), **fields
    )


def _build_registration(block: _Block) -> RegistrationSettings:
    _validate_block(block, ("dn", "reghn", "hn", "rootdn"), "ldap")
    fields = {"port": DEFAULT_PORT} | _parse_fields(block, _REGISTRATION_KEYS, RegistrationSettings)
    mode = block.get("mode")
    if mode and mode.text.lower() not in _MODES:
        raise UserError(f"{mode.location}: unknown mode {mode.text!r}; {suggest_choice(mode.text, _MODES)}")
    if mode and mode.text.lower() != "cachedump":
        fields["cachettl"] = 0
    giis_suffix = re.search(r"(?i)(?:^|,) *(Mds-Vo-name *=.*)", block["dn"].parse_as(Dn))
    if not giis_suffix:
        example = "Mds-Vo-Op-name=register,Mds-Vo-name=site,o=grid"
        raise UserError(f"{block['dn'].location}: names no GIIS; expected a DN like {example!r}")
    giis_host = block["reghn"]
    giis_port = block["regport"].parse_as(Port) if "regport" in block else DEFAULT_PORT
    url = Url(giis_host.text.strip("[]"), giis_port, giis_suffix[1])
    return RegistrationSettings(giis=LocatedValue(str(url), giis_host.location).parse_as(LdapUrl), **fields)


def _read_policies(path: Path, context: ReadContext) -> dict[str, list[Filter]]:
    """Return the filters in `path`, by the lower-case object class of their records."""
    filters_by_class: dict[str, list[Filter]] = {_REGISTRATION_POLICY: [], _INVITATION_POLICY: []}
    object_class = ""
    for line in _read_logical_lines(path, context):
        if line.key == "objectclass" and line.value.text.lower() != "top":
            object_class = line.value.text.lower()
            if object_class not in filters_by_class:
                raise UserError(f"{line.location}: expected MdsRegistrationPolicy or MdsInvitationPolicy")
        elif line.key == "policydata":
            if not (object_class and line.value.text):
                raise UserError(f"{line.location}: needs a filter, and 'objectclass: MdsRegistrationPolicy' before it")
            filters_by_class[object_class].append(line.value.parse_as(Filter))
        elif line.key not in ("", "dn", "objectclass"):
            raise UserError(f"{line.location}: unknown key; {suggest_choice(line.key, ['objectclass', 'policydata'])}")
    return filters_by_class
