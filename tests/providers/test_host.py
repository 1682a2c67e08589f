"""The providers of the MDS-2 host tree."""

import os
import re
import shlex
import socket
import sys
from datetime import datetime
from types import SimpleNamespace

import psutil
import pytest

from infosys.ldap.schema_parser import load_schema
from infosys.providers import PROGRAMS
from infosys.providers.__main__ import main
from infosys.providers.host import cpu
from tests.batch.output import parse_entries
from tests.support.processes import run_command, run_infosys

HOST = "Mds-Host-hn=n1.example.org,Mds-Vo-name=local,o=grid"
GROUP = "Mds-Device-Group-name="

X86_CPUINFO = """processor\t: {}
vendor_id\t: GenuineIntel
cpu family\t: 6
model\t\t: 85
model name\t: Intel(R) Xeon(R) Gold 6130 CPU @ 2.10GHz
stepping\t: 4
cpu MHz\t\t: 2099.998
cache size\t: 22528 KB
flags\t\t: fpu vme avx512f
power management:

"""
AARCH64_CPUINFO = """processor\t: {}
BogoMIPS\t: 50.00
Features\t: fp asimd aes
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x3
CPU part\t: 0xd0c
CPU revision\t: 1

"""
POWER_CPUINFO = """processor\t: {}
cpu\t\t: POWER9, altivec supported
clock\t\t: 2300.000000MHz
revision\t: 2.2

timebase\t: 512000000
model\t\t: 9006-22P

"""


def parse_entries_by_rdn(text):
    return {entry["dn"][0].partition(",")[0]: entry for entry in parse_entries(text) if "dn" in entry}


def run_python(*arguments):
    return run_command(sys.executable, "-I", *arguments)


@pytest.fixture
def run_provider(capsys):
    def run_provider(name, *flags):
        assert main([name, "-dn", HOST, *map(str, flags)]) == 0
        return parse_entries_by_rdn(capsys.readouterr().out)

    return run_provider


def test_every_entry_conforms_to_schema(run_provider):
    schema = load_schema()
    entries = run_provider("merged", "-devclassobj", "-devobjs")
    entries |= run_provider("mds", "-detail", "-contact", "x", "-comment", "y")
    assert len(entries) >= 11
    for rdn, entry in entries.items():
        classes = [
            object_class
            for name in entry["objectClass"]
            for object_class in schema.find_class(name.encode()).get_superclass_chain()
        ]
        must = {name for object_class in classes for name in object_class.must}
        may = {name for object_class in classes for name in object_class.may}
        assert must <= entry.keys()
        # As in Globus, parents repeat their children's sizes without taking their classes.
        assert all(
            re.fullmatch(r"Mds-(Fs|Memory-\w+)-(size|free)MB", name) for name in entry.keys() - must - may - {"dn"}
        )
        naming_attribute, _, value = rdn.partition("=")
        assert entry[naming_attribute] == [value]
        for name in entry.keys() - {"dn"}:
            assert len(entry[name]) == 1 or not schema[name].is_single_valued
            assert all(schema[name].rule.normalize(value.encode()) is not None for value in entry[name])


def test_tree_has_all_attributes_of_globus_gris(run_provider, samples):
    actual = run_provider("merged", "-devclassobj", "-devobjs")
    expected = parse_entries_by_rdn((samples / "mds2/gris-host.ldif").read_text())
    expected["Mds-Host-hn=n1.example.org"] = expected["Mds-Host-hn=n01.example.org"]
    common_rdns = actual.keys() & expected.keys()
    assert len(common_rdns) >= 8
    for rdn in common_rdns:
        assert set(actual[rdn]["objectClass"]) == set(expected[rdn]["objectClass"])
        assert expected[rdn].keys() - actual[rdn].keys() <= {"Mds-Cpu-speedMHz", "Mds-Cpu-Cache-l2kB"}


def test_each_block_of_globus_configuration_runs_unchanged(samples, capsys):
    for block in (samples / "mds2/grid-info-resource-ldif.conf").read_text().split("\n\n"):
        keys = dict(line.split(": ", 1) for line in block.splitlines())
        assert main([keys["base"], *shlex.split(keys["args"])]) == 0
        dns = [entry["dn"][0].replace(", ", ",") for entry in parse_entries_by_rdn(capsys.readouterr().out).values()]
        assert bool(dns) != ("-noobjs" in keys["args"])
        assert all(dn.endswith(keys["dn"].replace(", ", ",").replace("MDS GRIS", "MDS")) for dn in dns)
        assert keys["sizelimit"] != "1" or len(dns) <= 1


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        ("mem", ["memory", "physical memory", "virtual memory"]),
        ("mem -devclassobj", ["memory"]),
        ("mem -devobjs", ["physical memory", "virtual memory"]),
        ("mem -hostobj", ["n1.example.org"]),
        ("mem -noobjs -devobjs", []),
        ("mem -devclassobj -classify -probe-cache /none -probe-full /none", ["memory"]),
        ("os -devobjs", ["operating system"]),
        ("os -devclassobj -devobjs", ["operating system"]),
        ("platform", ["n1.example.org"]),
        ("merged", ["n1.example.org"]),
    ],
)
def test_flags_select_entries(run_provider, arguments, names):
    assert [rdn.partition("=")[2] for rdn in run_provider(*arguments.split())] == names


