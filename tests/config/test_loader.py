"""Combining the YAML file and the options into settings."""

import os
import re
from pathlib import Path

import click
import pytest
from click.testing import CliRunner
from msgspec import inspect

from infosys.cli.options import add_node_options
from infosys.config.loader import NodeOptions, load_configuration
from infosys.config.settings import GiisSettings, GrisSettings, Settings, TlsSettings
from infosys.errors import UserError
from tests.config.file_variants import PASTED_VARIANTS, assert_only_user_errors
from tests.support.processes import ROOT


def load_settings(**options):
    return load_configuration(NodeOptions(**options)).settings


def test_default_node_registers_with_its_own_giis():
    settings = load_settings()
    assert (settings.gris, settings.giis) == (GrisSettings(), (GiisSettings(),))
    assert [registration.giis for registration in settings.register] == [
        "ldap://127.0.0.1:2135/Mds-Vo-name=site,o=grid"
    ]
    assert (settings.listen, settings.http) == (("127.0.0.1:2135",), ("127.0.0.1:8135",))


@pytest.mark.parametrize(
    ("listen", "host"), [("0.0.0.0:7", "127.0.0.1"), ("[::]:7", "::1"), ("10.1.1.1:7", "10.1.1.1")]
)
def test_listen_option_moves_the_registration_and_disables_http(listen, host):
    settings = load_settings(listen=(listen, "127.0.0.1:8"))
    assert (settings.register[0].giis.parsed[:2], settings.http) == ((host, 7), ())


def test_source_option_disables_the_default_sources(create_file):
    file_path = create_file("a.ldif")
    assert load_settings(ldif=(file_path,)) == Settings(ldif=(file_path,))


def test_options_override_the_file_key_by_key(create_file):
    text = "listen: 0.0.0.0:1\nsite: {name: A, place: Oslo}\npull: {timeout: 5, hold: 9}\nlog: {format: json}"
    file_path = create_file("a.yaml", text)
    urls = create_file("urls")
    configuration = load_configuration(
        NodeOptions(file_path, site="B", site_urls=(urls,), listen=("127.0.0.1:2",), hold="0", log_level="DEBUG")
    )
    settings = configuration.settings
    assert (settings.site.name, settings.site.place, settings.site.urls, settings.listen) == (
        "B",
        "Oslo",
        (urls,),
        ("127.0.0.1:2",),
    )
    assert (settings.pull.timeout, settings.pull.hold, settings.log.level, settings.log.format) == (
        5,
        0,
        "debug",
        "json",
    )
    assert configuration.files == (file_path,)


def test_key_without_value_selects_the_section_defaults(create_file):
    settings = load_settings(config=create_file("a.yaml", "gris:\ngiis:\ntls:\n"))
    assert (settings.gris, settings.giis, settings.tls, settings.register) == (
        GrisSettings(),
        (GiisSettings(),),
        TlsSettings(),
        (),
    )


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("./probe -a 'b c'", ["{}/probe", "-a", "b c"]),
        ("[bin/probe, 'b c']", ["{}/bin/probe", "b c"]),
        ("\"'/my tools/probe'\"", ["/my tools/probe"]),
        ("uname -a", ["uname", "-a"]),
    ],
)
def test_command_is_split_and_resolved_against_the_file(create_file, tmp_path, command, words):
    settings = load_settings(config=create_file("a.yaml", f"gris:\n  providers:\n    - command: {command}"))
    assert list(settings.gris.providers[0].command) == [word.format(tmp_path) for word in words]


@pytest.mark.parametrize("option", ["config", "globus_etc", "bdii_conf", "ldif", "top_urls", "schema"])
def test_missing_file_gives_a_one_line_error(tmp_path, option):
    path = tmp_path / "absent"
    with pytest.raises(UserError, match=f"^{path}: No such file or directory$"):
        load_settings(**{option: (path,) if getattr(NodeOptions(), option) == () else path})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"listen": ("2135",)}, "--listen: '2135' is not an address"),
        ({"listen": ("a:1",), "http": ("a:1",)}, "a:1 is given twice"),
        ({"site": "a,b"}, "--site: 'a,b'"),
        ({"site_urls": (ROOT / "conf/site-urls.conf",)}, "add --site NAME"),
        ({"interval": "0"}, "--interval: 0 must be more than 0"),
        ({"batch": "slrum"}, "--batch: unknown value 'slrum'; did you mean 'slurm'"),
        ({"hold": "nan"}, "--hold: expected a number"),
        ({"replica_of": ("host:2170",)}, "--replica-of: 'host:2170' is not a URL"),
        ({"log_level": "warn"}, "did you mean 'warning'"),
    ],
)
def test_error_names_the_invalid_option(options, message):
    with pytest.raises(UserError, match=re.escape(message)):
        load_settings(**options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gris: {name: Site}\ngiis:", "two are called 'site'"),
        ("listen: []", "no address"),
        ("gris: {providers: {command: a 'b}}", "quotation mark"),
    ],
)
def test_inconsistent_settings_are_refused(create_file, text, message):
    with pytest.raises(UserError, match=message):
        load_settings(config=create_file("a.yaml", text))


