"""The authorization state of an LDAP connection."""

from infosys.directory.caller import ANONYMOUS, LOCAL, Caller
from infosys.directory.view import Directory


class BindState:
    """`view` is the directory as the bound caller may see it. `ldap_version` is the version in the last bind."""

    __slots__ = ("_directory", "ldap_version", "verified_time", "view")

    def __init__(self, directory: Directory, is_local: bool) -> None:
        self._directory = directory
        self.view = directory.view(LOCAL if is_local else ANONYMOUS)
        self.ldap_version = 3
        self.verified_time = 0

    def reset(self, *, revoke_local: bool) -> None:
        """Become anonymous, as at the start of every bind. `revoke_local` ends the rights of a loopback client."""
        caller = self.view.caller
        if revoke_local or caller.subject:
            self.view = self._directory.view(LOCAL if caller.local and not revoke_local else ANONYMOUS)
        self.ldap_version = 3

    def set_ldap_version(self, ldap_version: int) -> None:
        """Use the rules of `ldap_version` until the next bind."""
        self.ldap_version = ldap_version

    def set_caller(self, caller: Caller, now: int) -> None:
        """Act as `caller`, whose certificate was verified at the time `now`."""
        self.view = self._directory.view(caller)
        self.verified_time = now
