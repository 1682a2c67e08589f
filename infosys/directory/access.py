"""Access rules, and the permissions that they give to one caller."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from pyroaring import BitMap

from infosys.directory.assertions import EqualityAssertion
from infosys.directory.caller import Caller
from infosys.directory.entry import decode_values
from infosys.directory.filter_compiler import FilterCompiler
from infosys.directory.hierarchy import ROOT
from infosys.directory.layer import Visibility
from infosys.directory.masking import Permissions
from infosys.directory.search import select_unrestricted
from infosys.directory.tree import Tree
from infosys.errors import UserError
from infosys.ldap.filter_parser import encode_filter, escape_filter_value
from infosys.ldap.messages import Scope
from infosys.ldap.result import LdapError
from infosys.ldap.schema import AttributeType, Schema

# A value of `normalize_rule_dn` that no entry has.
INVALID_DN = b"?"
# The `who` keywords whose meaning depends on the entry.
ENTRY_DEPENDENT_KEYWORDS = ("self", "aci", "group")

# A name of another form would match no caller, and so a denial of it would deny nothing.
_KEYWORD_WITH_NAME = r"subject(?=\s*+=\s*+[/*])|fqan(?=\s*+=\s*+[/*])|vo(?=\s*+=\s*+[\w.-]++\s)|group"
_WHO = (
    r"(?P<keyword>\*|anonymous|users|local|mapped|self|aci)"
    rf"|(?P<keyword_with_name>{_KEYWORD_WITH_NAME})\s*+=\s*+(?P<name>\S(?:.*\S)?)"
)
# The MDS-2 levels below `read` would let a caller learn a value by guessing, so here they grant nothing.
_CLAUSE = re.compile(rf"(?:{_WHO})\s++(?:(?P<grant>read|write)|none|auth|compare|search)", re.IGNORECASE)
_CLAUSE_EXAMPLES = "'vo=atlas read', 'fqan=/atlas/* read', 'subject=/DC=org/CN=Name read' or '* none'"
_ENTRY_RULE_ATTRIBUTE = "Mds-Access-rule"


class AccessClause(str):
    """`<who> <level>`, as in the `by` list of a rule and in the Mds-Access-rule attribute of an entry."""

    who: str
    name: str
    grants_read: bool

    @classmethod
    def parse(cls, text: str) -> AccessClause:
        """Parse `text`. Raises UserError."""
        match = _CLAUSE.fullmatch(text.strip())
        if not match:
            raise UserError(f"{text!r} is not like {_CLAUSE_EXAMPLES}")
        clause = cls(text)
        clause.who = (match["keyword"] or match["keyword_with_name"]).lower()
        clause.name = match["name"] or ""
        clause.grants_read = bool(match["grant"])
        return clause

    def matches_caller(self, caller: Caller) -> bool:
        """Return whether this clause applies to `caller`. It is false for ENTRY_DEPENDENT_KEYWORDS."""
        match self.who:
            case "*":
                return True
            case "anonymous":
                return caller.subject is None
            case "users":
                return caller.subject is not None
            case "local":
                return caller.local
            case "mapped":
                return bool(caller.account)
            case "subject":
                return any(_matches_pattern(subject, self.name) for subject in caller.subject_forms)
            case "vo":
                return any(fqan.split("/")[1] == self.name for fqan in caller.fqans)
            case "fqan":
                return any(_matches_fqan(fqan, self.name) for fqan in caller.fqans)
        return False


def _matches_pattern(text: str, pattern: str) -> bool:
    if pattern.endswith("*"):
        return text.startswith(pattern.removesuffix("*"))
    return text == pattern


def _matches_fqan(fqan: str, pattern: str) -> bool:
    return _matches_pattern(fqan, pattern) or _matches_pattern(_shorten_fqan(fqan), _shorten_fqan(pattern))


def _shorten_fqan(fqan: str) -> str:
    return fqan.removesuffix("/Capability=NULL").removesuffix("/Role=NULL")


@dataclass(frozen=True)
class AccessRule:
    by: tuple[AccessClause, ...]
    subtree: str = ""
    object_class: str = ""
    filter: str = ""
    attributes: tuple[str, ...] = ()
    groups_from: tuple[str, ...] = ()  # the sources whose groups also apply to the entries of other sources
    location: str = field(default="", compare=False)  # file:line

    def __post_init__(self) -> None:
        self.encode_target_filter()
        if "objectclass" in map(str.lower, self.attributes):
            raise UserError("objectClass cannot be hidden on its own; hide the entry")

    @property
    def groups(self) -> list[str]:
        """The DNs in the `group=` clauses."""
        return [clause.name for clause in self.by if clause.who == "group"]

    def encode_target_filter(self) -> bytes:
        """Return the filter for the entries that have `object_class` and match `filter`. Raises FilterError."""
        filter_text = self.filter.strip()
        if filter_text and not filter_text.startswith("("):
            filter_text = f"({filter_text})"
        class_pattern = escape_filter_value(self.object_class) or "*"
        return encode_filter(f"(&(objectClass={class_pattern}){filter_text})")


def normalize_rule_dn(schema: Schema, dn: str) -> bytes:
    """Return the normalized form of `dn` under `schema`, or INVALID_DN."""
    try:
        return schema.dn_normalizer.normalize(dn)
    except LdapError:
        return INVALID_DN


class AccessEvaluator:
    """Computes the permissions of `caller` for the current version of `tree`, by set operations on its nodes."""

    def __init__(self, tree: Tree, caller: Caller) -> None:
        self._tree = tree
        self._hierarchy = tree.hierarchy
        self._caller = caller
        self._hidden_nodes = BitMap()
        self._masked_attributes = defaultdict[AttributeType, BitMap](BitMap)

    def compute_permissions(self, rules: Sequence[AccessRule], clearance: Visibility) -> Permissions:
        """Apply `rules`, and hide each layer whose visibility is more restricted than `clearance`."""
        if rules:
            self._apply_rules(rules)
        for layer in self._tree.get_private_layers():
            if layer.visibility > clearance:
                self._hidden_nodes |= layer.nodes
        if self._hidden_nodes:
            self._hide_synthetic_parents()
        return Permissions(self._tree, self._hidden_nodes, dict(self._masked_attributes))

    def _hide_synthetic_parents(self) -> None:
        """A synthetic parent with no visible published descendant would reveal part of a hidden DN."""
        synthetic_parents = self._tree.get_synthetic_parents()
        excluded_nodes = self._hidden_nodes | synthetic_parents
        for node in synthetic_parents:
            if not self._hierarchy.has_descendants_outside(node, excluded_nodes):
                self._hidden_nodes.add(node)

    def _apply_rules(self, rules: Sequence[AccessRule]) -> None:
        """For each entry and each attribute, the first rule that covers it decides. Other entries are hidden."""
        compiler = FilterCompiler(self._tree, self._has_children)
        undecided = self._hierarchy.get_nodes_in_scope(ROOT, Scope.SUB)
        decided_attributes = defaultdict[AttributeType, BitMap](BitMap)
        for rule in rules:
            base = self._find_node(rule.subtree)
            if base is None:
                continue
            candidates = self._hierarchy.get_nodes_in_scope(base, Scope.SUB) & undecided
            covered = select_unrestricted(self._tree, compiler.compile(rule.encode_target_filter()), candidates)
            denied = covered - self._select_granted(rule.by, covered, rule)
            for attribute_type in self._get_attribute_types(rule):
                masked = (denied & self._tree.indexes.get_nodes_with(attribute_type)) - decided_attributes[
                    attribute_type
                ]
                if masked:
                    self._masked_attributes[attribute_type] |= masked
                decided_attributes[attribute_type] |= covered
            if rule.attributes:
                continue
            # The DNs of its descendants would reveal a hidden entry, so they are hidden too unless already decided.
            if rule.filter or rule.object_class or denied != covered:
                denied = self._hierarchy.expand_subtrees(denied) & undecided
            self._hidden_nodes |= denied
            undecided = undecided - covered - denied
        self._hidden_nodes |= undecided

    def _has_children(self, normalized_dn: bytes) -> bool:
        node = self._hierarchy.find_node(normalized_dn)
        return node is not None and self._hierarchy.has_children(node)

    def _find_node(self, dn: str) -> int | None:
        return self._hierarchy.find_node(normalize_rule_dn(self._tree.schema, dn))

    def _get_attribute_types(self, rule: AccessRule) -> list[AttributeType]:
        named_types = filter(None, (self._tree.schema.find_attribute(name.encode()) for name in rule.attributes))
        return [member for attribute_type in named_types for member in attribute_type.get_type_and_subtypes()]

    def _select_granted(self, clauses: Sequence[AccessClause], nodes: BitMap, rule: AccessRule | None) -> BitMap:
        """Return the `nodes` at which the first of `clauses` that applies to the caller grants read access.

        `rule` is None for the clauses of an entry's own Mds-Access-rule.
        """
        granted = BitMap()
        for clause in clauses:
            applicable = self._select_applicable(clause, nodes, rule)
            if clause.grants_read:
                # An entry that has its own clauses is decided by those alone.
                granted |= self._select_granted_by_entries(applicable) if clause.who == "aci" else applicable
            nodes = nodes - applicable
        return granted

    def _select_applicable(self, clause: AccessClause, nodes: BitMap, rule: AccessRule | None) -> BitMap:
        if clause.who == "aci" and rule:
            return nodes & self._tree.indexes.get_nodes_with(self._tree.schema[_ENTRY_RULE_ATTRIBUTE])
        if clause.who == "self":
            return self._select_with_subject("owner", nodes)
        if clause.who == "group":
            return self._select_for_group(clause, nodes, rule.groups_from if rule else ())
        return nodes if clause.matches_caller(self._caller) else BitMap()

    def _select_with_subject(self, attribute_name: str, nodes: BitMap) -> BitMap:
        """Return the `nodes` that have the caller's subject as a value of `attribute_name`."""
        attribute_type = self._tree.schema[attribute_name]
        index = self._tree.indexes.get_index(attribute_type, attribute_type.rule)
        matches = BitMap()
        for subject in map(str.encode, self._caller.subject_forms):
            condition = EqualityAssertion(index, attribute_type.rule.normalize(subject))
            # The matching rule folds spaces and accents, which could make two subjects equal, so compare exactly too.
            for node in select_unrestricted(self._tree, condition, nodes):
                attribute = self._tree.get_entry(node).get_attribute(attribute_type)
                if attribute and subject in decode_values(attribute):
                    matches.add(node)
        return matches

    def _select_for_group(self, clause: AccessClause, nodes: BitMap, trusted_sources: Sequence[str]) -> BitMap:
        """A group grants access only to the entries of its own source, unless that is among `trusted_sources`."""
        group = self._find_node(clause.name)
        if group is None:
            return BitMap()
        layer = self._tree.get_owner(group)
        if not layer or not self._select_with_subject("member", BitMap([group])):
            return BitMap()
        if layer.name in trusted_sources or not clause.grants_read:
            return nodes
        return nodes & layer.nodes

    def _select_granted_by_entries(self, nodes: BitMap) -> BitMap:
        nodes_by_clauses = defaultdict[tuple[str, ...], BitMap](BitMap)
        for node in nodes:
            nodes_by_clauses[tuple(self._tree.get_entry(node).get(_ENTRY_RULE_ATTRIBUTE))].add(node)
        granted = BitMap()
        for texts, group in nodes_by_clauses.items():
            # A malformed clause might have been a denial, so it denies the entry to everyone.
            if all(_CLAUSE.fullmatch(text.strip()) for text in texts):
                granted |= self._select_granted(list(map(AccessClause.parse, texts)), group, None)
        return granted
