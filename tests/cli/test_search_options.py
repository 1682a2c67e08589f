import pytest

from infosys.cli.search_options import GRID_INFO_SEARCH, HOST_SEARCH, parse_search_options
from infosys.errors import UserError

LOCAL = "Mds-Vo-name=local, o=Grid"
CONFIG_TEXT = """# A site's defaults
hostname="file.example.org"
GRID_INFO_HOST="${hostname}"
GRID_INFO_PORT="1"; export GRID_INFO_PORT
export GRID_INFO_BASEDN='Mds-Vo-name=file, o=Grid'  # the index
GRID_INFO_TIMEOUT=5
GRID_INFO_ADMINISTRATOR=O'Neil
export GRID_INFO_HOST
"""
FILE_DEFAULTS = "file.example.org", 1, "Mds-Vo-name=file, o=Grid", 5


def parse_target(*argv, program=GRID_INFO_SEARCH):
    options = parse_search_options(program, [str(word) for word in argv])
    return options.host, options.port, options.base, options.timeout


@pytest.fixture
def config_path(tmp_path):
    (tmp_path / "etc").mkdir()
    path = tmp_path / "etc/grid-info.conf"
    path.write_text(CONFIG_TEXT)
    return path


def test_options_override_environment_which_overrides_file(config_path, monkeypatch):
    assert parse_target() == ("localhost", 2135, LOCAL, 30)
    monkeypatch.setenv("GLOBUS_LOCATION", str(config_path.parent.parent))
    assert parse_target() == FILE_DEFAULTS
    monkeypatch.setenv("GRID_INFO_PORT", "2")
    monkeypatch.setenv("GRID_INFO_BASEDN", "o=env")
    assert parse_target() == ("file.example.org", 2, "o=env", 5)
    assert parse_target("-mdshost", "h", "-mdsport", 3, "-mdsbasedn", "", "-mdstimeout", 0) == ("h", 3, "", 0)


def test_config_option_overrides_environment_and_earlier_options_only(config_path, monkeypatch):
    monkeypatch.setenv("GRID_INFO_PORT", "2")
    assert parse_target("-h", "early", "-config", config_path, "-T", 9) == (*FILE_DEFAULTS[:3], 9)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CONFIG_TEXT.partition("\n")[2].replace("\n", "\r\n"),
        CONFIG_TEXT.replace("\n", " \n\n\t").replace('="', ' = "'),
        CONFIG_TEXT.replace("GRID_INFO_PORT", "grid_info_port").replace("'", ""),
        CONFIG_TEXT.replace(" ", "\N{NO-BREAK SPACE}"),
    ],
)
def test_file_variants_give_the_same_defaults(config_path, text):
    config_path.write_bytes(text.encode())
    assert parse_target("-config", config_path) == FILE_DEFAULTS


def test_globus_sample_file_is_read(samples):
    assert parse_target("-config", samples / "mds2/grid-info.conf") == ("n01.example.org", 2135, LOCAL, 30)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("GRID_INFO_PORT=ldap", "GRID_INFO_PORT: 'ldap' is not a number from 1 to 65535"),
        ('GRID_INFO_HOST="`hostname`"', "GRID_INFO_HOST: .* needs a shell"),
        ('GRID_INFO_HOST="$(hostname)"', "GRID_INFO_HOST: .* needs a shell"),
        ('GRID_INFO_HOST="open', "a quotation mark is not closed"),
    ],
)
def test_invalid_setting_is_reported_with_its_line(config_path, line, message):
    config_path.write_text(f"\n{line}\n")
    with pytest.raises(UserError, match=f"grid-info.conf:2: {message}"):
        parse_target("-config", config_path)


def test_host_search_takes_a_host_and_ignores_configured_port_and_base(config_path, monkeypatch):
    monkeypatch.setenv("GRID_INFO_PORT", "2")
    assert parse_target("-config", config_path, "n1", "a=b", program=HOST_SEARCH) == ("n1", 2135, LOCAL, 5)
    assert parse_search_options(HOST_SEARCH, ["-p", "7", "n1", "a=b", "cn"]).attributes == ["cn"]
    assert parse_search_options(HOST_SEARCH, ["-h", "n1", "cn"]).attributes == ["cn"]


@pytest.mark.parametrize(
    ("argv", "expected"),
    [
        ("-H ldap://h:2170/o=glue", ("h", 2170, "o=glue")),
        ("-b o=grid -H ldaps://[::1]", ("::1", 636, "o=grid")),
        ("-h h:2170", ("h", 2170, LOCAL)),
        ("-h ::1 -p2170", ("::1", 2170, LOCAL)),
        ("-hh -d 1 -O maxssf=0 -Q", ("h", 2135, LOCAL)),
    ],
)
def test_server_options_set_host_port_and_base(argv, expected):
    assert parse_target(*argv.split())[:3] == expected


def test_operands_and_options_can_be_intermixed():
    options = parse_search_options(GRID_INFO_SEARCH, ["cn", "-xLLL", "o=grid", "-s", "One", "sn"])
    assert (options.filter_text, options.attributes) == ("o=grid", ["cn", "sn"])
    assert (options.is_simple_bind, options.ldif_level, options.scope) == (True, 3, "one")
    assert parse_search_options(GRID_INFO_SEARCH, ["cn"]).filter_text == "(objectclass=*)"
