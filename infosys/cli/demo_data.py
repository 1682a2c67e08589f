"""The demo's grid. Its sites, nodes and jobs are synthetic, and the product's own publishers describe them."""

import io
import math
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from infosys.config.settings import SiteSettings
from infosys.providers import batch
from infosys.providers.batch.model import Cluster, Job, Limits, Node, Queue
from infosys.providers.batch.settings import Endpoint, Workers
from infosys.sources.self_description import build_site_ldif
from infosys.sources.spec import (
    Precedence,
    Sink,
    SourceContext,
    SourceError,
    SourceErrorCode,
    SourceSpec,
    SourceType,
    build_ldif_output,
)

PERIOD_SECONDS = 3
_LOAD_CYCLE_SECONDS = 240
_LOAD_AMPLITUDE = 0.25
_TASKS_PER_JOB = 20
_MEMORY_MB_PER_CPU = 4096
_GPUS_PER_NODE = 4
_HOUR = 3600
_WALL_SECONDS = {"short": 2 * _HOUR, "long": 72 * _HOUR, "gpu": 24 * _HOUR}
_VO_WEIGHTS = {"particle": 30, "astro": 18, "genome": 12, "climate": 10, "neuro": 6, "quake": 4, "lingua": 2, "ops": 1}


class _DemoSite(NamedTuple):
    label: str
    batch_system: str
    node_count: int
    cpus_per_node: int
    queue_names: str  # separated by spaces
    vo_names: str  # likewise
    jobs_per_slot: float  # on average
    defect: Literal["invalid value", "outage"] | None = None

    @property
    def name(self) -> str:
        return f"DEMO-{self.label}"


_SITES = (
    _DemoSite("ALDER", "slurm", 96, 64, "short long gpu", "particle astro genome climate neuro ops", 1.1),
    _DemoSite("BIRCH", "htcondor", 140, 32, "short long", "particle astro quake ops", 1.3),
    _DemoSite("CEDAR", "slurm", 64, 64, "short long gpu", "astro genome climate lingua ops", 0.65),
    _DemoSite("HAZEL", "openpbs", 60, 48, "short long", "particle climate quake ops", 1.15, "invalid value"),
    _DemoSite("LARCH", "lsf", 48, 48, "long gpu", "particle genome neuro ops", 0.7),
    _DemoSite("MAPLE", "gridengine", 50, 32, "short long", "astro genome lingua ops", 1.2, "outage"),
    _DemoSite("ROWAN", "torque", 40, 24, "short long", "particle astro climate ops", 1.4),
    _DemoSite("WILLOW", "slurm", 24, 32, "short", "astro neuro quake lingua ops", 0.6),
)


def build_source_specs() -> list[SourceSpec]:
    """Return a source for each site of the demo."""
    return [
        SourceSpec(
            name=f"site/{site.name}",
            source_type=SourceType.SITE,
            feed=_DemoFeed(site),
            rank=(Precedence.REMOTE, index),
            period_seconds=PERIOD_SECONDS,
            hold_seconds=365 * 24 * _HOUR,
        )
        for index, site in enumerate(_SITES)
    ]


@dataclass
class _DemoFeed:
    site: _DemoSite
    has_published: bool = False
    origin = "infosys demo"

    async def run(self, context: SourceContext, sink: Sink) -> None:
        is_failing = self.site.defect == "outage"
        # The failing site publishes once, so that it has entries to hold.
        if not (is_failing and self.has_published):
            await sink.publish_output(build_ldif_output(_build_ldif(self.site, int(context.reactor.seconds()))))
            self.has_published = True
        if is_failing:
            raise SourceError("cannot connect", "a simulated outage", code=SourceErrorCode.CONNECTION_FAILED)


