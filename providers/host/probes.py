"""The small probes. psutil is imported only where it is used, because loading it takes longer than a probe."""

import os
import re

from infosys.providers.host.tree import (
    DEVICE_NAME,
    SOFTWARE_NAME,
    Attributes,
    HostTreeEntry,
    ProbeResult,
    add_prefix,
    build_device_group,
)


def probe_platform() -> ProbeResult:
    """Return the architecture of this host."""
    machine = os.uname().machine
    instruction_set = "IA32" if re.fullmatch(r"i[3-6]86", machine) else machine
    values = add_prefix("Mds-Computer", {"isa": instruction_set, "platform": machine, "Total-nodeCount": 1})
    return ProbeResult(["MdsComputer", "MdsComputerTotal"], values)


def probe_operating_system() -> ProbeResult:
    """Return the name, release and version of the kernel."""
    uname = os.uname()
    fields = {"name": uname.sysname, "release": uname.release, "version": uname.version.lstrip("#")}
    values = add_prefix("Mds-Os", fields)
    return ProbeResult(["MdsOs"], values, HostTreeEntry(SOFTWARE_NAME, "operating system", ["MdsOs"], values))


def build_service_result(fields: Attributes) -> ProbeResult:
    """Return the entry of the MDS service, whose attributes are `fields` without the prefix "Mds-Service"."""
    entry = HostTreeEntry(SOFTWARE_NAME, "MDS", ["MdsService", "MdsServiceLdap"], add_prefix("Mds-Service", fields))
    return ProbeResult([], {}, entry)


def probe_memory() -> ProbeResult:
    """Return the total and free size of RAM and swap."""
    import psutil

    ram = psutil.virtual_memory()
    swap = psutil.swap_memory()
    devices = []
    totals: Attributes = {}
    for device_name, memory_type, total_bytes, free_bytes in [
        ("physical memory", "Ram", ram.total, ram.available),
        ("virtual memory", "Vm", swap.total, swap.free),
    ]:
        sizes = {"sizeMB": total_bytes >> 20, "freeMB": free_bytes >> 20}
        classes = ["Mds", f"MdsMemory{memory_type}"]
        devices.append(HostTreeEntry(DEVICE_NAME, device_name, classes, add_prefix(f"Mds-Memory-{memory_type}", sizes)))
        totals |= add_prefix(f"Mds-Memory-{memory_type}-Total", sizes)
    return build_device_group("memory", ["MdsMemoryRamTotal", "MdsMemoryVmTotal"], devices, totals)


def probe_networks() -> ProbeResult:
    """Return the interfaces that are up and have an IPv4 address."""
    from ipaddress import IPv4Interface
    from socket import AF_INET

    import psutil

    states = psutil.net_if_stats()
    devices = []
    for name, addresses in sorted(psutil.net_if_addrs().items()):
        # An alias such as eth0:1 has the state of its interface.
        state = states.get(name) or states.get(name.partition(":")[0])
        ipv4_addresses = [
            IPv4Interface(f"{address.address}/{address.netmask or 32}")
            for address in addresses
            if address.family == AF_INET
        ]
        if ipv4_addresses and state and state.isup:
            fields = {
                "name": name,
                "addr": [str(address.ip) for address in ipv4_addresses],
                "netaddr": [str(address.network) for address in ipv4_addresses],
                "mtuB": state.mtu,
            }
            devices.append(HostTreeEntry(DEVICE_NAME, name, ["MdsNet"], add_prefix("Mds-Net", fields)))
    classes = ["MdsNet", "MdsNetTotal"] if devices else ["MdsNetTotal"]
    return build_device_group("networks", classes, devices, {"Mds-Net-Total-count": len(devices)})