@pytest.mark.parametrize(
    ("flags", "valid", "keep"),
    [
        ("", 60, 60),
        ("-ttl 5", 5, 5),
        ("-validto-secs 0 -keepto-secs 900", 0, 900),
        ("-validto-secs 900", 900, 900),
        ("-keepto-secs 20 -ttl 5", 5, 20),
    ],
)
def test_lifetime_flags_set_timestamps(run_provider, flags, valid, keep):
    (entry,) = run_provider("merged", *flags.split()).values()
    valid_from, *later_times = (
        datetime.strptime(entry[f"Mds-{n}"][0], "%Y%m%d%H%M%S%z") for n in ("validfrom", "validto", "keepto")
    )
    assert [(time - valid_from).total_seconds() for time in later_times] == [valid, keep]


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (
            X86_CPUINFO,
            ["GenuineIntel", "Intel(R) Xeon(R) Gold 6130 CPU @ 2.10GHz", "6.85.4", "fpu vme avx512f", "2099", "22528"],
        ),
        (AARCH64_CPUINFO, ["ARM", "part 0xd0c", "8.0x3.1", "fp asimd aes", "3000", None]),
        (POWER_CPUINFO, ["unknown", "POWER9, altivec supported", "2.2", None, "2300", None]),
        ("processor: {}\ncpu MHz: unknown\nmodel name:\n", ["unknown", "unknown", "unknown", None, "3000", None]),
        ("", ["unknown", "unknown", "unknown", None, "3000", None]),
    ],
)
def test_cpuinfo_is_parsed_for_each_architecture(run_provider, monkeypatch, tmp_path, template, expected):
    (tmp_path / "cpuinfo").write_text(template.format(0) + template.format(1))
    (tmp_path / "speed").write_text("3000000\n")
    monkeypatch.setattr(cpu, "CPUINFO_PATH", str(tmp_path / "cpuinfo"))
    monkeypatch.setattr(cpu, "MAX_FREQUENCY_KHZ_PATH", str(tmp_path / "speed"))
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    monkeypatch.setattr(os, "getloadavg", lambda: (0.0, 0.574, 7.0))
    group, _, second = run_provider("cpu").values()
    for name, value in zip(["vendor", "model", "version", "features", "speedMHz", "Cache-l2kB"], expected, strict=True):
        assert second.get(f"Mds-Cpu-{name}") == group.get(f"Mds-Cpu-{name}") == (value and [value])
    assert group["Mds-Cpu-Total-count"] == ["2"]
    assert [group[f"Mds-Cpu-Total-Free-{n}minX100"] for n in (1, 5, 15)] == [["200"], ["143"], ["0"]]


