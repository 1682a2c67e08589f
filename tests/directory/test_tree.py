"""Random updates by conflicting sources, checked against a simple model."""

import random
from operator import attrgetter

import pytest

from infosys.directory import assertions, conditions, index
from infosys.directory.entry_parser import EntryParser
from infosys.directory.layer import Layer
from infosys.directory.search import filter_entries
from infosys.directory.view import Directory, finish
from infosys.ldap import dn, messages
from infosys.ldap.filter_parser import encode_filter
from infosys.ldap.messages import Scope
from infosys.ldap.schema_parser import load_schema
from infosys.steps import Task

SCHEMA = load_schema()
WORDS = ["a", "ab", "B", "b a", "abba"]
SUFFIX = b"o=grid,"


def parse_entries(text):
    return list(EntryParser(SCHEMA).parse_ldif(text.encode()))


def get_lowercase_values(entry, *names):
    return [value.lower() for name in names for value in entry.get(name)]


def get_free_cpus(entry):
    return [int(value) for value in entry.get("GlueCEStateFreeCPUs")]


def generate_entry(rng):
    rdns = [f"{rng.choice(['cn', 'cn', 'ou'])}={rng.choice('abc')}" for _ in range(rng.randint(0, 3))]
    lines = [f"dn: {','.join([*rdns, 'o=grid'])}", f"objectClass: {rng.choice(['GlueCE', 'GlueSite', 'top'])}"]
    lines += [f"description: {word}" for word in rng.sample(WORDS, rng.randint(0, 2))]
    if rng.random() < 0.5:
        lines.append(f"GlueCEStateFreeCPUs: {rng.randint(-2, 11)}")
    (entry,) = parse_entries("\n".join(lines))
    return entry


def combine_results(operator, results):
    """Apply an LDAP filter `operator` in three-valued logic, where None is Undefined."""
    if operator == "!":
        return None if results[0] is None else not results[0]
    absorbing_result = operator == "|"
    if absorbing_result in results:
        return absorbing_result
    return None if None in results else not absorbing_result


def generate_filter(rng, depth, parent_dns):
    """Return the text of a filter, and a function that evaluates it for an entry."""
    if depth and rng.random() < 0.7:
        operator = rng.choice("&|!")
        operand_count = 1 if operator == "!" else rng.randint(0, 3)
        operands = [generate_filter(rng, depth - 1, parent_dns) for _ in range(operand_count)]
        text = f"({operator}{''.join(operand_text for operand_text, _ in operands)})"
        return text, lambda entry: combine_results(operator, [evaluate(entry) for _, evaluate in operands])
    word = rng.choice(WORDS).lower()
    bound = rng.randint(-3, 12)
    letter = rng.choice("abc")

    def get_descriptions(entry):
        return get_lowercase_values(entry, "description")

    return rng.choice(
        [
            (f"(description={word})", lambda entry: word in get_descriptions(entry)),
            (f"(description=*{word}*)", lambda entry: any(word in value for value in get_descriptions(entry))),
            (f"(description={word}*)", lambda entry: any(value.startswith(word) for value in get_descriptions(entry))),
            ("(description=*)", lambda entry: bool(get_descriptions(entry))),
            (f"(GlueCEStateFreeCPUs>={bound})", lambda entry: any(value >= bound for value in get_free_cpus(entry))),
            (f"(GlueCEStateFreeCPUs<={bound})", lambda entry: any(value <= bound for value in get_free_cpus(entry))),
            (f"(name={letter})", lambda entry: letter in get_lowercase_values(entry, "cn", "ou")),
            (f"(cn:dn:={letter})", lambda entry: f"cn={letter}," in entry.dn),
            (f"(entryDN=cn={letter},o=grid)", lambda entry: entry.dn == f"cn={letter},o=grid"),
            ("(objectClass=GlueTop)", lambda entry: entry.get_first_value("objectClass").startswith("Glue")),
            ("(structuralObjectClass=GlueSite)", lambda entry: entry.get("objectClass") == ["GlueSite"]),
            ("(hasSubordinates=TRUE)", lambda entry: entry.normalized_dn in parent_dns),
            ("(nosuch=*)", lambda entry: None),
            ("(description>=a)", lambda entry: None),
        ]
    )


