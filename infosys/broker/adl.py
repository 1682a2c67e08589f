"""Reads the EMI-ES Activity Description Language, and translates its `Resources` into ClassAd requirements."""

import re
from collections.abc import Iterator

from lxml import etree

from infosys.broker.classad.context import EvaluationContext
from infosys.broker.classad.parser import parse_expression
from infosys.broker.classad.syntax_tree import Operation, make_literal
from infosys.broker.job import Job
from infosys.broker.resources import format_accelerator_clauses, format_cores_clause, format_limit_clause
from infosys.errors import UserError, escape_unprintable
from infosys.glue.compute.model import GPU

# Real descriptions request a few runtime environments.
MAX_RESOURCES = 1000
_MANAGER = "other.GLUE2.Computing.Manager"
_SHARE = "other.GLUE2.Computing.Share"
_ENVIRONMENT = "other.GLUE2.ExecutionEnvironment"
_SOFTWARE = "other.GLUE2.ApplicationEnvironment.Software"
_GLUE1_SOFTWARE = "other.GlueHostApplicationSoftwareRunTimeEnvironment"
_MIB = 1 << 20
_MAX_DIGITS = 18
_DIRECTIONS = {"inbound": ["In"], "outbound": ["Out"], "inoutbound": ["In", "Out"]}
_GPU_COPROCESSORS = (GPU, "CUDA", "OPENCL")
_UNMATCHED_RESOURCES = ("ParallelEnvironment", "RemoteSessionAccess", "NetworkInfo", "Benchmark")


def read_adl(description: bytes, source: str, context: EvaluationContext) -> Job:
    """Read the ActivityDescription in `description`. Errors name `source`, and warnings go to `context`."""
    root = _parse_xml(description, source)
    if root.getroottree().docinfo.doctype or _get_name(root) != "ActivityDescription":
        raise UserError(f"{source}: expected an ADL ActivityDescription, with no DOCTYPE")
    resources = root.findall("{*}Resources/*")
    if len(resources) > MAX_RESOURCES:
        raise UserError(f"{source}: Resources may have at most {MAX_RESOURCES} elements")
    translator = _ResourceTranslator(root, source, context)
    clauses = [parse_expression(text, source) for element in resources for text in translator.format_clauses(element)]
    if len(clauses) > 1:
        return Job({"requirements": Operation("&&", tuple(clauses))})
    return Job({"requirements": clauses[0] if clauses else make_literal(True)})


def _parse_xml(description: bytes, source: str) -> etree._Element:
    # XML allows nothing before its declaration. Moving the white space keeps the line numbers.
    description = re.sub(rb"\A(\s+)(<\?xml[^>]*>)", rb"\2\1", description)
    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
    try:
        return etree.fromstring(description, parser)
    except etree.XMLSyntaxError as error:
        line, column = error.position
        excerpt = b"".join(description.splitlines()[line - 1 : line])[:160].decode(errors="replace")
        cause = escape_unprintable(error.msg.partition(", line ")[0])
        raise UserError(f"{source}:{line}:{column}: {cause}\n    {escape_unprintable(excerpt)}") from None


def _get_name(element: etree._Element) -> str:
    return str(element.tag).rpartition("}")[2]


def _get_text(element: etree._Element, child_name: str = "") -> str:
    text = element.findtext("{*}" + child_name) if child_name else element.text
    return (text or "").strip()


def _is_true(text: str | None) -> bool:
    return (text or "").strip().lower() in ("true", "1")


def _divide_rounding_up(dividend: int, divisor: int) -> int:
    return (dividend + divisor - 1) // divisor