@pytest.mark.peer("/proc/meminfo")
def test_memory_matches_proc_meminfo(run_provider):
    with open("/proc/meminfo") as file:
        kib = {name: int(value) for name, value in re.findall(r"(\w+): +(\d+)", file.read())}
    group = run_provider("mem")[GROUP + "memory"]
    assert group["Mds-Memory-Ram-Total-sizeMB"] == [str(kib["MemTotal"] // 1024)]
    assert group["Mds-Memory-Vm-sizeMB"] == [str(kib["SwapTotal"] // 1024)]
    assert 0 < int(group["Mds-Memory-Ram-freeMB"][0]) < kib["MemTotal"] // 1024


def test_container_mounts_are_filtered(run_provider, monkeypatch, tmp_path):
    for directory in ("bound", "nfs", "lustre", "cvmfs"):
        (tmp_path / directory).mkdir()
    (tmp_path / "hosts").touch()
    table = [
        ("/dev/sda1", tmp_path / "bound", "ext4"),
        ("overlay", tmp_path, "overlay"),
        ("/dev/sda1", tmp_path / "nfs/..", "ext4"),
        ("/dev/sda2", tmp_path / "hosts", "ext4"),
        ("server:/home", tmp_path / "nfs", "nfs4"),
        ("mgs@tcp:/big", tmp_path / "lustre", "lustre"),
        ("cvmfs2", tmp_path / "cvmfs", "fuse"),
        ("/dev/sda3", tmp_path / "gone", "xfs"),
        ("proc", "/proc", "proc"),
    ]
    mounts = [
        SimpleNamespace(device=device, mountpoint=str(point), fstype=type_name) for device, point, type_name in table
    ]
    measured_names = []
    statvfs = os.statvfs
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts if all else [])
    monkeypatch.setattr(os, "statvfs", lambda path: measured_names.append(os.path.basename(path)) or statvfs(path))
    group, *devices = run_provider("fs").values()
    assert [device["Mds-Fs-mount"] for device in devices] == [[str(tmp_path)], [str(tmp_path / "bound")]]
    size = int(run_command("df", "-Pk", tmp_path).stdout.splitlines()[1].split()[1]) // 1024
    assert (group["Mds-Fs-sizeMB"], group["Mds-Fs-Total-sizeMB"]) == ([str(size)], [str(2 * size)])
    assert not {"nfs", "lustre", "cvmfs"} & set(measured_names)


def test_scratch_selects_filesystems_and_missing_one_is_logged(run_provider, tmp_path):
    directory = tmp_path / "a, b+é\nc"
    directory.mkdir()
    flags = ["-scratch", directory, "-scratch", tmp_path / "gone", "-log", tmp_path / "log"]
    _, device = run_provider("fs", *flags).values()
    assert device["Mds-Fs-mount"] == [str(directory)]
    assert device["dn"] == [f"Mds-Device-name={tmp_path}/a\\2C b\\2Bé\\0Ac,{GROUP}filesystems,{HOST}"]
    assert (tmp_path / "log").read_text() == f"-scratch {tmp_path}/gone: No such file or directory\n"


def test_networks_are_active_interfaces_with_ipv4_address(run_provider, monkeypatch):
    def build_address(text, family=socket.AF_INET):
        return SimpleNamespace(family=family, address=text, netmask="255.255.240.0")

    addresses = {
        "eth0": [build_address("10.9.64.178"), build_address("10.9.64.179"), build_address("fe80::1", socket.AF_INET6)],
        "eth0:1": [build_address("10.1.0.1")],
        "down": [build_address("10.2.0.1")],
        "ib0": [build_address("fe80::2", socket.AF_INET6)],
    }
    states = {name: SimpleNamespace(isup=name != "down", mtu=9000) for name in ("eth0", "down", "ib0")}
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: addresses)
    monkeypatch.setattr(psutil, "net_if_stats", lambda: states)
    group, eth0, _ = run_provider("net").values()
    assert (group["Mds-Net-name"], group["Mds-Net-Total-count"]) == (["eth0", "eth0:1"], ["2"])
    assert (eth0["Mds-Net-addr"], eth0["Mds-Net-netaddr"]) == (["10.9.64.178", "10.9.64.179"], ["10.9.64.0/20"])


def test_service_entry_has_process_details_only_on_request(run_provider):
    (entry,) = run_provider("mds", "-port", 2170, "-suffix", "o=grid", "-suffix", "o=glue", "-contact", "me").values()
    published = [entry[f"Mds-Service-{name}"] for name in ("hn", "port", "Ldap-suffix", "admin-contact")]
    assert published == [["n1.example.org"], ["2170"], ["o=grid", "o=glue"], ["me"]]
    assert not entry.keys() & {"Mds-Service-Path", "Mds-Service-Executable-PID"}
    (entry,) = parse_entries_by_rdn(run_python("-m", "infosys.providers", "mds", "-detail").stdout).values()
    assert entry["Mds-Service-Executable-PID"] == [str(os.getpid())]


def test_provide_command_forwards_arguments():
    result = run_infosys("provide", "grid-info-os-uname", "-dn", HOST, "-hostobj")
    assert parse_entries_by_rdn(result.stdout)["Mds-Host-hn=n1.example.org"]["Mds-Os-release"] == [os.uname().release]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("disk", "name of a provider: cpu, mem"),
        ("mem -ttl soon", "-ttl: expected an integer between 0 and 316224000, got 'soon'"),
        ("mem -ttl 99999999999999", "expected an integer between 0 and"),
        ("merged -dn o=grid", "does not name a host"),
        ("mem -log /no/such/directory/log", "No such file or directory"),
    ],
)
def test_invalid_arguments_give_error_message(arguments, message):
    result = run_python("-m", "infosys.providers", *arguments.split())
    assert (result.stdout, bool(result.returncode)) == ("", True)
    assert message in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("name", sorted(set(PROGRAMS.values()) - {"batch", "storage"}))
def test_provider_imports_only_required_libraries(name):
    result = run_python("-X", "importtime", "-m", "infosys.providers", name)
    assert result.returncode == 0
    imported_libraries = set(re.findall(r"\| +(twisted|click|psutil)\n", result.stderr))
    assert imported_libraries == ({"psutil"} if name in ("mem", "fs", "net", "merged") else set())
