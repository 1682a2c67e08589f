"""Finds the attributes that a job reads and nobody publishes, and suggests the most similar real names."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from infosys.broker.candidate import LayeredRecord
from infosys.broker.classad.compiler import CANDIDATE_NAMES, GANG_FUNCTIONS, SELF_NAMES
from infosys.broker.classad.syntax_tree import Call, Expression, Name, Operation, RecordExpression, Select, get_children
from infosys.broker.classad.values import UNDEFINED, List, Record, Value
from infosys.broker.job import COST_ATTRIBUTE
from infosys.broker.requirements import CompiledJob

# Names are collected from this many evenly spaced records, which is enough to include those of every middleware.
_SAMPLE_SIZE = 400
_MAX_HINTS = 10
_MIN_SUFFIX_CHARACTERS = 4
_MIN_SIMILARITY = 0.7


class Reference(NamedTuple):
    attribute: Expression  # a job attribute, or a path such as other.X.Y
    gang_list: Expression | None  # the list whose records it reads, inside a gang match


def _is_candidate_path(expression: Expression) -> bool:
    if not isinstance(expression, Select):
        return False
    base = expression.base
    return _is_candidate_path(base) or (isinstance(base, Name) and base.name.lower() in CANDIDATE_NAMES)


def find_references(root: Expression, job: CompiledJob, *, include_optional: bool = True) -> Iterator[Reference]:
    """Yield each attribute that `root` reads, directly or through the attributes of `job`.

    An attribute is optional if it has a fallback after `?:`.
    """
    pending = [Reference(root, None)]
    visited = set()
    while pending:
        reference = pending.pop()
        if reference in visited:
            continue
        visited.add(reference)
        expression, gang_list = reference
        match expression:
            case Select() if _is_candidate_path(expression):
                yield reference
            case Name(name) if name.lower() not in (*CANDIDATE_NAMES, *SELF_NAMES):
                yield reference
                if name.lower() in job.attributes:
                    pending.append(Reference(job.attributes[name.lower()], gang_list))
            case Call(name, (records, condition)) if name.lower() in GANG_FUNCTIONS:
                pending += [Reference(condition, records), Reference(records, gang_list)]
            case Operation("?:", (_, fallback)) if not include_optional:
                pending.append(Reference(fallback, gang_list))
            case RecordExpression():
                pass
            case _:
                pending += [Reference(child, gang_list) for child in reversed(list(get_children(expression)))]


def suggest_corrections(job: CompiledJob, expressions: Iterable[Expression]) -> list[str]:
    """Return a hint for each attribute in `expressions` that neither `job` nor any candidate defines."""
    rows = job.candidates.rows
    references = (item for root in expressions for item in find_references(root, job, include_optional=False))
    hints = []
    for attribute, gang_list in dict.fromkeys(references):
        if isinstance(attribute, Name) and attribute.name.lower() not in job.attributes:
            paths = [*(f"other.{name}" for name in _sample_names(rows, job)), *job.attributes]
            hints.append(f"the job has no attribute {attribute.name}{_format_suggestion(attribute.name, paths)}")
        elif isinstance(attribute, Select):
            hint = _find_unpublished(attribute, _evaluate_records(gang_list, rows, job) if gang_list else rows, job)
            if hint:
                hints.append(hint)
        if len(hints) >= _MAX_HINTS:
            break
    return hints


def _evaluate_records(expression: Expression, records: Sequence[Record], job: CompiledJob) -> list[Record]:
    """Return the records in the distinct values that `expression` has for `records`."""
    items: list[Value] = []
    for value in dict.fromkeys(job.compiler.compile(expression).evaluate_all(records, job.context)):
        items += value.items if type(value) is List else [value]
    return [item for item in items if isinstance(item, Record)]


def _find_unpublished(path: Select, records: Sequence[Record], job: CompiledJob) -> str | None:
    """Return a hint about the first component of `path` that none of `records` has, if there is one."""
    evaluate = job.compiler.compile(path).evaluate
    for record in records:
        job.context.check_deadline()
        if evaluate(record) is not UNDEFINED:
            return None
    if isinstance(path.base, Select):
        base_hint = _find_unpublished(path.base, records, job)
        if base_hint:
            return base_hint
        records = _evaluate_records(path.base, records, job)
    if not records or path.name.lower() == COST_ATTRIBUTE:
        return None
    known_paths = {name.lower(): f"{path.base}.{name}" for name in _sample_names(records, job)}
    suggestion = "" if path.name.lower() in known_paths else _format_suggestion(path.name, known_paths.values())
    return f"nobody publishes {path}{suggestion}"


def _sample_names(records: Sequence[Record], job: CompiledJob) -> set[str]:
    names: set[str] = set()
    for record in records[:: 1 + len(records) // _SAMPLE_SIZE]:
        job.context.check_deadline()
        names.update(record.get_names() if isinstance(record, LayeredRecord) else record)
    return names


def _format_suggestion(name: str, paths: Iterable[str]) -> str:
    """Suggest one of `paths` that ends in `name`, as GlueCEStateFreeCPUs does in FreeCPUs, or else a similar one."""
    name = name[:100].lower()
    paths_by_name = {path.rpartition(".")[2].lower(): path for path in sorted(paths)}
    choices = []
    if len(name) >= _MIN_SUFFIX_CHARACTERS:
        choices = sorted((known for known in paths_by_name if known.endswith(name)), key=len)
    choices = choices or difflib.get_close_matches(name, paths_by_name, n=1, cutoff=_MIN_SIMILARITY)
    return f"; did you mean {paths_by_name[choices[0]]}?" if choices else ""
