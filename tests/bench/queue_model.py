"""How the queue model scales from 350 to 3,500 sites, in CPU time.

The sites are those of the property test: mixed GLUE versions, several CEs and node types, but no storage and few VOs,
so that 3,500 of them fit in memory. `match --sites N` uses full-size sites.
"""

import random
import time

from infosys.broker import candidates
from infosys.directory.entry_parser import EntryParser
from infosys.directory.loading import Loader
from infosys.directory.view import finish
from infosys.glue.compute import build_queue_model
from infosys.glue.queue_list import list_queues
from infosys.glue.queue_record import QueueQuery
from infosys.glue.site import group_by_site
from tests.bench.htcondor_matching import BenchmarkJob, build_classads, measure_call, print_comparison, run_infosys_jobs
from tests.queue_model.random_grid import VOS, format_services, generate_site

SITE_COUNTS = (350, 3500)
JOB_COUNT = 15


def build_model(view):
    return finish(build_queue_model(finish(group_by_site(view))))


def generate_job(rng):
    requirements = f"""other.GlueHostMainMemoryRAMSize >= {rng.randint(1000, 60_000)}
        && other.GlueCEPolicyMaxObtainableWallClockTime >= {rng.randint(30, 1400)}"""
    return BenchmarkJob(rng.choice(VOS), requirements, f"other.GlueHostArchitectureSMPSize * {rng.randint(1, 99)}")


def replace_first_site(loader, rng):
    """Publish new data for the first site, and return the seconds to rebuild and the rebuilt sites."""
    directory = loader.directory
    previous_queues = set(build_model(directory.view()).values())
    layer = next(layer for layer in directory.tree.get_layers() if layer.name == "site0")
    text = format_services(generate_site(rng, "site0")).encode()
    directory.tree.update(layer, 1, list(filter(None, EntryParser(directory.schema).parse_ldif(text))))
    seconds, _ = measure_call(finish, candidates(directory.view()))
    model = build_model(directory.view())
    return seconds, [site.name for site, queues in model.items() if queues not in previous_queues]


def measure_grid(site_count):
    rng = random.Random(1)
    loader = Loader()
    for number in range(site_count):
        loader.add_ldif(f"site{number}", format_services(generate_site(rng, f"site{number}")).encode())
    view = loader.directory.view()
    model_seconds, model = measure_call(build_model, view)
    candidate_seconds, grid = measure_call(finish, candidates(view))
    list_seconds, records = measure_call(finish, list_queues(list(model), QueueQuery(), time.time()))
    print(f"{site_count} sites, {len(records)} queues, {len(grid.rows)} candidates")
    for label, seconds in ("model", model_seconds), ("candidates", candidate_seconds), ("queue list", list_seconds):
        print(f"  {label}: {seconds:.2f} s, {seconds / site_count * 1e6:.0f} microseconds a site")
    jobs = [generate_job(rng) for _ in range(JOB_COUNT)]
    infosys_runs = run_infosys_jobs(grid, jobs)
    print_comparison("  match", build_classads(grid, VOS), jobs, infosys_runs)
    seconds, rebuilt_sites = replace_first_site(loader, rng)
    assert rebuilt_sites == ["site0"]
    print(f"  after a change of one site: 1 site rebuilt, candidates ready in {seconds * 1000:.0f} ms")


def main():
    for site_count in SITE_COUNTS:
        measure_grid(site_count)


if __name__ == "__main__":
    main()