def _generate_jobs(site: _DemoSite, now: int) -> Iterator[Job]:
    """The load follows a sine wave, with another phase at each site. Jobs beyond the slot count wait."""
    slot_count = site.node_count * site.cpus_per_node
    phase = random.Random(site.label).uniform(0, math.tau)
    load_factor = 1 + _LOAD_AMPLITUDE * math.sin(math.tau * now / _LOAD_CYCLE_SECONDS + phase)
    requested_slots = slot_count * site.jobs_per_slot * load_factor
    weights = {
        (queue, vo): _VO_WEIGHTS[vo] * math.sqrt(_WALL_SECONDS[queue]) * random.uniform(0.9, 1.1)
        for queue in site.queue_names.split()
        for vo in site.vo_names.split()
    }
    total_weight = sum(weights.values())
    for (queue, vo), weight in weights.items():
        fraction = weight / total_weight
        running_count = int(min(requested_slots, slot_count) * fraction)
        for first_task in range(0, running_count, _TASKS_PER_JOB):
            start_time = now - random.randrange(1, _WALL_SECONDS[queue] // 2)
            task_count = min(_TASKS_PER_JOB, running_count - first_task)
            yield Job("running", (queue,), f"{vo}001", vo, since=start_time, tasks=task_count)
        waiting_count = int((requested_slots - slot_count) * fraction)
        if waiting_count > 0:
            yield Job("waiting", (queue,), f"{vo}001", vo, since=now - waiting_count, tasks=waiting_count)


def _build_cluster(site: _DemoSite, now: int) -> Cluster:
    jobs = list(_generate_jobs(site, now))
    unplaced_tasks = sum(job.tasks for job in jobs if job.state == "running")
    memory_mb = _MEMORY_MB_PER_CPU * site.cpus_per_node
    nodes = []
    for index in range(site.node_count):
        used_cpus = min(unplaced_tasks, site.cpus_per_node)
        unplaced_tasks -= used_cpus
        nodes.append(Node(f"node{index}", site.cpus_per_node, used_cpus, sockets=2, memory=memory_mb))
    queues = [Queue(name, limits=Limits(max_wall=_WALL_SECONDS[name])) for name in site.queue_names.split()]
    if "gpu" in site.queue_names.split():
        for node in nodes:
            node.gpus = _GPUS_PER_NODE
            node.gpu_model = "a100"
        for queue in queues:
            queue.limits.max_gpus = _GPUS_PER_NODE if queue.name == "gpu" else 0
    return Cluster("1.0", queues, nodes, jobs)


def _build_ldif(site: _DemoSite, now: int) -> bytes:
    """Return the entries of `site`, with the DNs that they have at a top BDII."""
    domain = f"{site.label.lower()}.example"
    site_settings = SiteSettings(
        name=site.name,
        description="A synthetic site of infosys demo",
        web=f"https://{domain}/",
        place="Nowhere",
        email=f"grid@{domain}",
    )
    site_ldif = build_site_ldif(site_settings, now) + _build_ce_ldif(site, domain, now).encode()
    top_ldif = site_ldif.replace(b",o=grid\n", b",Mds-Vo-name=local,o=grid\n")
    return top_ldif.replace(b",o=glue\n", b",GLUE2GroupID=grid,o=glue\n")


def _build_ce_ldif(site: _DemoSite, domain: str, now: int) -> str:
    """Return the entries of the CE of `site`, with the DNs that they have at a site BDII."""
    settings = batch.Settings(
        system=site.batch_system,
        host=f"ce.{domain}",
        site=site.name,
        endpoints=[Endpoint("arc", version="6.20")],
        vos={vo: [vo] for vo in site.vo_names.split()},
        workers=Workers("x86_64", "AlmaLinux", "9.4"),
        benchmarks={"hep-spec06": 14},
        publish=["glue1", "glue2"],
    )
    stream = io.StringIO()
    batch.write(stream, batch.summarise(_build_cluster(site, now), settings, now), settings)
    ldif = stream.getvalue()
    if site.defect == "invalid value":
        ldif = re.sub(r"(?m)^(GlueHostMainMemoryVirtualSize): \d+", r"\1: 192 GB", ldif)
    ldif = ldif.replace("Mds-Vo-name=resource,o=grid\n", f"Mds-Vo-name={site.name},o=grid\n")
    return ldif.replace("GLUE2GroupID=resource,o=glue\n", f"GLUE2GroupID=resource,GLUE2DomainID={site.name},o=glue\n")
