"""Two GIISes that index each other's GRIS, in network namespaces with a link that can be partitioned."""

import json
import os
from contextlib import ExitStack, contextmanager

import pytest

from tests.support.files import write_config, write_file
from tests.support.ldif import LOCAL_SUFFIX, build_queue
from tests.support.processes import BIN, run_command, run_in_background, wait_for_value, wait_until

pytestmark = pytest.mark.peer("ip", "unshare", "nsenter")
REGISTRATION_PERIOD = 15
ADDRESSES = {"east": "10.0.0.1", "west": "10.0.0.2"}


class Host:
    """A network namespace with one queue, which has the same name."""

    def __init__(self, name, namespace_pid, directory):
        self.name = name
        self.namespace_pid = namespace_pid
        self.ldif_file = directory / f"{name}.ldif"
        self.command_prefix = ["nsenter", f"--net=/proc/{namespace_pid}/ns/net"]

    def run_ip(self, arguments):
        result = run_command(*self.command_prefix, "ip", *arguments.split())
        assert result.returncode == 0, result.stderr

    def publish_queue(self, free_cpus):
        write_file(self.ldif_file, build_queue(self.name, LOCAL_SUFFIX, GlueCEStateFreeCPUs=free_cpus))

    def search_giis(self):
        """Return the state and the free CPUs of each queue."""
        options = ("-x", "-H", "ldap://127.0.0.1:2135/Mds-Vo-name=site,o=grid", "--json", "objectClass=GlueCE")
        result = run_command(*self.command_prefix, BIN / "grid-info-search", *options)
        queues = [entry["attributes"] for entry in json.loads(result.stdout or "[]")]
        return {
            queue["GlueCEUniqueID"][0]: (queue["GlueCEStateStatus"][0], queue["GlueCEStateFreeCPUs"][0])
            for queue in queues
        }


@contextmanager
def create_host(name, directory):
    """The namespace is anonymous, so it ends with its processes."""
    with run_in_background(["unshare", "--net", "sleep", "170"]) as process:
        wait_until(lambda: os.readlink(f"/proc/{process.pid}/ns/net") != os.readlink("/proc/self/ns/net"))
        yield Host(name, process.pid, directory)


@pytest.mark.parametrize(
    "ttl", [600, pytest.param(REGISTRATION_PERIOD + 1, marks=pytest.mark.extra)], ids=["held", "expired"]
)
def test_giises_serve_during_a_partition_and_converge_afterwards(tmp_path, ttl):
    if os.getuid() or run_command("unshare", "--net", "true").returncode:
        pytest.skip("needs root, to create network namespaces")
    with create_host("east", tmp_path) as east, create_host("west", tmp_path) as west, ExitStack() as stack:
        east.run_ip(f"link add wire type veth peer name wire netns {west.namespace_pid}")
        for host in east, west:
            address = ADDRESSES[host.name]
            for arguments in "link set lo up", f"address add {address}/24 dev wire", "link set wire up":
                host.run_ip(arguments)
            host.publish_queue(free_cpus=1)
            registration = {"regperiod": REGISTRATION_PERIOD, "ttl": ttl, "timeout": 1, "cachettl": 1, "host": address}
            giis_urls = [f"ldap://{giis_address}:2135/Mds-Vo-name=site,o=grid" for giis_address in ADDRESSES.values()]
            provider = {"command": ["/bin/cat", host.ldif_file], "cachetime": 0.5}
            config = write_config(
                tmp_path / f"{host.name}.yaml",
                listen="0.0.0.0:2135",
                state=tmp_path / f"{host.name}-state",
                gris={"host_providers": False, "providers": [provider]},
                giis=[{"policy": ["(Mds-Service-port=2135)"]}],
                register=[{"giis": url} | registration for url in giis_urls],
            )
            stack.enter_context(run_in_background([*host.command_prefix, BIN / "infosys", "serve", "-c", config]))

        def search_both():
            return [east.search_giis(), west.search_giis()]

        wait_for_value(search_both, [{"east": ("Production", "1"), "west": ("Production", "1")}] * 2)
        # Packets are dropped silently, as on a real network: each host sends to an unused hardware address.
        for host, other_host in (east, west), (west, east):
            host.run_ip(f"neighbour replace {ADDRESSES[other_host.name]} lladdr 02:00:00:00:00:99 dev wire")
            host.publish_queue(free_cpus=2)
        held = {name: {name: ("Unknown", "1")} if ttl == 600 else {} for name in ADDRESSES}
        expected = [{"east": ("Production", "2")} | held["west"], {"west": ("Production", "2")} | held["east"]]
        wait_for_value(search_both, expected, timeout=40)

        for host, other_host in (east, west), (west, east):
            host.run_ip(f"neighbour delete {ADDRESSES[other_host.name]} dev wire")
        expected = [{"east": ("Production", "2"), "west": ("Production", "2")}] * 2
        wait_for_value(search_both, expected, timeout=REGISTRATION_PERIOD)
