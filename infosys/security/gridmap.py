"""The grid-mapfile, which maps certificate subjects to local accounts."""

import re
from pathlib import Path

from infosys.errors import UserError
from infosys.security.file_cache import read_content_lines
from infosys.security.x509_names import normalize_subject

_MAPPING = re.compile(r'(?:"(?P<quoted>(?:[^"\\]|\\.)+)"\s*|(?P<bare>/\S+)\s+)(?P<account>[^\s,"#/=]+)(?:\s*[,#].*)?')


def read_gridmap(path: Path) -> dict[str, str]:
    """Map each normalized subject in the file `path` to the first account on its first line, as Globus does."""
    accounts_by_subject: dict[str, str] = {}
    for line_number, line in read_content_lines(path):
        match = _MAPPING.fullmatch(line)
        if not match:
            raise UserError(
                f'{path}:{line_number}: expected a quoted subject and an account, as in "/O=Grid/CN=A B" ab'
            )
        subject = (match["quoted"] or match["bare"]).replace('\\"', '"')
        accounts_by_subject.setdefault(normalize_subject(subject), match["account"])
    return accounts_by_subject
