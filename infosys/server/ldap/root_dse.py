"""The two entries outside the tree: the root DSE and the subschema entry."""

from importlib.metadata import version

from infosys.directory.entry import Entry
from infosys.directory.operational import SUBSCHEMA_DN
from infosys.directory.view import View
from infosys.ldap import controls, messages
from infosys.ldap.matching_rules import format_generalized_time
from infosys.ldap.messages import Scope
from infosys.server.context import ServerContext
from infosys.sources.identity import get_vo_suffix

_NORMALIZED_SUBSCHEMA_DN = b"cn=subschema,"
ROOT_ENTRY_DNS = (b"", _NORMALIZED_SUBSCHEMA_DN)

_SUPPORTED_CONTROLS = [controls.PAGING, controls.SORT_REQUEST, controls.SYNC_REQUEST, controls.MANAGE_DSA_IT]
_SUPPORTED_FEATURES = [
    b"1.3.6.1.4.1.4203.1.5.1",  # `+` selects all operational attributes (RFC 3673)
    b"1.3.6.1.4.1.4203.1.5.2",  # `@class` selects the attributes of a class (RFC 4529)
    b"1.3.6.1.4.1.4203.1.5.3",  # the empty AND and OR filters (RFC 4526)
]


class RootEntries:
    def __init__(self, context: ServerContext) -> None:
        self._context = context
        self._schema = context.directory.schema
        self._product_version = version("infosys")
        self._subschema_entry: Entry | None = None
        self._subschema_version = 0

    def find_entry(self, normalized_dn: bytes, view: View) -> Entry | None:
        """Return the entry `normalized_dn` as the caller of `view` sees it, or None if it is not in ROOT_ENTRY_DNS."""
        if normalized_dn == b"":
            return self._build_root_dse(view)
        if normalized_dn != _NORMALIZED_SUBSCHEMA_DN:
            return None
        if self._subschema_entry is None or self._subschema_version != self._schema.version:
            self._subschema_entry = self._build_subschema_entry()
            self._subschema_version = self._schema.version
        return self._subschema_entry

    def _list_naming_contexts(self, view: View) -> list[bytes]:
        normalize_dn = self._schema.dn_normalizer.normalize
        vo_suffixes = [get_vo_suffix(name) for name in self._context.settings.vo_names]
        suffixes = [suffix.encode() for suffix in vo_suffixes if view.is_visible(normalize_dn(suffix))]
        suffixes += [entry.raw_dn for entry in view.find_entries(scope=Scope.ONE)]
        return list(dict.fromkeys([*suffixes, b"o=infosys"]))

    def _build_root_dse(self, view: View) -> Entry:
        extensions = [messages.WHO_AM_I, messages.CANCEL]
        sasl_mechanisms = []
        if self._context.credentials:
            extensions.append(messages.START_TLS)
            sasl_mechanisms.append("EXTERNAL")
        return Entry.from_attributes(
            self._schema,
            "",
            {
                "objectClass": ["top"],
                "namingContexts": self._list_naming_contexts(view),
                "supportedControl": _SUPPORTED_CONTROLS,
                "supportedExtension": extensions,
                "supportedFeatures": _SUPPORTED_FEATURES,
                "supportedLDAPVersion": ["3"],
                "supportedSASLMechanisms": sasl_mechanisms,
                "vendorName": ["infosys"],
                "vendorVersion": [self._product_version],
                "InfosysLineage": list(dict.fromkeys(self._context.source_context.replication_chain)),
                "subschemaSubentry": [SUBSCHEMA_DN],
                **self._context.source_manager.get_data_health(view).format_root_dse(),
            },
        )

    def _build_subschema_entry(self) -> Entry:
        schema = self._schema
        timestamp = format_generalized_time(self._context.reactor.seconds())
        return Entry.from_attributes(
            schema,
            SUBSCHEMA_DN,
            {
                "objectClass": ["top", "subentry", "subschema", "extensibleObject"],
                "cn": ["Subschema"],
                "createTimestamp": [timestamp],
                "modifyTimestamp": [timestamp],
                "ldapSyntaxes": schema.get_syntax_definitions(),
                "matchingRules": schema.get_matching_rule_definitions(),
                "attributeTypes": [attribute_type.definition for attribute_type in schema.attributes],
                "objectClasses": [object_class.definition for object_class in schema.classes],
            },
        )
