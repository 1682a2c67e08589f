"""Simulates a batch system with scripts that print prepared output, and runs the provider on it."""

import io
import shlex
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from infosys.providers import batch
from infosys.providers.batch.commands import Commands
from infosys.providers.batch.readers import load_reader
from tests.batch.output import ProviderOutput


@dataclass
class ShellCode:
    """A response that is executed instead of printed."""

    code: str


def build_error_response(message, status=1):
    return ShellCode(f"printf %s {shlex.quote(message)} >&2; exit {status}")


def install_commands(directory, responses):
    """Write a script into `directory` for each program in `responses`.

    A key is a program and a prefix of its arguments, and the longest matching key applies. A value is text, bytes, a
    file or `ShellCode`.
    """
    directory.mkdir(exist_ok=True)
    cases_by_program = {}
    for index, command in enumerate(sorted(responses, key=len, reverse=True)):
        program, _, arguments = command.partition(" ")
        response = responses[command]
        if isinstance(response, str | bytes):
            output_file = directory / f"output-{index}"
            output_file.write_bytes(response.encode() if isinstance(response, str) else response)
            response = output_file
        code = f"exec cat {shlex.quote(str(response))}" if isinstance(response, Path) else response.code
        cases_by_program.setdefault(program, []).append(f"{shlex.quote(arguments)}*) {code};;\n")
    for program, cases in cases_by_program.items():
        (directory / program).write_text(f'#!/bin/sh\ncase "$*" in\n{"".join(cases)}*) exit 99;;\nesac\n')
        (directory / program).chmod(0o755)


def run_provider_in_process(*arguments):
    with redirect_stdout(io.StringIO()) as stdout, redirect_stderr(io.StringIO()) as stderr:
        assert batch.main([str(argument) for argument in arguments]) == 0, stderr.getvalue()
    return ProviderOutput(stdout.getvalue(), stderr.getvalue())


@dataclass
class Replay:
    directory: Path

    def run_provider(self, system, responses, settings_yaml=""):
        install_commands(self.directory / "bin", responses)
        settings_file = self.directory / "batch.yaml"
        settings_file.write_text(f"host: ce.example.org\npath: bin\nstate_file: state.json\n{settings_yaml}")
        return run_provider_in_process("--system", system, "--config", settings_file)

    def read_cluster(self, system, responses, **settings):
        install_commands(self.directory / "bin", responses)
        cluster = load_reader(system).read(Commands(15, [self.directory / "bin"]), batch.Settings(**settings))
        cluster.jobs = list(cluster.jobs)
        return cluster


def count_job_states(cluster):
    """Return how many jobs are running, waiting, held and suspended."""
    counts = Counter()
    for job in cluster.jobs:
        counts[job.state] += job.tasks
    return tuple(counts[state] for state in ("running", "waiting", "held", "suspended"))


def count_slots(cluster):
    """Return how many slots are configured, in service, used and free."""
    return tuple(sum(getattr(node, name) for node in cluster.nodes) for name in ("slots", "in_service", "used", "free"))