class _ResourceTranslator:
    """Text from the job enters a clause only as a quoted literal."""

    def __init__(self, root: etree._Element, source: str, context: EvaluationContext) -> None:
        self._source = source
        self._context = context
        slots = root.find("{*}Resources/{*}SlotRequirement/{*}NumberOfSlots")
        self._slot_count = 1 if slots is None else max(1, self._parse_number(slots))

    def _format_message(self, element: etree._Element, predicate: str) -> str:
        return f"{self._source}:{element.sourceline}: {_get_name(element)[:80]} {predicate}"

    def _parse_number(self, element: etree._Element) -> int:
        text = _get_text(element).removeprefix("+")
        if not (text.isascii() and text.isdigit() and len(text) <= _MAX_DIGITS):
            raise UserError(self._format_message(element, f"must be a whole number, not {text[:40]!r}"))
        return int(text)

    def _parse_mebibytes(self, element: etree._Element) -> int:
        return _divide_rounding_up(self._parse_number(element), _MIB)

    def format_clauses(self, element: etree._Element) -> Iterator[str]:
        """Yield the clauses for `element`, a child of `Resources`."""
        match _get_name(element):
            case "OperatingSystem":
                for field in ("Name", "Family", "Version"):
                    yield f'({_ENVIRONMENT}.OS{field} ?: "") == {make_literal(_get_text(element, field))}'
            case "Platform":
                yield f"{_ENVIRONMENT}.Platform == {make_literal(_get_text(element))}"
            case "RuntimeEnvironment":
                software = "-".join(filter(None, [_get_text(element, "Name"), _get_text(element, "Version")]))
                yield f"member({make_literal(software)}, size({_SOFTWARE} ?: {{}}) ? {_SOFTWARE} : {_GLUE1_SOFTWARE})"
            case "NodeAccess":
                if _get_text(element).lower() not in _DIRECTIONS:
                    raise UserError(self._format_message(element, f"must be one of {', '.join(_DIRECTIONS)}"))
                for direction in _DIRECTIONS[_get_text(element).lower()]:
                    yield f"{_ENVIRONMENT}.Connectivity{direction} ?: other.GlueHostNetworkAdapter{direction}boundIP"
            case "IndividualPhysicalMemory":
                yield f"other.MaxJobMemory >= {self._parse_mebibytes(element)}"
            case "IndividualVirtualMemory":
                yield f"{_SHARE}.MaxVirtualMemory >= {self._parse_mebibytes(element)}"
            case "DiskSpaceRequirement":
                # `min` skips undefined items, and is undefined if all of them are.
                gigabytes = f"min({{{_SHARE}.MaxDiskSpace, {_MANAGER}.WorkingAreaFree}})"
                yield f"1024 * {gigabytes} >= {self._parse_mebibytes(element)}"
            case "SlotRequirement":
                yield from self._format_slot_clauses(element)
            case "Coprocessor":
                yield from self._format_coprocessor_clauses(element)
            case "QueueName":
                queue_name = f"({_SHARE}.MappingQueue ?: {_SHARE}.Name ?: other.QueueName)"
                yield f"{queue_name} == {make_literal(_get_text(element))}"
            case "IndividualCPUTime":
                yield format_limit_clause("MaxJobCPUTime", self._parse_number(element))
            case "TotalCPUTime":
                seconds_per_slot = _divide_rounding_up(self._parse_number(element), self._slot_count)
                yield format_limit_clause("MaxJobCPUTime", seconds_per_slot)
                yield f"({_SHARE}.MinCPUTime ?: 0) <= {seconds_per_slot}"
            case "WallTime":
                yield format_limit_clause("MaxJobWallTime", self._parse_number(element))
            case name if name in _UNMATCHED_RESOURCES:
                self._context.add_warning(self._format_message(element, "is not matched"))
            case _:
                raise UserError(self._format_message(element, "is not an ADL resource"))

    def _format_slot_clauses(self, element: etree._Element) -> Iterator[str]:
        is_on_one_node = False
        for child in element:
            if _get_name(child) == "SlotsPerHost":
                uses_all_slots = _is_true(child.get("useNumberOfSlots"))
                cores = self._slot_count if uses_all_slots else self._parse_number(child)
                is_on_one_node = cores >= self._slot_count
                yield format_cores_clause(cores)
            elif _get_name(child) != "NumberOfSlots":
                self._context.add_warning(self._format_message(child, "is not matched"))
        if not is_on_one_node:
            total_slots = f"{_MANAGER}.TotalSlots ?: other.GlueCEInfoTotalCPUs"
            yield f"min({{{total_slots}, other.MaxJobSlots}}) >= {self._slot_count}"

    def _format_coprocessor_clauses(self, element: etree._Element) -> Iterator[str]:
        coprocessor = _get_text(element).upper()
        if _is_true(element.get("optional")):
            self._context.add_warning(self._format_message(element, "is optional, so it is not matched"))
            return
        yield from format_accelerator_clauses(GPU if coprocessor in _GPU_COPROCESSORS else coprocessor, count=1)
        if coprocessor == "CUDA":
            yield 'anyMatch(other.Accelerators, regexp("nvidia", target.Vendor ?: "nvidia", "i"))'
