"""Reading bdii.conf, and recognising the stock scripts."""

import os
from pathlib import Path

import pytest

from infosys.config.context import ReadContext
from infosys.config.loader import NodeOptions, load_configuration
from infosys.config.settings import GocdbSettings, SiteSettings, TopSettings
from infosys.errors import UserError
from tests.config.file_variants import PASTED_VARIANTS, assert_only_user_errors
from tests.support.files import write_script

PULL_PROGRAM = "/usr/libexec/glite-info-provider-ldap"
VARIABLES = """\
BDII_VAR_DIR=/var/b
export BDII_LOG_FILE="${BDII_VAR_DIR}/log"#comment
 BDII_BREATHE_TIME = 0.5
BDII_READ_TIMEOUT=1
BDII_READ_TIMEOUT='7'
BDII_RUN_DIR=/run/b
BDII_USER=grid
BDII_LOG_LEVEL=ERROR
BDII_BIND=$(hostname)
"""


@pytest.fixture
def load_bdii(create_file, tmp_path):
    """Loads a BDII whose etc/ and gip/ are in `tmp_path`."""
    directory_lines = ""
    for name in ("ldif", "provider", "plugin"):
        (tmp_path / "gip" / name).mkdir(parents=True)
        directory_lines += f"BDII_{name.upper()}_DIR={tmp_path}/gip/{name}\n"

    def load_conf(extra_lines="", transform=str, context=None, **options):
        conf = create_file("etc/bdii/bdii.conf", transform(directory_lines + extra_lines))
        return load_configuration(NodeOptions(bdii_conf=conf, **options), context)

    return load_conf


@pytest.fixture
def create_script(tmp_path):
    return lambda name, body="": write_script(tmp_path / "gip" / name, body)


def test_variables_become_settings(load_bdii, tmp_path):
    settings = load_bdii(VARIABLES).settings
    assert settings.bdii.plugin_dir == tmp_path / "gip/plugin"
    assert (settings.bdii.interval, settings.bdii.timeout) == (0.5, 7)
    assert (settings.state, settings.log.file) == (Path("/var/b/infosys"), Path("/var/b/log"))
    assert settings.pid_file == Path("/run/b/bdii-update.pid")
    assert (settings.user, settings.log.level) == ("grid", "warning")
    assert (settings.listen, settings.http) == (("0.0.0.0:2170",), ())
    assert (settings.gris, settings.site, settings.top) == (None, None, None)


@pytest.mark.parametrize("transform", PASTED_VARIANTS.values(), ids=PASTED_VARIANTS)
def test_file_variants_give_the_same_settings(load_bdii, transform):
    assert load_bdii(VARIABLES, transform) == load_bdii(VARIABLES)


@pytest.mark.parametrize(("delay", "expected"), [(0, (0, 600, None)), (345600, (345600,) * 3)])
def test_nonzero_delete_delay_sets_the_hold_times(load_bdii, delay, expected):
    settings = load_bdii(f"BDII_DELETE_DELAY={delay}").settings
    assert (settings.delete_delay, settings.bdii.hold, settings.pull.hold) == expected


@pytest.mark.parametrize("name", ["default/bdii", "sysconfig/bdii", "bdii/bdii"])
def test_conf_overrides_the_start_script_file(load_bdii, create_file, name):
    start_file = create_file(f"etc/{name}", "SLAPD_HOST=127.0.0.1\nSLAPD_PORT=1\nBDII_IPV6_SUPPORT=yes\n")
    configuration = load_bdii("BDII_PORT=3\nSLAPD_PORT=2")
    assert configuration.settings.listen == ("127.0.0.1:2", "[::]:2")
    assert configuration.files[0] == start_file


def test_yaml_overrides_the_conf_and_options_override_both(load_bdii, create_file):
    yaml_file = create_file("a.yaml", "listen: 127.0.0.1:2135\nbdii: {timeout: 9}\nuser: a")
    settings = load_bdii(VARIABLES, config=yaml_file, user="b").settings
    assert (settings.listen, settings.user) == (("127.0.0.1:2135",), "b")
    assert (settings.bdii.timeout, settings.bdii.interval) == (9, 0.5)


