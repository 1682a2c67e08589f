"""LDAP result codes, and the exception that carries one."""

from enum import IntEnum

from infosys.errors import UserError


class ResultCode(IntEnum):
    SUCCESS = 0
    OPERATIONS_ERROR = 1
    PROTOCOL_ERROR = 2
    TIME_LIMIT_EXCEEDED = 3
    SIZE_LIMIT_EXCEEDED = 4
    COMPARE_FALSE = 5
    COMPARE_TRUE = 6
    AUTH_METHOD_NOT_SUPPORTED = 7
    REFERRAL = 10
    ADMIN_LIMIT_EXCEEDED = 11
    UNAVAILABLE_CRITICAL_EXTENSION = 12
    NO_SUCH_ATTRIBUTE = 16
    UNDEFINED_ATTRIBUTE_TYPE = 17
    INAPPROPRIATE_MATCHING = 18
    INVALID_ATTRIBUTE_SYNTAX = 21
    NO_SUCH_OBJECT = 32
    INVALID_DN_SYNTAX = 34
    INAPPROPRIATE_AUTHENTICATION = 48
    INVALID_CREDENTIALS = 49
    INSUFFICIENT_ACCESS_RIGHTS = 50
    BUSY = 51
    UNAVAILABLE = 52
    UNWILLING_TO_PERFORM = 53
    OTHER = 80
    CANCELED = 118
    NO_SUCH_OPERATION = 119
    SYNC_REFRESH_REQUIRED = 4096


def describe_result_code(code: int) -> str:
    """Return the name of `code` in lowercase words, or its number if it is not a ResultCode."""
    if code not in ResultCode:
        return f"result {code}"
    return ResultCode(code).name.lower().replace("_", " ")


class LdapError(UserError):
    """An operation failed with `code`. The connection stays usable."""

    def __init__(self, code: int, message: str = "", matched_dn: bytes = b"") -> None:
        description = describe_result_code(code)
        super().__init__(f"{description}: {message}" if message else description)
        self.code = code
        self.message = message
        self.matched_dn = matched_dn