def apply_random_change(rng, tree, entries_by_layer):
    """Make one change both to `tree` and to its model `entries_by_layer`."""
    layer = rng.choice(list(entries_by_layer))
    if layer in tree.get_layers() and rng.random() < 0.1:
        tree.remove_layer(layer, 0)
        entries_by_layer[layer] = {}
    elif rng.random() < 0.1:
        other_layer = rng.choice(list(entries_by_layer))
        rank = layer.rank
        layer.set_rank(other_layer.rank)
        other_layer.set_rank(rank)
        tree.apply_ranks(0)
    else:
        put = {entry.normalized_dn: entry for entry in (generate_entry(rng) for _ in range(rng.randint(0, 12)))}
        drop = [key for key in entries_by_layer[layer] if key not in put and rng.random() < 0.3]
        tree.update(layer, 0, put.values(), drop)
        entries_by_layer[layer] = {
            key: entry for key, entry in (entries_by_layer[layer] | put).items() if key not in drop
        }


def list_ancestor_dns(normalized_dn):
    parent_dn = dn.get_parent_dn(normalized_dn)
    return [parent_dn, *list_ancestor_dns(parent_dn)] if parent_dn else []


def create_model():
    return {Layer(str(number), (0, number)): {} for number in range(3)}


def use_smallest_batches(monkeypatch):
    """Use the indexes even for a few entries, and build, scan and clear them in small batches."""
    monkeypatch.setattr(assertions, "MIN_INDEXED_CANDIDATES", 0)
    monkeypatch.setattr(assertions, "_NODES_PER_INDEX_BATCH", 5)
    monkeypatch.setattr(assertions, "_VALUES_PER_SCAN_BATCH", 2)
    monkeypatch.setattr(index, "_MAX_EAGER_CHANGES", 1)
    monkeypatch.setattr(index, "_MAX_EAGER_ATTRIBUTE_BYTES", 22)
    monkeypatch.setattr(index, "_MAX_EAGER_REMOVAL_BYTES", 26)


@pytest.mark.parametrize("seed", range(12))
def test_tree_and_indexes_match_the_model(seed, monkeypatch):
    if seed % 3:
        use_smallest_batches(monkeypatch)
    if seed % 4 == 3:
        monkeypatch.setattr(conditions, "WORK_PER_STEP", 10)
    rng = random.Random(seed)
    directory = Directory(SCHEMA)
    view = directory.view()
    entries_by_layer = create_model()
    for _ in range(50):
        apply_random_change(rng, directory.tree, entries_by_layer)
        expected_entries = {}
        for layer in sorted(entries_by_layer, key=attrgetter("rank"), reverse=True):
            expected_entries |= entries_by_layer[layer]
        parent_dns = {ancestor for key in expected_entries for ancestor in list_ancestor_dns(key)}
        entries = {entry.normalized_dn: entry for entry in view.find_entries()}
        assert entries.keys() == expected_entries.keys() | parent_dns
        assert all(entries[key].encoded == entry.encoded for key, entry in expected_entries.items())
        positions = {key: position for position, key in enumerate(entries)}
        assert all(positions[ancestor] < positions[key] for key in entries for ancestor in list_ancestor_dns(key))
        projection = view.get_projection(messages.encode_attribute_list(["description"]))
        assert projection.encode_all(entries.values()) == list(map(projection.encode, entries.values()))

        for _ in range(6 if entries else 0):
            filter_text, evaluate = generate_filter(rng, 3, parent_dns)
            base = rng.choice([SUFFIX, rng.choice(list(entries))])
            scope = rng.choice([*Scope, Scope.SUB])
            condition = view.compiler.compile(encode_filter(filter_text))
            candidates = [entry for key, entry in entries.items() if dn.is_in_scope(key, base, scope)]
            expected = list(filter(evaluate, candidates))
            assert list(finish(view.search(base, scope, condition)).entries) == expected, filter_text
            assert list(filter(condition.matches, candidates)) == expected, filter_text
            assert finish(filter_entries(condition, candidates)) == expected, filter_text
    for layer in directory.tree.get_layers():
        directory.tree.remove_layer(layer, 0)
    assert (view.find_entries(), directory.tree.get_conflicts(), len(directory.tree.hierarchy)) == ([], {}, 1)


