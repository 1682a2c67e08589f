"""Rejects access rules that would have no effect. A rule that matches nothing would expose what it should hide."""

import difflib
from collections.abc import Sequence

from infosys.directory.access import ENTRY_DEPENDENT_KEYWORDS, INVALID_DN, AccessClause, AccessRule, normalize_rule_dn
from infosys.directory.filter_compiler import FilterCompiler
from infosys.directory.tree import Tree
from infosys.errors import UserError
from infosys.ldap.schema import Schema


def validate_operators(clauses: Sequence[AccessClause]) -> None:
    """Raise UserError if one of the `clauses` of the `operators` setting depends on entries."""
    for clause in clauses:
        if clause.who in ENTRY_DEPENDENT_KEYWORDS:
            raise UserError(f"operators: {clause!r} depends on entries, so it is allowed only in an access rule")


def validate_rules(rules: Sequence[AccessRule], schema: Schema) -> None:
    """Raise UserError if one of `rules` uses a name that `schema` lacks, or is shadowed by an earlier rule."""
    compiler = FilterCompiler(Tree(schema), has_children=lambda normalized_dn: False)
    for number, rule in enumerate(rules, 1):
        label = f"{rule.location}: access rule {number}".removeprefix(": ")
        error = _find_undefined_name(rule, schema, compiler)
        if error:
            raise UserError(f"{label}: {error}")
        for earlier_number, earlier_rule in enumerate(rules[: number - 1], 1):
            if _shadows_rule(earlier_rule, rule, schema):
                raise UserError(f"{label} is never reached, as rule {earlier_number} covers its entries; put it first")


def _find_undefined_name(rule: AccessRule, schema: Schema, compiler: FilterCompiler) -> str | None:
    """Return a message about the first name in `rule` that is not defined, if there is one."""
    for name in rule.attributes:
        attribute_type = schema.find_attribute(name.encode())
        if attribute_type and not attribute_type.is_operational:
            continue
        similar_names = difflib.get_close_matches(name, [candidate.name for candidate in schema.attributes], 1)
        if similar_names and not attribute_type:
            return f"{name} is not an attribute that can be hidden; did you mean {similar_names[0]}?"
        return f"{name} is not an attribute that can be hidden; name one from a .schema file"
    if compiler.has_undefined_term(rule.encode_target_filter()):
        return (
            "its class or filter has a name that no schema defines, or a comparison that the attribute does not allow"
        )
    for dn in rule.subtree, *rule.groups:
        if normalize_rule_dn(schema, dn) == INVALID_DN:
            return f"{dn} is not a DN, or has an attribute that no schema defines"
    return None


def _shadows_rule(earlier: AccessRule, later: AccessRule, schema: Schema) -> bool:
    return (
        not earlier.attributes
        and earlier.object_class.lower() in ("", later.object_class.lower())
        and earlier.filter in ("", later.filter)
        and normalize_rule_dn(schema, later.subtree).startswith(normalize_rule_dn(schema, earlier.subtree))
    )
