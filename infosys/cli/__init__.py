"""The command line: one module for each command, imported only when that command runs."""

import io
import os
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from infosys.errors import UserError, describe_error

# The exit statuses that a shell reports for a process that these signals killed.
EXIT_BROKEN_PIPE = 128 + signal.SIGPIPE
EXIT_INTERRUPTED = 128 + signal.SIGINT


def run_program(program_name: str, action: Callable[[], int | None]) -> NoReturn:
    """Call `action`, and exit with the status that it returns.

    A UserError or an OSError is printed as one line after `program_name`. A closed pipe prints nothing.
    """
    _prepare_standard_streams()
    try:
        exit_status = action()
        sys.stdout.flush()
    except BrokenPipeError:
        os._exit(EXIT_BROKEN_PIPE)
    except KeyboardInterrupt:
        exit_status = EXIT_INTERRUPTED
    except (UserError, OSError) as error:
        print(f"{program_name}: {describe_error(error)}", file=sys.stderr)
        exit_status = 1
    sys.exit(exit_status)


def _prepare_standard_streams() -> None:
    for name, mode in {"stdin": "r", "stdout": "w", "stderr": "w"}.items():
        if getattr(sys, name) is None:  # the process was started with this descriptor closed
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # LDIF and JSON are UTF-8 in any locale


def main() -> NoReturn:
    """Run the `infosys` command."""
    from infosys.cli.group import command_group

    run_program("infosys", lambda: command_group(prog_name="infosys"))
