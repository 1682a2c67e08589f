"""Reads gLite's Job Description Language: one job, or the nodes of a collection or DAG."""

import re
from collections.abc import Iterator
from pathlib import Path

from infosys.broker.classad.compiler import ExpressionCompiler
from infosys.broker.classad.context import EvaluationContext
from infosys.broker.classad.parser import parse_record
from infosys.broker.classad.syntax_tree import Expression, ListExpression, Literal, RecordExpression, make_literal
from infosys.broker.job import MAX_BYTES, MAX_JOBS, Job, check_size, get_typed_attribute
from infosys.errors import UserError, escape_unprintable
from infosys.glue.access_rules import MAX_NAME_CHARACTERS
from infosys.paths import is_file

type Attributes = dict[str, Expression]
_COMPOUND_TYPES = ("collection", "dag")
# The nodes of a real collection inherit about a dozen attributes each.
_MAX_INHERITED_ATTRIBUTES = 100 * MAX_JOBS
_INPUT_ATTRIBUTES = ("inputdata", "datarequirements")
_COMPOUND_ATTRIBUTES = ("type", "nodes")
# xRSL starts with a relation or a (* comment *), optionally after the operator &, | or +. No JDL starts like that.
_XRSL_START = re.compile(r"\s*+[&|+]?\s*+\(")


def read_job_file(path: Path) -> bytes:
    """Read the job description at `path`. Raise UserError if it is longer than MAX_BYTES."""
    with path.open("rb") as file:
        description = file.read(MAX_BYTES + 1)
    check_size(description, str(path))
    return description


def read_jdl(description: bytes, source: str, context: EvaluationContext, job_directory: Path | None) -> list[Job]:
    """Read the jobs in `description`. Errors name `source`, and warnings go to `context`.

    The `File` of a node is relative to `job_directory`. If that is None, no file is ever opened.
    """
    attributes = _parse_attributes(description, source, context)
    job_type = get_typed_attribute(ExpressionCompiler(attributes, context), "Type", str) or "job"
    if isinstance(attributes.get("nodes"), ListExpression | RecordExpression) and "type" not in attributes:
        raise UserError(f'{source}: Nodes needs Type = "Collection" or "DAG"')
    if job_type.lower() == "job":
        return [Job(attributes)]
    if job_type.lower() not in _COMPOUND_TYPES:
        raise UserError(f"{source}: Type must be Job, Collection or DAG, not {job_type[:80]!r}")
    nodes = list(_get_nodes(attributes, source))
    if not 0 < len(nodes) <= MAX_JOBS:
        raise UserError(f"{source}: a {job_type} needs Nodes, with 1 to {MAX_JOBS} jobs")
    inherited = {name: value for name, value in attributes.items() if name not in _COMPOUND_ATTRIBUTES}
    if len(inherited) * len(nodes) > _MAX_INHERITED_ATTRIBUTES:
        raise UserError(f"{source}: {len(inherited)} attributes are too many for {len(nodes)} nodes to inherit")
    inherited_without_input = {name: value for name, value in inherited.items() if name not in _INPUT_ATTRIBUTES}
    node_reader = _NodeReader(source, job_directory, context, bytes_read=len(description))
    jobs = []
    for default_name, node in nodes:
        context.check_deadline()
        name, own_attributes = node_reader.read_node(default_name, node)
        defaults = inherited if own_attributes.keys().isdisjoint(_INPUT_ATTRIBUTES) else inherited_without_input
        jobs.append(Job(defaults | own_attributes, name))
    return jobs


def format_jdl(jobs: list[Job]) -> str:
    """Format `jobs` as one description that names no file. Attributes common to all nodes are written once."""
    first_attributes = jobs[0].attributes
    if jobs[0].node is None:
        return str(RecordExpression(tuple(first_attributes), tuple(first_attributes.values())))
    common = {
        name: value
        for name, value in first_attributes.items()
        if name not in (*_INPUT_ATTRIBUTES, *_COMPOUND_ATTRIBUTES)
        and all(job.attributes.get(name) is value for job in jobs)
    }
    nodes = []
    for job in jobs:
        own_text = "; ".join(f"{name} = {value}" for name, value in job.attributes.items() if name not in common)
        nodes.append(f"[NodeName = {make_literal(job.node)}; Description = [{own_text}]]")
    common_text = "".join(f"{name} = {value}; " for name, value in common.items())
    return f'[{common_text}Type = "Collection"; Nodes = {{{", ".join(nodes)}}}]'


