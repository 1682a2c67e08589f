"""Maps jobs to VOs and decides which VOs may use a queue. It never returns the name of a user."""

import grp
import pwd
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache

from infosys.providers.batch.model import Queue
from infosys.providers.batch.settings import Settings

# If no VOs are configured, this VO has the jobs whose group cannot be published. No grid user's proxy matches it.
LOCAL_VO = "local"
# Far more than any site supports. It limits the size of the output where users can choose the name of their group.
MAX_DISCOVERED_VOS = 100
_VO_NAME = re.compile(r"[A-Za-z][A-Za-z0-9._-]{0,63}")
_WILDCARD = re.compile(r"[*?\[]")


@cache
def get_primary_group(user: str) -> str:
    """Return the name of the primary group of `user`, or an empty string if this host does not know it."""
    try:
        return grp.getgrgid(pwd.getpwnam(user).pw_gid).gr_name
    except KeyError, ValueError:
        return ""


class VoMapper:
    """Uses the VOs in `settings`. If there are none, it discovers a VO for each group that is not a user's own."""

    def __init__(self, settings: Settings, users: Iterable[str]) -> None:
        self._settings = settings
        self._users = set(users)
        self._queue_vos = {vo for queue in settings.queues.values() for vo in queue.vos}
        self._discovered_vos: set[str] = set()

    def get_vo(self, group: str, user: str = "") -> str | None:
        """Return the VO of `group` or, failing that, of `user`. None stands for the site's own users."""
        group = group or get_primary_group(user)
        if self._settings.vos:
            return self._settings.find_configured_vo(group, user)
        if group in self._queue_vos:
            return group
        vo = group.lower()
        if vo in self._discovered_vos:
            return vo
        # Many systems give each user a group of the same name.
        is_personal = group in self._users or get_primary_group(group) == group
        if is_personal or not _VO_NAME.fullmatch(group) or len(self._discovered_vos) >= MAX_DISCOVERED_VOS:
            return LOCAL_VO
        self._discovered_vos.add(vo)
        return vo

    def list_allowed_vos(self, queue: Queue, active_vos: Iterable[str]) -> list[str]:
        """Return the VOs that may use `queue`. Without configured VOs, an open queue admits `active_vos`."""
        configured_vos = self._settings.get_queue_settings(queue.name).vos
        if configured_vos:
            return list(dict.fromkeys(configured_vos))
        allow_lists = [self._map_names(names) for names in (queue.groups, queue.accounts) if names]
        if allow_lists:
            candidates = sorted(set.intersection(*allow_lists))
        else:
            candidates = list(dict.fromkeys(self._settings.vos)) or sorted(active_vos) or [LOCAL_VO]
        return [vo for vo in candidates if not self.covers_vo(queue.denied_groups, vo)]

    def _map_names(self, names: Iterable[str]) -> set[str]:
        return {vo for vo in map(self.get_vo, names) if vo}

    def covers_vo(self, groups: Iterable[str], vo: str) -> bool:
        """Return whether `groups` include the ordinary members of `vo`, and not only a subgroup such as `atlasprd`."""
        vo_groups = {group for group in groups if self.get_vo(group) == vo}
        if not vo_groups or vo == LOCAL_VO:
            return False
        if vo.lower() in map(str.lower, vo_groups):
            return True
        patterns = self._settings.get_vo_patterns(vo)
        if any(fnmatchcase(vo, pattern) for pattern in patterns):
            # The group that is named like the VO is its main group, and it is not among `groups`.
            return False
        return vo_groups.issuperset(pattern for pattern in patterns if not _WILDCARD.search(pattern))