def test_only_custom_schemas_are_loaded(load_bdii, create_file, monkeypatch):
    custom_schema = create_file("nordugrid.schema")
    other_schema = create_file("other.schema")
    includes = f'include /absent/GLUE20.schema\n#include a.schema\ninclude\t"{custom_schema}"\n'
    create_file("etc/bdii/bdii-slapd.conf", includes)
    assert load_bdii().settings.schemas == (custom_schema,)
    monkeypatch.setenv("SLAPD_CONF", str(create_file("slapd.conf", f"include {other_schema}")))
    assert load_bdii("SLAPD_CONF=/absent").settings.schemas == (other_schema,)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("BDII_PORT=many", ":4: BDII_PORT: expected an integer"),
        ("BDII_LOG_LEVEL=LOUD", ":4: BDII_LOG_LEVEL: unknown level"),
        ("BDII_LDIF_DIR=/absent", ":4: BDII_LDIF_DIR: there is no directory /absent"),
        ("BDII_PLUGIN_DIR=", ": BDII_PLUGIN_DIR is not set"),
        ("SLAPD_HOST=$(hostname)", ":4: SLAPD_HOST: only a shell"),
        ('BDII_VAR_DIR="/var/b', ":4: a quotation mark is not closed"),
        ("SLAPD_HOST 127.0.0.1", ":4: expected SLAPD_HOST=VALUE"),
        ("A=1; SLAPD_HOST=127.0.0.1", ":4: expected SLAPD_HOST=VALUE"),
        ("A=a\n" + "A=$A$A\n" * 40, r":\d+: A is longer"),
    ],
    ids=lambda value: value[:20],
)
def test_error_names_the_invalid_line(load_bdii, line, message):
    with pytest.raises(UserError, match="bdii.conf" + message):
        load_bdii(line)


def test_corrupted_conf_raises_only_user_errors(load_bdii):
    assert_only_user_errors(load_bdii, VARIABLES, 200)


def test_stock_site_scripts_are_replaced(load_bdii, create_file, create_script):
    url_list = create_file("etc/bdii/gip/site-urls.conf")
    defaults = create_file("etc/bdii/gip/glite-info-site-defaults.conf", 'SITE_NAME="My-Site"')
    head = f"F={defaults}\nif [ -f $F ]; then\n  source $F\nelse\n  SITE_NAME=$(hostname -d)\nfi\n"
    create_script("provider/glite-info-provider-site", f"{head}{PULL_PROGRAM} -c {url_list} -m ${{SITE_NAME}}")
    glue2_call = f"exec {PULL_PROGRAM} -g $SITE_NAME \\\n -c {url_list} -t 45"
    create_script("provider/glite-info-provider-site-glue2", head + glue2_call)
    create_script("provider/glite-info-provider-service-bdii-site")
    create_script("provider/custom", "echo dn: o=grid")
    settings = load_bdii().settings
    assert (settings.site, settings.pull.timeout) == (SiteSettings(name="My-Site", urls=(url_list,)), 45)
    skipped = [name.removeprefix("glite-info-provider-") for name in settings.bdii.skip]
    assert skipped == ["site", "site-glue2", "service-bdii-site"]
    create_script("provider/glite-info-provider-site-entry")
    assert not load_bdii().settings.site.publish


@pytest.mark.parametrize("options", ["-v 7200 -s 50", "-v7200 -s50"])
def test_cache_time_and_size_limit_of_the_stock_pull_apply(load_bdii, create_file, create_script, options):
    create_script("provider/pull", f"{PULL_PROGRAM} -c {create_file('urls')} -m S {options}")
    settings = load_bdii().settings
    assert (settings.pull.hold, settings.limits.pull_bytes) == (7200, 50_000_000)
    assert load_bdii("BDII_DELETE_DELAY=9000").settings.pull.hold == 9000


def test_site_entry_in_a_static_file_is_not_published_twice(load_bdii, create_file, create_script):
    create_script("provider/pull", f"{PULL_PROGRAM} -c {create_file('urls')} -m S")
    create_file("gip/ldif/site.ldif", "dn: GlueSiteUniqueID=S,mds-vo-name=S,o=grid\n")
    assert not load_bdii().settings.site.publish


@pytest.mark.parametrize("name", ["pull", "glite-info-provider-site"])
@pytest.mark.parametrize(
    "suffix", [" | sed s/a/b/", "\ncat more.ldif", "\n[ -f more.ldif ] && cat more.ldif", " > /tmp/a", " -d"]
)
def test_script_that_does_more_than_pull_is_not_replaced(load_bdii, create_file, create_script, name, suffix):
    create_script(f"provider/{name}", f"{PULL_PROGRAM} -c {create_file('urls')} -m S{suffix}")
    configuration = load_bdii()
    assert (configuration.settings.site, configuration.settings.bdii.skip) == (None, ())
    assert "run unchanged" in configuration.warnings[0]