def _parse_attributes(description: bytes, source: str, context: EvaluationContext) -> Attributes:
    if b"\0" in description:
        raise UserError(f"{source}: the text contains NUL bytes; save it as UTF-8")
    text = description.decode("utf-8-sig", "replace")
    if _XRSL_START.match(text):
        raise UserError(f"{source}: this is an xRSL job description; only JDL and ADL can be matched")
    attributes = parse_record(text, source, context.add_warning).get_attributes()
    if not attributes:
        raise UserError(f"{source}: there is no job here; expected lines such as Requirements = ...;")
    return attributes


def _get_string_literal(expression: Expression | None) -> str | None:
    return expression.value if isinstance(expression, Literal) and expression.value_type is str else None


def _get_nodes(attributes: Attributes, source: str) -> Iterator[tuple[str, RecordExpression]]:
    """Yield the default name and the record of each node."""
    match attributes.get("nodes"):
        case ListExpression(items):
            nodes = {f"Node_{number}": node for number, node in enumerate(items)}
        case RecordExpression(names, values):
            nodes = {name: node for name, node in zip(names, values, strict=True) if name.lower() != "dependencies"}
        case _:
            nodes = {}
    for name, node in nodes.items():
        if not isinstance(node, RecordExpression):
            raise UserError(f"{source}: node {name} must be a record in square brackets")
        yield name, node


class _NodeReader:
    """Reads the nodes of one collection or DAG, and each file that they name once."""

    def __init__(self, source: str, job_directory: Path | None, context: EvaluationContext, bytes_read: int) -> None:
        self._source = source
        self._job_directory = job_directory
        self._context = context
        self._bytes_read = bytes_read
        self._attributes_by_file: dict[str, Attributes] = {}

    def read_node(self, default_name: str, node: RecordExpression) -> tuple[str, Attributes]:
        """Return the name of `node` and its own attributes, including those of its Description or File."""
        attributes = node.get_attributes()
        outer_name = _get_string_literal(attributes.get("nodename"))
        description = attributes.pop("description", None)
        file_name = _get_string_literal(attributes.get("file"))
        if isinstance(description, RecordExpression):
            attributes |= description.get_attributes()
        elif file_name:
            location = f"{self._source}: node {escape_unprintable((outer_name or default_name)[:MAX_NAME_CHARACTERS])}"
            attributes |= self._read_file(file_name, location)
        name = outer_name or _get_string_literal(attributes.get("nodename")) or default_name
        if len(name) > MAX_NAME_CHARACTERS:
            raise UserError(f"{self._source}: a node's name may have at most {MAX_NAME_CHARACTERS} characters")
        if (_get_string_literal(attributes.get("type")) or "").lower() in _COMPOUND_TYPES:
            raise UserError(f"{self._source}: node {escape_unprintable(name)} is a nested collection or DAG")
        return name, attributes

    def _read_file(self, file_name: str, location: str) -> Attributes:
        if self._job_directory is None:
            raise UserError(f"{location} names a File, but no file is read here; put the job in its Description")
        if file_name not in self._attributes_by_file:
            path = self._job_directory / file_name.removeprefix("file://")
            if not is_file(path):
                raise UserError(f"{location}: there is no file {escape_unprintable(str(path))}")
            description = read_job_file(path)
            self._bytes_read += len(description)
            if self._bytes_read > MAX_BYTES:
                raise UserError(f"{location}: a job and its files may have at most {MAX_BYTES >> 20} MiB")
            self._attributes_by_file[file_name] = _parse_attributes(description, str(path), self._context)
        return self._attributes_by_file[file_name]
