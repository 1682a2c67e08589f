"""The batch provider. A reader returns a `Cluster`, `summarise` turns it into a `Report`, and `write` prints that."""

import re
import sys
import time
from typing import TextIO

from infosys.errors import UserError
from infosys.providers import get_degraded_exit_status
from infosys.providers.batch import glue1, glue2, mds
from infosys.providers.batch.commands import Commands, log_warning
from infosys.providers.batch.history import get_state_file, load_history, save_history
from infosys.providers.batch.model import BatchError
from infosys.providers.batch.options import load_settings
from infosys.providers.batch.readers import load_reader
from infosys.providers.batch.report import History, Report
from infosys.providers.batch.settings import Settings
from infosys.providers.batch.summary import build_failure_report, summarise

__all__ = ["Settings", "main", "read_report", "summarise", "write"]

_FORMATTERS = {"glue2": glue2.format_records, "glue1": glue1.format_records, "mds": mds.format_records}
_EXIT_INVALID_SETTINGS = 2


def write(out: TextIO, report: Report, settings: Settings) -> None:
    """Write `report` to `out` as LDIF, in each information model of `settings.publish`."""
    for model_name in dict.fromkeys(settings.publish):
        for record in _FORMATTERS[model_name](report, settings):
            out.write(record.decode())


def read_report(settings: Settings, history: History) -> Report:
    """Query the batch system in `settings` and update `history`. If that fails, `Report.failure` gives the cause."""
    commands = Commands(settings.timeout_seconds, settings.path, settings.environment)
    try:
        cluster = load_reader(settings.system).read(commands, settings)
        if not cluster.queues:
            raise BatchError("the batch system lists no queue")
        report = summarise(cluster, settings, int(time.time()), history)
    except BatchError as error:
        failure = error
    except (ValueError, LookupError, ArithmeticError, re.error) as error:
        # Readers do not validate their input, so malformed output raises one of these.
        failure = BatchError(f"the output of {commands.last_program} is truncated or malformed", repr(error)[:300])
    else:
        for state_name, job_count in commands.unknown_state_counts.items():
            log_warning(f"{job_count} jobs in the unknown state {state_name[:40]} are counted as waiting")
        return report
    log_warning(f"{failure}; every queue is published as closed")
    return build_failure_report(failure.cause, settings, int(time.time()), history)


def main(argv: list[str]) -> int:
    """Run the provider with the arguments in `argv`, and return its exit status."""
    try:
        settings = load_settings(argv)
    except UserError as error:
        log_warning(str(error))
        return _EXIT_INVALID_SETTINGS
    state_file = get_state_file(settings)
    history = load_history(state_file)
    report = read_report(settings, history)
    write(sys.stdout, report, settings)
    if report.failure:
        return get_degraded_exit_status()
    save_history(state_file, history)
    return 0