@pytest.mark.parametrize("seed", range(6))
def test_search_in_steps_returns_the_version_in_which_it_started(seed, monkeypatch):
    use_smallest_batches(monkeypatch)
    monkeypatch.setattr(conditions, "WORK_PER_STEP", 4)
    rng = random.Random(seed)
    directory = Directory(SCHEMA)
    view = directory.view()
    entries_by_layer = create_model()
    interrupted_count = 0
    for _ in range(60):
        entries = view.find_entries()
        parent_dns = {dn.get_parent_dn(entry.normalized_dn) for entry in entries}
        filter_text, evaluate = generate_filter(rng, 2, parent_dns)
        if "hasSubordinates" in filter_text:
            continue  # it is always computed from the current tree
        expected = list(filter(evaluate, entries))
        search = Task(view.search(b"", Scope.SUB, view.compiler.compile(encode_filter(filter_text))))
        while not search.advance():
            if rng.random() < 0.3:
                apply_random_change(rng, directory.tree, entries_by_layer)
                view.find_entries(filter_text=filter_text)
        interrupted_count += search.result.version != directory.tree.version
        assert list(search.result.entries) == expected, filter_text
        apply_random_change(rng, directory.tree, entries_by_layer)
    assert interrupted_count > 10


def test_unchanged_update_keeps_the_version():
    tree = Directory(SCHEMA).tree
    layer = Layer("source")
    notifications = []
    tree.add_listener(notifications.append)
    for now in 1, 2:
        rng = random.Random(1)
        tree.update(layer, now, [generate_entry(rng) for _ in range(20)])
    assert (len(notifications), tree.version) == (1, 1_000_000)


def test_node_ids_are_reused():
    tree = Directory(SCHEMA).tree
    layer = Layer("jobs")
    for tick in range(50):
        text = "".join(f"dn: cn={tick}.{number},ou={tick},o=grid\nobjectClass: top\n" for number in range(20))
        tree.update(layer, tick, parse_entries(text), list(layer.entries))
    assert len(tree.get_snapshot()) < 100


def test_listeners_are_notified_when_a_shadowed_entry_is_removed():
    tree = Directory(SCHEMA).tree
    shadowed_layer = Layer("shadowed", (0, 2))
    for layer in Layer("served", (0, 1)), shadowed_layer:
        tree.update(layer, 0, parse_entries(f"dn: o=grid\ndescription: {layer.name}"))
    notifications = []
    tree.add_listener(notifications.append)
    tree.update(shadowed_layer, 0, drop=[SUFFIX])
    assert notifications == [[]]


def test_case_sensitive_glue2_dns_are_found_ignoring_case():
    rng = random.Random(1)
    tree = Directory(SCHEMA).tree
    dns = [",".join(f"GLUE2GroupID={rng.choice('aAbBc')}" for _ in range(rng.randint(1, 3))) for _ in range(80)]
    tree.update(Layer("source"), 0, parse_entries("".join(f"dn: {name},o=glue\nobjectClass: top\n\n" for name in dns)))
    lowercase_dns = [entry.normalized_dn.lower() for entry in tree.get_snapshot()]
    for _ in range(20):
        requested_dns = {*rng.sample(lowercase_dns[1:], 5), b"o=glue,glue2groupid=z,"}
        expected = [node for node, lowercase_dn in enumerate(lowercase_dns) if lowercase_dn in requested_dns]
        assert sorted(tree.find_nodes_ignoring_case(requested_dns)) == expected
