"""One filter or one source cannot take the CPU, the memory or the auto-registered names that others need."""

import gc
import tracemalloc

import pytest

from infosys.directory import assertions
from infosys.directory.diagnostics import DiagnosticCode
from infosys.directory.entry_parser import EntryParser
from infosys.directory.layer import Layer
from infosys.directory.name_registrar import MAX_NAMES_PER_SOURCE
from infosys.directory.search import filter_entries
from infosys.directory.view import Directory
from infosys.ldap import messages
from infosys.ldap.filter_parser import encode_filter
from infosys.ldap.schema_parser import load_schema
from infosys.server import memory
from infosys.server.ldap import journal
from infosys.steps import Task
from tests.ldap.fake_transport import FakeLdapNode, make_queues_ldif
from tests.support.ldif import build_record

MIB = 1 << 20


class Site:
    """A source that may publish only under `ou=name,o=grid` of `directory`."""

    def __init__(self, directory, name):
        self.dn = f"ou={name},o=grid"
        self.layer = Layer(name)
        self._directory = directory

    def publish_records(self, *records):
        """Replace the entries of this source, and return the codes of the errors in `records`."""
        schema = self._directory.schema
        parser = EntryParser(schema, [schema.dn_normalizer.normalize(self.dn)], self.layer)
        entries = {entry.normalized_dn: entry for entry in parser.parse_ldif("".join(records).encode()) if entry}
        self._directory.tree.update(self.layer, 0, entries.values(), self.layer.entries.keys() - entries.keys())
        return {diagnostic.code for diagnostic in parser.diagnostics.listed if diagnostic.is_error}

    def publish_names(self, prefix, count):
        """Publish an entry with `count` undefined names, of which half are attributes and half are classes."""
        classes = " ".join(f"{prefix}Class{number}" for number in range(count // 2))
        attributes = {f"{prefix}{number}": "x" for number in range(count // 2)}
        return self.publish_records(build_record(self.dn, classes, **attributes))

    def remove(self):
        self._directory.tree.remove_layer(self.layer, 0)


@pytest.fixture
def directory():
    return Directory(load_schema())


def count_matches(directory, filter_text):
    return len(directory.view().find_entries(filter_text=filter_text))


def run_counting_steps(steps):
    """Return the result of `steps` and the number of times that they yielded."""
    task = Task(steps)
    yield_count = 0
    while not task.advance():
        yield_count += 1
    return task.result, yield_count


def test_negated_terms_use_the_indexes(directory, monkeypatch):
    site = Site(directory, "a")
    site.publish_records(*(build_record(f"cn=x{number},{site.dn}") for number in range(330)))
    tested_entries = []
    monkeypatch.setattr(assertions.ValueAssertion, "matches", lambda self, entry: tested_entries.append(entry))
    terms = "".join(f"(!(:dn:caseIgnoreMatch:=x{number}))" for number in range(12))
    result, yield_count = run_counting_steps(directory.view().search_text(site.dn, filter_text=f"(&{terms})"))
    assert (len(result.nodes), tested_entries) == (1 + 330 - 12, [])
    assert yield_count >= 10


@pytest.mark.parametrize("term", ["(description=*x{}*)", "(!(description=*a*x{}*))", "(description=x{})"])
def test_work_is_charged_by_the_size_of_an_entry(directory, term):
    site = Site(directory, "a")
    site.publish_records(build_record(site.dn, description=[f"a value {number}" for number in range(10_000)]))
    (entry,) = directory.view().find_entries(site.dn)
    operator = "&" if term.startswith("(!") else "|"
    condition = directory.view().compiler.compile(encode_filter(f"({operator}{''.join(map(term.format, range(8)))})"))
    matches, yield_count = run_counting_steps(filter_entries(condition, [entry]))
    assert not condition.is_cheap_for(entry)
    assert (matches, yield_count) == ([entry] if operator == "&" else [], 8)


def test_large_filter_is_compiled_in_steps(directory):
    terms = "".join(f"(description=*{number}*)" for number in range(5000))
    _, yield_count = run_counting_steps(directory.view().compiler.compile_in_steps(encode_filter(f"(|{terms})")))
    assert yield_count >= 5


def test_large_record_is_parsed_in_steps(directory):
    values = [f"value {number}" for number in range(20_000)]
    *pauses, entry = EntryParser(directory.schema).parse_ldif(build_record("o=grid", description=values).encode())
    assert (entry.get("description"), set(pauses)) == (values, {None})
    assert len(pauses) >= 10


def test_replaced_and_removed_values_are_freed(directory):
    site = Site(directory, "a")
    projection = directory.view().get_projection(messages.encode_attribute_list(["description"]))

    def publish_and_search(value):
        site.publish_records(build_record(site.dn, description=["constant", value]))
        for filter_text in "(description=constant)", "(description=*run*)", "(description:caseExactMatch:=constant)":
            assert len(projection.encode_all(directory.view().find_entries(filter_text=filter_text))) == 1

    publish_and_search("run")
    tracemalloc.start()
    try:
        for run in range(10):
            publish_and_search(f"run {run} " + "x" * MIB)
        retained_bytes, _ = tracemalloc.get_traced_memory()
        site.remove()
        gc.collect()
        remaining_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert retained_bytes < 6 * MIB  # the entry, its projection, two indexes and one scan buffer
    assert remaining_bytes < MIB // 2


def test_names_count_against_their_own_source(directory):
    site_a = Site(directory, "a")
    site_b = Site(directory, "b")
    assert site_b.publish_names("job", MAX_NAMES_PER_SOURCE + 2) == {DiagnosticCode.TOO_MANY_NAMES}
    assert site_a.publish_names("gpu", MAX_NAMES_PER_SOURCE) == set()
    assert count_matches(directory, "(&(objectClass=gpuClass499)(gpu499=x))") == 1


def test_names_of_another_source_count_too(directory):
    assert Site(directory, "a").publish_names("job", MAX_NAMES_PER_SOURCE) == set()
    assert Site(directory, "b").publish_names("job", MAX_NAMES_PER_SOURCE + 2) == {DiagnosticCode.TOO_MANY_NAMES}


def test_name_is_removed_with_its_last_source(directory):
    schema = directory.schema
    defined_names = schema.attributes, schema.classes
    sites = [Site(directory, "a"), Site(directory, "b")]
    for site in sites:
        site.publish_records(build_record(f"cn=x,pool=1,{site.dn}", "Gadget", colour="red"))
    filter_text = "(&(objectClass=Gadget)(colour=red)(pool:dn:=1))"
    assert count_matches(directory, filter_text) == 2
    sites[0].remove()
    assert count_matches(directory, filter_text) == 1
    sites[1].remove()
    assert (schema.attributes, schema.classes) == defined_names
    sites[0].publish_records(build_record(f"cn=x,pool=1,{sites[0].dn}", "Gadget", colour="red"))
    assert count_matches(directory, filter_text) == 1


def test_source_may_replace_all_its_names_in_every_run(directory):
    site = Site(directory, "a")
    for run in range(5):
        assert site.publish_names(f"run{run}x", MAX_NAMES_PER_SOURCE) == set()
        assert count_matches(directory, f"(&(objectClass=run{run}xClass0)(run{run}x0=x))") == 1
        assert len(directory.schema.get_registered_names(site.layer)) <= 2 * MAX_NAMES_PER_SOURCE


def test_journal_keeps_no_dns_of_a_very_large_removal(directory, monkeypatch):
    monkeypatch.setattr(journal, "MAX_REMOVED_ENTRIES_PER_UPDATE", 5)
    site = Site(directory, "a")
    site.publish_records(*(build_record(f"cn={number},{site.dn}") for number in range(10)))
    updates = journal.Journal(directory.tree)
    version = directory.tree.version
    site.remove()
    assert updates.get_updates_since(version) is None
    assert updates.get_updates_since(directory.tree.version) == []


def test_memory_is_reclaimed_once_after_a_large_removal(monkeypatch):
    calls = []
    reclaim_memory = memory.reclaim_memory
    monkeypatch.setattr(memory, "reclaim_memory", lambda: calls.append(reclaim_memory()))
    monkeypatch.setattr(memory, "MIN_REMOVED_ENTRIES", 20)
    fake_node = FakeLdapNode(make_queues_ldif(50))
    memory.MemoryReclaimer(fake_node.context).start()
    for queue_count, expected_call_count in (40, 0), (20, 1), (10, 1):
        fake_node.publish_ldif(make_queues_ldif(queue_count))
        fake_node.advance_clock(5)
        assert len(calls) == expected_call_count
