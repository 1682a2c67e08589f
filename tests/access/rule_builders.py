"""Builds a directory with two sources and some access rules, and reads it as different callers."""

from infosys.directory.access import AccessClause, AccessRule
from infosys.directory.access_validation import validate_rules
from infosys.directory.caller import ANONYMOUS, LOCAL, Caller
from infosys.directory.entry_parser import EntryParser
from infosys.directory.layer import Layer
from infosys.directory.view import Directory
from infosys.ldap.schema_parser import load_schema
from tests.support.ldif import build_record

ALICE = Caller("/O=Grid/CN=Alice", ("/atlas/Role=NULL/Capability=NULL", "/atlas/uk/Role=admin/Capability=NULL"), "al")
BOB = Caller("/O=Grid/CN=Bob", ("/atlas2/Role=NULL/Capability=NULL",))
CALLERS = {"anonymous": ANONYMOUS, "local": LOCAL, "alice": ALICE, "bob": BOB}
SCHEMA = load_schema()


def build_rule(*clauses, **target):
    return AccessRule(tuple(map(AccessClause.parse, clauses)), **target)


def publish_records(directory, layer, *records):
    """Replace the entries of `layer`. In `records`, a surrogate stands for a byte that is not UTF-8."""
    text = "".join(records).encode(errors="surrogateescape")
    entries = list(filter(None, EntryParser(SCHEMA).parse_ldif(text)))
    directory.tree.update(layer, 1, entries, layer.entries.keys() - {entry.normalized_dn for entry in entries})


def build_directory(*rules, records_a=(), records_b=()):
    """Return a directory with the sources "a" and "b", `rules`, and a last rule that lets everyone read."""
    directory = Directory(SCHEMA)
    publish_records(directory, Layer("a", (0, 0)), build_record("o=grid"), build_record("ou=a,o=grid"), *records_a)
    publish_records(directory, Layer("b", (0, 1)), build_record("ou=b,o=grid"), *records_b)
    all_rules = [*rules, build_rule("* read")]
    validate_rules(all_rules, directory.schema)
    directory.set_access_rules(all_rules, ())
    return directory


def get_common_names(directory, caller, filter_text="(cn=*)"):
    """Return the sorted, space-separated `cn` values that `caller` finds."""
    entries = directory.view(caller).find_entries(filter_text=filter_text)
    return " ".join(sorted(entry.get_first_value("cn") for entry in entries))


def get_readers(directory, common_name="x"):
    """Return the space-separated names of the CALLERS that find the entry with `common_name`."""
    filter_text = f"(cn={common_name})"
    return " ".join(name for name, caller in CALLERS.items() if get_common_names(directory, caller, filter_text))