def test_script_with_an_unknown_site_name_is_not_replaced(load_bdii, create_file, create_script):
    create_script("provider/pull", f"{PULL_PROGRAM} -c {create_file('urls')} -m S$MORE")
    assert load_bdii().settings.bdii.skip == ()


def test_conditional_fallback_does_not_rename_the_site(load_bdii, create_file, create_script):
    defaults = create_file("etc/bdii/gip/glite-info-site-defaults.conf", "SITE_NAME=My-Site\n")
    head = f'. {defaults}\nif [ -z "$SITE_NAME" ]; then\n  SITE_NAME=unnamed\nfi\n'
    create_script("provider/glite-info-provider-site", f"{head}{PULL_PROGRAM} -c {create_file('urls')} -m $SITE_NAME")
    assert load_bdii().settings.site.name == "My-Site"


@pytest.mark.parametrize(("pid", "expected_skip"), [(os.getpid(), ("pull",)), ("", ())], ids=["running", "stopped"])
def test_check_does_not_share_the_pull_cache_of_a_running_bdii(
    load_bdii, create_file, create_script, pid, expected_skip
):
    create_script("provider/pull", f"{PULL_PROGRAM} -c {create_file('urls')} -m S | sed s/a/b/")
    pid_line = f"BDII_PID_FILE={create_file('pid', f'{pid}\n')}"
    assert load_bdii(pid_line, context=ReadContext(is_check=True)).settings.bdii.skip == expected_skip
    assert load_bdii(pid_line).settings.bdii.skip == ()


def test_stock_top_reads_the_inputs_of_its_generated_list(load_bdii, create_file, create_script):
    generated_list = create_file("top-urls.conf")
    manual_list = create_file("manual.conf")
    create_script("provider/glite-info-provider-top", f"{PULL_PROGRAM} -c {generated_list} -m local")
    create_script("provider/glite-info-provider-top-glue2", f"{PULL_PROGRAM} -c {generated_list} -g grid")
    create_script("plugin/glite-info-plugin-delayed-delete-status")
    settings = load_bdii().settings
    assert (settings.top, settings.site, len(settings.bdii.skip)) == (TopSettings(urls=(generated_list,)), None, 3)
    create_file(
        "etc/glite/glite-info-update-endpoints.conf",
        f"[configuration]\nEGI = True\nmanual = yes\nmanual_file = {manual_list}\noutput_file = {generated_list}\n"
        "capath = /c\ncertification_status = Candidate\n",
    )
    gocdb = GocdbSettings(certification_status="Candidate", capath=Path("/c"), first_list=generated_list)
    assert load_bdii().settings.top == TopSettings(urls=(manual_list,), gocdb=gocdb)
    create_file("etc/glite/glite-info-update-endpoints.conf", "EGI = True")
    with pytest.raises(UserError, match="no section headers"):
        load_bdii()


@pytest.mark.parametrize(
    ("urls", "expected_first", "expected_last"),
    [
        ("ldap://localhost:2135 ldap://192.0.2.1:2135", "127.0.0.1:2135", "192.0.2.1:2135"),
        ("ldap://localhost:7 ldap://localhost:7", "127.0.0.1:7", "127.0.0.1:7"),
    ],
)
def test_arc_takeover_listens_where_slapd_did(load_bdii, create_file, urls, expected_first, expected_last):
    create_file("gip/provider/arc", "BEGIN { unshift @INC, '/absent'; }\nuse InfosysHelper;\n")
    create_file("etc/bdii/bdii-slapd.cmd", f'exec slapd -f a.conf -h "{urls}" -u ldap\n')
    assert load_bdii().settings.listen == tuple(dict.fromkeys([expected_first, expected_last]))


@pytest.mark.peer("/etc/bdii/bdii.conf")
def test_debian_configuration_loads():
    settings = load_configuration(NodeOptions(bdii_conf=Path("/etc/bdii/bdii.conf"))).settings
    assert (settings.user, settings.state, settings.schemas) == ("openldap", Path("/var/lib/bdii/infosys"), ())
