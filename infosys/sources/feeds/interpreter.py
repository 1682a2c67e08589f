"""Explains why a script could not run. The kernel reports most of these causes as "No such file or directory"."""

import codecs
import os
import re
import shutil
from pathlib import Path

from infosys.sources.spec import SourceError, SourceErrorCode

SHELL_NAME = re.compile(r"(ba|da|k|z|c|tc)?sh")
_MAX_FIRST_LINE_BYTES = 4096


def find_script_error(script: str, search_path: str | None, interpreter: str = "") -> SourceError | None:
    """Return the defect in the first line of `script` that explains a failed run, or None if there is none.

    `search_path` is the PATH of the run. `interpreter` is set if the command names one, so that #! is not used.
    """
    try:
        with open(script, "rb") as file:
            first_line = file.readline(_MAX_FIRST_LINE_BYTES)
    except OSError:
        return None
    has_crlf = first_line.endswith(b"\r\n")
    crlf_error = _build_error("the script has CRLF line endings; convert it with dos2unix", script)
    if not interpreter and first_line.startswith(codecs.BOM_UTF8 + b"#!"):
        return _build_error("the script has a byte order mark before #!; remove it with dos2unix", script)
    if interpreter or not first_line.startswith(b"#!"):
        is_shell_script = SHELL_NAME.fullmatch(Path(interpreter or "sh").name) and b"\0" not in first_line
        return crlf_error if has_crlf and is_shell_script else None
    words = os.fsdecode(first_line[2:]).split()
    if not words:
        return None
    interpreter, *arguments = words
    if not os.path.exists(interpreter):
        return _build_missing_interpreter_error(script, f"{interpreter} does not exist")
    if Path(interpreter).name == "env" and len(arguments) == 1:
        interpreter = arguments.pop()
        if not shutil.which(interpreter, path=search_path):
            return _build_missing_interpreter_error(script, f"{interpreter} is not in PATH")
    # Perl, for one, accepts a carriage return after an option.
    if has_crlf and (not arguments or SHELL_NAME.fullmatch(Path(interpreter).name)):
        return crlf_error
    return None


def _build_missing_interpreter_error(script: str, reason: str) -> SourceError:
    return _build_error(
        "the interpreter in its #! line is missing; install it or correct the line", f"{script}: {reason}"
    )


def _build_error(cause: str, detail: str) -> SourceError:
    return SourceError(cause, detail, code=SourceErrorCode.BAD_INTERPRETER)