def test_remote_registration_from_loopback_gives_a_warning():
    file_path = ROOT / "conf/gris.yaml"
    assert not load_configuration(NodeOptions(file_path)).warnings
    assert (
        "giis.example.org may not reach"
        in load_configuration(NodeOptions(file_path, listen=("127.0.0.1:2135",))).warnings[0]
    )


def test_decorator_collects_only_the_shared_options():
    calls = []

    @click.command()
    @add_node_options
    @click.option("--quiet", is_flag=True)
    def command(options, quiet):
        calls.append((options, quiet))

    CliRunner().invoke(command, [])
    CliRunner().invoke(command, ["--listen", "a:1", "--listen", "b:2", "--user", "ldap", "--quiet"])
    assert calls == [(NodeOptions(), False), (NodeOptions(listen=("a:1", "b:2"), user="ldap"), True)]


@pytest.mark.parametrize("role", ["gris", "giis", "site", "top", "ce"])
def test_variants_of_each_example_give_the_same_settings(create_file, role):
    text = (ROOT / f"conf/{role}.yaml").read_text()
    create_file("site-urls.conf")
    section = "batch" if role == "ce" else role
    expected = load_settings(config=create_file("a.yaml", text))
    assert getattr(expected, section)
    assert getattr(load_settings(config=ROOT / f"conf/{role}.yaml"), section)
    for transform in PASTED_VARIANTS.values():
        assert load_settings(config=create_file("a.yaml", transform(text))) == expected


def test_corrupted_file_raises_only_user_errors(create_file):
    example = re.sub(r"(?m)^ *#.*\n", "", (ROOT / "conf/gris.yaml").read_text())
    assert_only_user_errors(lambda text: load_settings(config=create_file("a.yaml", text)), example, 300)


@pytest.mark.parametrize(
    ("environment", "uid", "expected"),
    [
        ({"STATE_DIRECTORY": "/a:/b", "XDG_STATE_HOME": "/x"}, 0, "/a/7"),
        ({"XDG_STATE_HOME": "/x"}, 0, "/x/infosys/7"),
        ({}, 0, "/var/lib/infosys/7"),
        ({"HOME": "/home/u"}, 1000, "/home/u/.local/state/infosys/7"),
    ],
)
def test_default_state_directory_depends_on_environment_and_port(monkeypatch, environment, uid, expected):
    monkeypatch.setattr(os, "environ", environment)
    monkeypatch.setattr(os, "getuid", lambda: uid)
    settings = load_settings(site="S", listen=("127.0.0.1:7",))
    assert (settings.state, settings.is_default_state) == (Path(expected), True)


@pytest.mark.parametrize(
    ("text", "has_state"),
    [
        ("giis:", True),
        ("top:", True),
        ("replica_of: ldap://127.0.0.1:7", True),
        ("batch: {system: slurm}", True),
        ("gris:", False),
        ("giis:\nstate: null", False),
    ],
)
def test_only_a_node_with_data_to_lose_has_default_state(create_file, text, has_state):
    assert (load_settings(config=create_file("a.yaml", text)).state is not None) == has_state


def test_configured_state_directory_is_used_unchanged(create_file, tmp_path):
    settings = load_settings(config=create_file("a.yaml", "giis:\nstate: saved"))
    assert (settings.state, settings.is_default_state) == (tmp_path / "saved", False)


def list_keys(value_type):
    """Yield the YAML keys of `value_type`, except inside the sections that other pages describe."""
    match value_type:
        case inspect.StructType():
            for field in value_type.fields:
                if field.encode_name.startswith("_"):
                    continue
                yield field.encode_name
                if field.name not in ("access", "limits", "tls", "matchmaking"):
                    yield from list_keys(field.type)
        case inspect.UnionType():
            yield from list_keys(value_type.types[0])
        case inspect.CollectionType():
            yield from list_keys(value_type.item_type)


def test_every_key_is_documented():
    page = (ROOT / "docs/configuration.md").read_text()
    assert [key for key in list_keys(inspect.type_info(Settings)) if f"`{key}`" not in page] == []


@pytest.mark.parametrize(
    ("text", "message"),
    [("batch:", "needs the key 'system'"), ("batch:\n  system: slurm\n  vo: [a]", "a.yaml:3: unknown key 'vo'")],
)
def test_invalid_batch_section_stops_the_start(create_file, text, message):
    with pytest.raises(UserError, match=message):
        load_settings(config=create_file("a.yaml", text))


def test_batch_provider_is_not_added_if_a_script_calls_it(create_file):
    create_file("provider/queues", "#!/bin/sh\nexec /opt/infosys/bin/infosys provide batch -c /etc/a.yaml\n", 0o755)
    config = create_file("a.yaml", "bdii: {provider_dir: provider}\nbatch: {system: slurm}")
    assert load_settings(config=config).gris is None
