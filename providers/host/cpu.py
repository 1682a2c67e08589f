"""The processor probe. The fields of /proc/cpuinfo differ between architectures, and a sandbox may omit some."""

import os
import re

from infosys.providers.host.tree import (
    DEVICE_NAME,
    Attributes,
    HostTreeEntry,
    ProbeResult,
    add_prefix,
    build_device_group,
)

CPUINFO_PATH = "/proc/cpuinfo"
MAX_FREQUENCY_KHZ_PATH = "/sys/devices/system/cpu/cpu{}/cpufreq/cpuinfo_max_freq"

_ARM_IMPLEMENTERS = {
    "0x41": "ARM",
    "0x42": "Broadcom",
    "0x43": "Cavium",
    "0x46": "Fujitsu",
    "0x48": "HiSilicon",
    "0x4e": "NVIDIA",
    "0x51": "Qualcomm",
    "0x61": "Apple",
    "0xc0": "Ampere",
}
# The components of a version on x86, then on ARM, then on POWER.
_VERSION_FIELDS = ("cpu family", "model", "stepping", "CPU architecture", "CPU variant", "CPU revision", "revision")
_DEVICE_CLASSES = ["MdsCpu", "MdsCpuCache"]
_GROUP_CLASSES = [*_DEVICE_CLASSES, "MdsCpuSmp", "MdsCpuFree", "MdsCpuTotal", "MdsCpuTotalFree"]


def probe_processors() -> ProbeResult:
    """Return a device for each logical CPU, with the CPU count and the idle capacity as totals."""
    processors = _read_cpuinfo() or [{"processor": str(index)} for index in range(os.cpu_count() or 1)]
    devices = [
        HostTreeEntry(DEVICE_NAME, f"cpu {fields['processor']}", _DEVICE_CLASSES, _describe_processor(fields))
        for fields in processors
    ]
    cpu_count = len(devices)
    idle_percent = {
        f"{minutes}minX100": max(0, round(100 * (cpu_count - load_average)))
        for minutes, load_average in zip((1, 5, 15), os.getloadavg(), strict=True)
    }
    totals = add_prefix("Mds-Cpu", {"Smp-size": cpu_count, "Total-count": cpu_count})
    totals |= add_prefix("Mds-Cpu-Free", idle_percent) | add_prefix("Mds-Cpu-Total-Free", idle_percent)
    return build_device_group("processors", _GROUP_CLASSES, devices, totals)


def _read_optional_file(path: str) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def _read_cpuinfo() -> list[dict[str, str]]:
    processors: list[dict[str, str]] = []
    fields: dict[str, str] = {}
    for line in _read_optional_file(CPUINFO_PATH).splitlines():
        name, _, value = (part.strip() for part in line.partition(":"))
        if name == "processor":
            fields = {}
            processors.append(fields)
        elif not name:
            # A block without "processor" describes the board, and is discarded.
            fields = {}
        fields[name] = value
    return processors


def _describe_processor(fields: dict[str, str]) -> Attributes:
    implementer = fields.get("CPU implementer", "")
    model = fields.get("model name") or fields.get("cpu")
    if not model and fields.get("CPU part"):
        model = f"part {fields['CPU part']}"
    speed_mhz = _parse_leading_integer(fields.get("cpu MHz") or fields.get("clock", ""))
    if not speed_mhz:
        frequency_khz = _read_optional_file(MAX_FREQUENCY_KHZ_PATH.format(fields["processor"]))
        speed_mhz = _parse_leading_integer(frequency_khz) // 1000
    values = {
        "vendor": fields.get("vendor_id") or _ARM_IMPLEMENTERS.get(implementer, implementer) or "unknown",
        "model": model or "unknown",
        "version": ".".join(fields[name] for name in _VERSION_FIELDS if fields.get(name)) or "unknown",
        "features": fields.get("flags") or fields.get("Features"),
        "speedMHz": speed_mhz or None,
        "Cache-l2kB": _parse_leading_integer(fields.get("cache size", "")) or None,
    }
    return add_prefix("Mds-Cpu", values)


def _parse_leading_integer(text: str) -> int:
    digits = re.match(r"\d+", text)
    return int(digits[0]) if digits else 0
