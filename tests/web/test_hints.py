"""Each common mistake in LDIF gets a diagnostic whose hint leads to the fix."""

import pytest

from infosys.directory.loading import Loader
from infosys.server.web.hints import DIAGNOSTIC_HINTS

ENTRY = b"dn: GlueSEUniqueID=se,o=grid\nobjectClass: GlueSE\n"


@pytest.mark.parametrize(
    ("ldif", "expected_text"),
    [
        (ENTRY + b"GlueSESizeFree: 4 TB", "plain digits"),
        (ENTRY + b"GlueSESizeFree: 007", "plain digits"),
        (ENTRY + b"GlueSESizeFree: 1\nGlueSESizeFree: 2", "once"),
        (ENTRY + b"GlueHostNetworkAdapterInboundIP: yes", "TRUE or FALSE"),
        (ENTRY + b"GLUE2EntityName: \xff", "UTF-8"),
        (ENTRY + b"GLUE2EntityName:", "unset variable"),
        (ENTRY + b"GlueSEName se", "colon"),
        (ENTRY + b"GlueSEName:: ?", "base64"),
        (ENTRY + b"GlueSEName:< file:///name", "base64"),
        (ENTRY + b"GlueSEUniqueID: other", "same value"),
        (ENTRY + b"createTimestamp: 20270101000000Z", "Do not print"),
        (ENTRY + b"changetype: delete", "plugin"),
        (ENTRY + b"\nwarning: disk full", "stderr"),
        (ENTRY + b"\n" + ENTRY + b"GlueSEName: again", "unique DN"),
        (b"starting\n" + ENTRY, "stderr"),
        (b"dn: nonsense\nobjectClass: top", "attribute=value"),
        (b"dn: cn=a,o=infosys\nobjectClass: top", "subtree"),
        (b"dn: o=grid\no: grid", "Add this attribute"),
    ],
)
def test_mistake_has_hint(ldif, expected_text):
    loader = Loader()
    loader.add_ldif("provider", ldif + b"\n")
    diagnostics = loader.diagnostics["provider"].listed
    assert any(expected_text in DIAGNOSTIC_HINTS.get(diagnostic.code, "") for diagnostic in diagnostics), diagnostics
