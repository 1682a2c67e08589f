"""How to fix an error in a source's data, or a failed run. A code has no hint if its message states the fix."""

from infosys.directory.diagnostics import DiagnosticCode
from infosys.sources.spec import SourceErrorCode

_INTEGER_HINT = "Print plain digits, with no unit, fraction or padding."
_BASE64_HINT = "Print the value itself after one colon, or in base64 after two."
_SUBTREE_HINT = "End the DN with the source's own subtree, or extend its 'subtree' setting."
_MISSING_HINT = "Add this attribute to the entry."
_SCHEMA_HINT = "Check the spelling, or define the name in a .schema file."

DIAGNOSTIC_HINTS = {
    DiagnosticCode.INVALID_INTEGER: _INTEGER_HINT,
    DiagnosticCode.PADDED_INTEGER: _INTEGER_HINT,
    DiagnosticCode.INVALID_BOOLEAN: "Print TRUE or FALSE, in upper case.",
    DiagnosticCode.INVALID_TIME: "Print the time in UTC, as `date -u +%Y%m%d%H%M%SZ` does.",
    DiagnosticCode.INVALID_UTF8: "Print the value in UTF-8.",
    DiagnosticCode.EMPTY_VALUE: "Omit the line when there is no value. Check for an unset variable.",
    DiagnosticCode.INVALID_CLASS_NAME: "Print one class on each objectClass line.",
    DiagnosticCode.MULTIPLE_VALUES: "Print this attribute once, or check for a missing 'dn:' line between two entries.",
    DiagnosticCode.MALFORMED_LINE: "Put a colon after the attribute name. Write messages to stderr.",
    DiagnosticCode.TEXT_OUTSIDE_ENTRY: "Begin each entry with a 'dn:' line. Write messages to stderr.",
    DiagnosticCode.STRAY_CONTINUATION: "Remove the indentation: in LDIF, a leading space continues the previous line.",
    DiagnosticCode.INVALID_BASE64: _BASE64_HINT,
    DiagnosticCode.URL_VALUE: _BASE64_HINT,
    DiagnosticCode.INVALID_ATTRIBUTE_NAME: "Use only letters, digits and hyphens in an attribute name.",
    DiagnosticCode.TOO_MANY_NAMES: "Define your own attributes and classes in a .schema file.",
    DiagnosticCode.UNKNOWN_ATTRIBUTE: _SCHEMA_HINT,
    DiagnosticCode.UNKNOWN_CLASS: _SCHEMA_HINT,
    DiagnosticCode.INVALID_DN: (
        "Write each RDN as attribute=value, and put a backslash before , + ; < > or a quote in a value."
    ),
    DiagnosticCode.OUTSIDE_SUBTREE: _SUBTREE_HINT,
    DiagnosticCode.OUTSIDE_SEARCH_BASE: _SUBTREE_HINT,
    DiagnosticCode.DUPLICATE_DN: "Give each entry a unique DN, or merge the two records.",
    DiagnosticCode.SHADOWED_ENTRY: "Remove the entry from one of the two sources.",
    DiagnosticCode.MISSING_PARENT: "Publish the parent entry too, or correct the DN of this entry.",
    DiagnosticCode.MISSING_PLUGIN_TARGET: "Correct the DN, or publish the entry from a file or a provider.",
    DiagnosticCode.RDN_MISMATCH: "Use the same value in the DN and in the attribute.",
    DiagnosticCode.MISSING_ATTRIBUTE: _MISSING_HINT,
    DiagnosticCode.MISSING_OBJECT_CLASS: _MISSING_HINT,
    DiagnosticCode.OPERATIONAL_ATTRIBUTE: "Do not print this attribute.",
    DiagnosticCode.UNEXPECTED_CHANGE_RECORD: (
        "Remove the 'changetype' line, or move the program to the plugin directory."
    ),
    DiagnosticCode.FORBIDDEN_PLUGIN_CHANGE: "Make this change in the file or the provider that publishes the entry.",
    DiagnosticCode.SIZE_LIMIT_EXCEEDED: "Increase the 'sizelimit' of this source, or publish fewer entries.",
    DiagnosticCode.ENTRY_TOO_LARGE: "Split the entry into several entries.",
    DiagnosticCode.INVALID_URL_LINE: "Write the line as 'LABEL ldap://HOST:2170/mds-vo-name=NAME,o=grid'.",
    DiagnosticCode.DUPLICATE_URL: "Remove one of the two lines.",
}

_RUN_HINT = "Run the command manually as the node's user. It must print LDIF and exit with status 0."
_NETWORK_HINT = "Check that the server is running, and that no firewall blocks the connection."
_TLS_HINT = "Check the certificate of each side, and that the other side trusts its CA."

SOURCE_ERROR_HINTS = {
    SourceErrorCode.EXIT_STATUS: _RUN_HINT,
    SourceErrorCode.KILLED_BY_SIGNAL: _RUN_HINT,
    SourceErrorCode.EMPTY_OUTPUT: _RUN_HINT,
    SourceErrorCode.PROGRAM_TIMEOUT: "Make the program faster, or increase its time limit.",
    SourceErrorCode.OVERDUE: "Wait for the first run to end. If it does not, check what the source is waiting for.",
    SourceErrorCode.PROGRAM_NOT_FOUND: "Correct the command, or give its full path.",
    SourceErrorCode.NOT_EXECUTABLE: "Make the file executable for the node's user.",
    SourceErrorCode.BAD_INTERPRETER: "Name an installed interpreter on the #! line, and use Unix line endings.",
    SourceErrorCode.UNSAFE_PERMISSIONS: "Let only root or the node's user write to the program and its directories.",
    SourceErrorCode.NO_USABLE_ENTRY: "Fix the errors in its data, beginning with the first.",
    SourceErrorCode.FILE_UNREADABLE: "Check that the file exists, and that the node's user can read it.",
    SourceErrorCode.CONNECTION_FAILED: _NETWORK_HINT,
    SourceErrorCode.CONNECTION_LOST: _NETWORK_HINT,
    SourceErrorCode.RESPONSE_TIMEOUT: _NETWORK_HINT,
    SourceErrorCode.NO_SUCH_BASE: "Compare the base DN in the URL with the DN under which the server publishes.",
    SourceErrorCode.RESPONSE_TRUNCATED: "Increase the size and time limits of that server.",
    SourceErrorCode.TLS_FAILED: _TLS_HINT,
    SourceErrorCode.CREDENTIAL_REJECTED: _TLS_HINT,
    SourceErrorCode.STALE_DOCUMENT: "Check the job that updates the document on that server.",
    SourceErrorCode.STALE_DOWNSTREAM: "Run `infosys status` against that server to find the source that is failing.",
}
