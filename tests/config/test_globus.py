"""Reading the three files of Globus MDS-2."""

import pytest

from infosys.config.globus import POLICY_FILE, PROVIDER_FILE, REGISTRATION_FILE
from infosys.config.loader import NodeOptions, load_configuration
from infosys.config.settings import ProviderSettings, RegistrationSettings
from infosys.errors import UserError
from tests.config.file_variants import PASTED_VARIANTS, assert_only_user_errors
from tests.support.processes import run_infosys

HOST_DN = "Mds-Host-hn=h.example.org, Mds-Vo-name=local, o=grid"
FILES = {
    PROVIDER_FILE: f"""\
dn: Mds-Device-Group-name=memory, {HOST_DN}
objectclass: GlobusTop
objectclass: GlobusActiveObject
type: exec
path: /absent/libexec
base: grid-info-mem-linux
args: -dn {HOST_DN} -log "a #b"
cachetime: 0
TimeLimit: 10  # seconds

dn: {HOST_DN}
path: /site/bin
base: probe
""",
    REGISTRATION_FILE: """\
dn: Mds-Vo-Op-name=register, Mds-Vo-name=my_vo, o=grid
reghn: localhost
hn: h.example.org
rootdn: Mds-Vo-name=local, o=grid
""",
    POLICY_FILE: """\
objectclass: MdsRegistrationPolicy
policydata: (Mds-Service-hn=*.example.org)

objectclass: MdsInvitationPolicy
policydata: (Mds-Service-port=2135)
""",
}


@pytest.fixture
def load_globus(create_file, tmp_path):
    def load_files(files, **options):
        for name, text in files.items():
            create_file(f"etc/{name}", text)
        return load_configuration(NodeOptions(globus_etc=tmp_path / "etc", **options))

    return load_files


def test_files_become_settings(load_globus):
    configuration = load_globus(FILES)
    settings = configuration.settings
    memory, probe = settings.gris.providers
    assert memory.command == ("infosys", "provide", "mem", "-dn", *HOST_DN.split(), "-log", "a #b")
    assert (memory.cachetime, memory.timelimit, settings.gris.host_providers) == (0, 10, False)
    assert probe == ProviderSettings(command=("/site/bin/probe",), name="probe", subtree=(HOST_DN,))
    assert settings.register == (
        RegistrationSettings(
            giis="ldap://localhost:2135/Mds-Vo-name=my_vo,%20o=grid",
            suffix="Mds-Vo-name=local, o=grid",
            host="h.example.org",
            port=2135,
        ),
    )
    assert settings.giis[0].policy == ("(Mds-Service-hn=*.example.org)",)
    assert settings.gris.invitations == ("(Mds-Service-port=2135)",)
    assert {path.name for path in configuration.files} == set(FILES)
    assert configuration.warnings == ()


@pytest.mark.parametrize(
    "transform", [*PASTED_VARIANTS.values(), lambda text: text.replace("\n", "\n \n")], ids=[*PASTED_VARIANTS, "spaced"]
)
def test_file_variants_give_the_same_settings(load_globus, transform):
    assert load_globus(FILES) == load_globus({name: transform(text) for name, text in FILES.items()})


def test_existing_program_is_not_replaced(load_globus, create_file):
    program = create_file("libexec/grid-info-mem-linux")
    block = f"dn: {HOST_DN}\npath: ${{GLOBUS_LOCATION}}/libexec\nbase: {program.name}\nargs: -a\n  -b\n"
    providers = load_globus({PROVIDER_FILE: block * 2}).settings.gris.providers
    assert [(provider.name, provider.command) for provider in providers] == [
        (name, (str(program), "-a", "-b")) for name in ("grid-info-mem-linux", "grid-info-mem-linux-2")
    ]


def test_absent_policy_file_gives_the_default_and_empty_file_admits_nobody(load_globus):
    assert load_globus({PROVIDER_FILE: ""}).settings.giis[0].policy is None
    assert load_globus({POLICY_FILE: ""}).settings.giis[0].policy == ()


def test_registration_synonyms_and_modes(load_globus):
    extra_lines = "mode: direct\ncachettl: 30\ntimelimit: 45\nregport: 1\nbindmethod: authc-first\nregperoid: 5\n"
    configuration = load_globus({REGISTRATION_FILE: FILES[REGISTRATION_FILE] + extra_lines})
    (registration,) = configuration.settings.register
    assert (registration.cachettl, registration.timeout, registration.giis.parsed.port, registration.bindmethod) == (
        0,
        45,
        1,
        "AUTHC-FIRST",
    )
    assert ":10: regperoid: unknown key, ignored; did you mean 'regperiod'?" in configuration.warnings[0]


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        (PROVIDER_FILE, "cachetime: 0", "cachetime: soon", ":8: cachetime: expected a number"),
        (PROVIDER_FILE, "base: probe", "", ":11: dn: the block that starts here has no 'base:'"),
        (PROVIDER_FILE, "\ndn:", "\n#dn:", ":12: path: the block that starts here has no 'dn:'"),
        (PROVIDER_FILE, "type: exec", "type: module", ":4: type: only 'exec'"),
        (PROVIDER_FILE, '#b"', "", ":7: args: a quotation mark"),
        (PROVIDER_FILE, "type: exec", "type exec", ":4: expected 'key: value'"),
        (PROVIDER_FILE, "type: exec", "base: x", ":6: base: given twice"),
        (REGISTRATION_FILE, "Mds-Vo-name=my_vo, ", "", ":1: dn: names no GIIS"),
        (REGISTRATION_FILE, "rootdn: Mds-Vo-name=", "rootdn: ", ":4: rootdn: "),
        (REGISTRATION_FILE, "localhost", "localhost:2135", ":2: reghn: "),
        (POLICY_FILE, "org)", "org", ":2: policydata: "),
        (POLICY_FILE, "MdsInvitationPolicy", "MdsPolicy", ":4: objectclass: expected"),
    ],
)
def test_error_names_the_file_and_line_of_an_invalid_block(load_globus, name, old, new, message):
    with pytest.raises(UserError, match=name + message):
        load_globus({name: FILES[name].replace(old, new)})


@pytest.mark.parametrize("name", FILES)
def test_corrupted_file_raises_only_user_errors(load_globus, name):
    assert_only_user_errors(lambda text: load_globus({name: text}), FILES[name], 150)


def test_providers_of_the_sample_files_publish_within_their_subtrees(samples):
    settings = load_configuration(NodeOptions(globus_etc=samples / "mds2")).settings
    assert len(settings.gris.providers) == 8
    for provider in settings.gris.providers:
        result = run_infosys(*provider.command[1:])
        dns = [line[4:].replace(", ", ",") for line in result.stdout.splitlines() if line.startswith("dn: ")]
        assert result.returncode == 0
        assert bool(dns) != ("-noobjs" in provider.command)
        assert all(name.endswith(provider.subtree[0].replace(", ", ",")) for name in dns)
