"""The bundled providers: programs that print LDIF, run as `python -m infosys.providers NAME ARGS`."""

import os

# A node sets this variable for the bundled providers, because it understands DEGRADED_EXIT_STATUS.
DEGRADED_STATUS_VARIABLE = "INFOSYS_DEGRADED_STATUS"
DEGRADED_EXIT_STATUS = os.EX_TEMPFAIL

NAMES = ("cpu", "mem", "fs", "net", "os", "platform", "merged", "mds", "batch", "storage")

# Maps each accepted program name, including those of Globus, to the provider that it runs.
PROGRAMS = {
    **{name: name for name in NAMES},
    **{f"grid-info-{name}": name for name in ("cpu", "mem", "fs", "net", "os", "platform", "merged")},
    "grid-info-cpu-linux": "cpu",
    "grid-info-cpufast-uptime": "cpu",
    "grid-info-mem-linux": "mem",
    "grid-info-fs-posix": "fs",
    "grid-info-net-linux": "net",
    "grid-info-os-uname": "os",
    "grid-info-platform-uname": "platform",
    "grid-info-platform-merged": "merged",
    "grid-info-mds-core": "mds",
}


def get_degraded_exit_status() -> int:
    """Return the exit status for complete output that describes a failed or stale service.

    A node publishes such output and reports the failure. Another server might discard it, so the default is 0.
    """
    return DEGRADED_EXIT_STATUS if DEGRADED_STATUS_VARIABLE in os.environ else 0
