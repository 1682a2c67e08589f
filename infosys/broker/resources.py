"""Translates resource requests into ClassAd clauses on the limits that the queue model computes."""

import math
from collections.abc import Iterator

from infosys.broker.classad.compiler import ExpressionCompiler
from infosys.broker.classad.context import EvaluationContext
from infosys.broker.classad.syntax_tree import make_literal
from infosys.broker.job import Job, get_typed_attribute
from infosys.errors import UserError
from infosys.glue.compute.model import GPU

_JOB_TYPES = ("normal", "mpich", "parametric", "interactive")
# Attributes by which jobs for CREAM, DIRAC or HTCondor request resources, and which have no effect here.
_UNMATCHED_ATTRIBUTES = {
    name.lower(): name
    for name in (
        "BatchSystem",
        "CERequirements",
        "CPUTime",
        "GPUMode",
        "MaxCPUTime",
        "MaxWallTime",
        "Memory",
        "MinNumberOfProcessors",
        "NumberOfProcessors",
        "Platform",
        "QueueName",
        "RequestCpus",
        "RequestDisk",
        "RequestGPUs",
        "RequestMemory",
        "Tags",
        "WallTime",
    )
}


def format_cores_clause(cores: int) -> str:
    """Return the clause for `cores` cores on one node. Any node has at least one."""
    return f"(other.MaxJobCores ?: 1) >= {cores}"


def format_limit_clause(limit_attribute: str, amount: int) -> str:
    """Return the clause that `amount` is within `limit_attribute`, which is undefined if there is no limit."""
    return f"(other.{limit_attribute} ?: {amount}) >= {amount}"


def format_accelerator_clauses(accelerator_type: str, count: int, model: str | None = None) -> Iterator[str]:
    """Yield the clauses for `count` devices of `accelerator_type` on one node, all of `model` if it is given."""
    if accelerator_type == GPU:
        yield f"other.MaxJobGPUs >= {count}"
        if not model:
            return
    condition = f"target.Type == {make_literal(accelerator_type)} && target.Numbers >= {count}"
    if model:
        condition += f" && target.Model == {make_literal(model)}"
    yield f"anyMatch(other.Accelerators, {condition})"


def format_jdl_clauses(compiler: ExpressionCompiler, context: EvaluationContext) -> Iterator[str]:
    """Yield the clauses for the resource attributes of the job of `compiler`, and add warnings to `context`.

    Raise UserError if an attribute is invalid.
    """
    job_type = get_typed_attribute(compiler, "JobType", str) or "Normal"
    if job_type.lower() not in _JOB_TYPES:
        raise UserError(f"JobType must be Normal, MPICH, Parametric or Interactive, not {job_type[:80]!r}")
    if job_type.lower() == "interactive":
        yield "other.GlueHostNetworkAdapterOutboundIP"
    cpu_count = _get_count(compiler, "CpuNumber") or _get_count(compiler, "NodeNumber")
    cores_per_host = _get_count(compiler, "SMPGranularity")
    host_count = _get_count(compiler, "HostNumber")
    if get_typed_attribute(compiler, "WholeNodes", bool):
        context.add_warning("WholeNodes is not matched, because GLUE does not publish which queues give whole nodes")
    elif host_count:
        if cores_per_host:
            raise UserError("SMPGranularity and HostNumber can be combined only with WholeNodes = true")
        if cpu_count:
            cores_per_host = math.ceil(cpu_count / host_count)
        else:
            context.add_warning("HostNumber is not matched without CpuNumber")
    if cpu_count:
        yield f"other.GlueCEInfoTotalCPUs >= {cpu_count}"
        yield format_limit_clause("MaxJobSlots", cpu_count)
    if cores_per_host:
        yield format_cores_clause(cores_per_host)
    gpu_model = get_typed_attribute(compiler, "GPUModel", str)
    gpu_count = _get_count(compiler, "GPUNumber", minimum=0)
    if gpu_count or (gpu_model and gpu_count is None):
        yield from format_accelerator_clauses(GPU, gpu_count or 1, gpu_model)
    mic_count = _get_count(compiler, "MICNumber", minimum=0)
    if mic_count:
        yield from format_accelerator_clauses("MIC", mic_count)


def _get_count(compiler: ExpressionCompiler, name: str, minimum: int = 1) -> int | None:
    count: int | None = get_typed_attribute(compiler, name, int)
    if count is not None and count < minimum:
        raise UserError(f"{name} must be at least {minimum}, not {count}")
    return count


def find_unmatched_requests(job: Job, used_names: set[str]) -> list[str]:
    """Return a warning for each resource attribute of `job` that has no effect, given its lowercase `used_names`."""
    names = sorted((_UNMATCHED_ATTRIBUTES.keys() & job.attributes.keys()) - used_names)
    return [f"{_UNMATCHED_ATTRIBUTES[name]} is not matched; state it in Requirements" for name in names]
