"""Parses the output that Torque and OpenPBS share: records of `key = value` lines, or the same as XML."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator

from infosys.providers.batch.commands import Commands
from infosys.providers.batch.model import BatchError
from infosys.providers.batch.parsing import get_user_name, iterate_xml_elements

Record = dict[str, str]

_KEY_VALUE = re.compile(r"\n +([\w.-]+) = (.*)")
_JOB_KEY_VALUE = re.compile(
    r"\n    (Job_Owner|job_state|queue|comment|e(?:user|group|xec_host|xec_gpus)|qtime|stime|start_time"
    r"|Resource_List\.(?:ncpus|ngpus|nodes|procs)) = (.*)"
)
_NO_NODES_PATTERN = "[Nn]o nodes|has no node list"
_USABLE_NODE_STATES = {"free", "busy", "job-busy", "job-exclusive", "job-sharing", "time-shared"}


def read_records(commands: Commands, *command: str, empty_pattern: str | None = None) -> Iterator[Record]:
    """Yield the servers, queues or nodes that `command` lists.

    The heading of a record is under the key "name". The values of a repeated key are joined with commas.
    """
    is_xml, chunks = _detect_xml(commands.stream_output(*command, empty_pattern=empty_pattern))
    if is_xml:
        yield from _parse_xml_records(chunks, "Node")
        return
    for block in commands.split_records(chunks, "\n\n"):
        text = block.replace("\n\t", "").strip()
        if text:
            record = {"name": text.partition("\n")[0].split()[-1]}
            for key, value in _KEY_VALUE.findall(text):
                record[key] = f"{record[key]},{value}" if key in record else value
            if len(record) == 1:
                raise ValueError(f"expected a record with attributes, got {text[:100]!r}")
            yield record


def read_node_records(commands: Commands, options: str) -> Iterator[Record]:
    """Yield the records of `pbsnodes` with `options`, which fails if there are no nodes."""
    return read_records(commands, "pbsnodes", options, empty_pattern=_NO_NODES_PATTERN)


def read_job_records(commands: Commands, *command: str) -> Iterator[Record]:
    """Yield the jobs that `command` lists. Of text output, only the keys that the readers need are parsed."""
    is_xml, chunks = _detect_xml(commands.stream_output(*command))
    if is_xml:
        yield from _parse_xml_records(chunks, "Job")
        return
    blocks = commands.split_records(itertools.chain("\n", chunks), "\nJob Id:")
    if next(blocks, "").strip():
        raise ValueError("the output does not start with 'Job Id:'")
    block = ""
    is_complete = True
    for block in blocks:
        # A job's environment is printed unescaped and can look like any key. It comes late, so the first value wins.
        record = dict(reversed(_JOB_KEY_VALUE.findall(block.replace("\n\t", ""))))
        is_complete = "job_state" in record and "queue" in record
        if is_complete:
            record["name"] = block[: block.find("\n")]
            yield record
    if not (is_complete or block.endswith("\n\n")):
        raise commands.build_truncation_error()


def read_server(commands: Commands) -> Record:
    """Return the record of the server. Raise `BatchError` if it hides other users' jobs from this user."""
    (server,) = read_records(commands, "qstat", "-B", "-f")
    user = get_user_name(os.geteuid())
    privileged_users = re.findall(r"([^,@\s]+)@", f"{server.get('managers', '')},{server.get('operators', '')}")
    if not (is_true(server, "query_other_jobs") or user in ["root", *privileged_users]):
        raise BatchError(
            "query_other_jobs is off, which hides jobs from the provider", f"turn it on, or make {user} an operator"
        )
    return server


def is_true(record: Record, key: str) -> bool:
    """Return whether the boolean `key` of `record` is set to true."""
    return record.get(key, "").lower() == "true"


def is_node_usable(node: Record) -> bool:
    """Return whether `node` accepts jobs, now or when a slot becomes free."""
    return _USABLE_NODE_STATES.issuperset(node["state"].split(","))


def _detect_xml(chunks: Iterator[str]) -> tuple[bool, Iterator[str]]:
    """Return whether `chunks` are XML, and an iterator that replaces `chunks`."""
    first_chunk = next(filter(str.strip, chunks), "").lstrip()
    return first_chunk.startswith("<"), itertools.chain([first_chunk], chunks)


def _parse_xml_records(chunks: Iterable[str], tag: str) -> Iterator[Record]:
    for element in iterate_xml_elements(chunks, tag):
        record = {child.tag: (child.text or "").strip() for child in element}
        record |= {f"{child.tag}.{leaf.tag}": (leaf.text or "").strip() for child in element for leaf in child}
        yield record | {"name": record.get("Job_Id") or record["name"]}
