"""The file system probe. It selects file systems as `df -l` does."""

import os
import stat
import sys
from collections.abc import Iterator
from typing import NamedTuple

from infosys.providers.host.tree import (
    DEVICE_NAME,
    Attributes,
    HostTreeEntry,
    ProbeResult,
    add_prefix,
    build_device_group,
)

# statvfs on one of these can block on a dead server, or trigger a mount.
_REMOTE_FILESYSTEM_TYPES = {
    *("9p", "afs", "autofs", "beegfs", "ceph", "cifs", "fuse", "gpfs", "lustre"),
    *("nfs", "nfs4", "panfs", "smb3", "smbfs", "virtiofs", "wekafs"),
}


class _FilesystemUsage(NamedTuple):
    mount_point: str
    size_mib: int
    free_mib: int


def probe_filesystems(scratch_directories: list[str]) -> ProbeResult:
    """Return the file systems that hold `scratch_directories`, local or not. With none, return the local ones."""
    device_by_mount_point = dict.fromkeys(scratch_directories, "") or _list_local_mounts()
    usages = list(_measure_usage(device_by_mount_point, logs_errors=bool(scratch_directories)))
    devices = []
    for usage in usages:
        values = add_prefix("Mds-Fs", {"mount": usage.mount_point, "sizeMB": usage.size_mib, "freeMB": usage.free_mib})
        devices.append(HostTreeEntry(DEVICE_NAME, usage.mount_point, ["MdsFs"], values))
    totals: Attributes = {
        "Mds-Fs-Total-count": len(usages),
        "Mds-Fs-Total-sizeMB": sum(usage.size_mib for usage in usages),
        "Mds-Fs-Total-freeMB": sum(usage.free_mib for usage in usages),
    }
    return build_device_group("filesystems", ["MdsFsTotal"], devices, totals, excluded_attribute="Mds-Fs-mount")


def _list_local_mounts() -> dict[str, str]:
    """Return the device of each local mount point, shortest mount point first."""
    import psutil

    # Without all=True, a container's overlay root is omitted. Of several mounts on one point, the last is visible.
    visible_mounts = {mount.mountpoint: mount for mount in psutil.disk_partitions(all=True)}
    local_mounts = [mount for mount in visible_mounts.values() if not _is_remote(mount.fstype, mount.device)]
    local_mounts.sort(key=lambda mount: (len(mount.mountpoint), mount.mountpoint))
    return {mount.mountpoint: mount.device for mount in local_mounts}


def _is_remote(filesystem_type: str, device: str) -> bool:
    return filesystem_type.partition(".")[0] in _REMOTE_FILESYSTEM_TYPES or ":/" in device or device.startswith("//")


def _measure_usage(device_by_mount_point: dict[str, str], logs_errors: bool) -> Iterator[_FilesystemUsage]:
    """Yield the usage of each file system once, even if it is mounted several times."""
    seen_filesystems: set[int | str] = set()
    for mount_point, device in device_by_mount_point.items():
        try:
            file_status = os.stat(mount_point)
            statistics = os.statvfs(mount_point)
        except OSError as error:
            if logs_errors:
                print(f"-scratch {mount_point}: {error.strerror}", file=sys.stderr)
            continue
        # The subvolumes of one btrfs differ in st_dev, but share their space.
        filesystem_id = device if device.startswith("/dev/") else file_status.st_dev
        size_mib = statistics.f_blocks * statistics.f_frsize >> 20
        # Containers have single files mounted, such as /etc/hosts.
        if size_mib and stat.S_ISDIR(file_status.st_mode) and filesystem_id not in seen_filesystems:
            seen_filesystems.add(filesystem_id)
            yield _FilesystemUsage(mount_point, size_mib, statistics.f_bavail * statistics.f_frsize >> 20)
