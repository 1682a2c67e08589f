"""Matching and planning on the generated grid, against HTCondor's ClassAd library. Every job is different."""

import argparse
import random
import tempfile
from pathlib import Path

from infosys.broker import Options, Policy, candidates, match
from infosys.broker.policy import DEFAULT_RANK
from infosys.config.settings import Matchmaking
from infosys.directory.loading import Loader
from infosys.directory.view import finish
from tests.bench.htcondor_matching import BenchmarkJob, build_classads, measure_call, print_comparison, run_infosys_jobs
from tests.bench.make_grid import COUNTRIES, VOS, write_grid

JOB_VOS = VOS[:10]


def generate_typical_job(rng, vo):
    """Nine clauses, with two patterns and two memberships, and a rank like that of a pilot factory."""
    tags = "other.GlueHostApplicationSoftwareRunTimeEnvironment"
    requirements = f"""other.GlueHostNetworkAdapterOutboundIP && member("GLITE-3_2_0", {tags})
        && other.GlueCEPolicyMaxCPUTime >= {rng.randint(60, 1400)}
        && other.GlueCEPolicyMaxWallClockTime >= {rng.randint(60, 1400)}
        && other.GlueHostMainMemoryRAMSize >= {rng.randint(2000, 60_000)}
        && other.GlueHostBenchmarkSI00 > {rng.randint(1000, 2500)}
        && !regexp("site0{rng.randrange(350):03}", other.GlueCEUniqueID)
        && regexp("[.]({"|".join(rng.sample(COUNTRIES, 7))})[.]example", other.GlueCEUniqueID)
        && member("VO-{vo}-app{rng.randrange(5)}", {tags})"""
    rank = f"""other.GlueCEStateWaitingJobs == 0
        ? other.GlueCEStateFreeCPUs * {rng.randint(5, 500)} / other.GlueCEInfoTotalCPUs
        : -other.GlueCEStateWaitingJobs * {rng.randint(2, 9)} / (other.GlueCEStateRunningJobs + 1) - 1"""
    return BenchmarkJob(vo, requirements, rank)


def generate_plain_job(rng, vo):
    """One clause that nearly all candidates pass, and the default rank."""
    return BenchmarkJob(vo, f"other.GlueCEPolicyMaxCPUTime > {rng.randint(11, 119)}", DEFAULT_RANK)


def write_catalogue(path, grid, file_count, rng):
    hosts = sorted({host for row in grid.rows for host in row["gluecesebindgroupseuniqueid"].items})
    lines = ["files:"]
    for number in range(file_count):
        urls = ", ".join(f'"srm://{host}/f{number}"' for host in rng.sample(hosts, rng.randint(1, 3)))
        lines.append(f"  lfn:/f{number}: [{urls}]")
    path.write_text("\n".join(lines))


def measure_planning(grid, directory, job_count, rng):
    write_catalogue(directory / "replicas.yaml", grid, job_count, rng)
    seconds, policy = measure_call(Policy, Matchmaking(catalogue=directory / "replicas.yaml"))
    print(f"reading a catalogue of {job_count} files: {seconds:.2f} s")
    typical_job = generate_typical_job(rng, "atlas")
    typical = f"Requirements = {typical_job.requirements}; Rank = {typical_job.rank};"
    by_cost = "Rank = other.DataAccessCost;"

    def generate_input(file_count):
        return "InputData = {" + ", ".join(f'"lfn:/f{rng.randrange(job_count)}"' for _ in range(file_count)) + "};"

    def generate_requirements():
        return f"Requirements = other.GlueHostBenchmarkSI00 > {rng.randrange(200)}0"

    for label, common_text, generate_node_text in [
        ("no input", "", lambda: ""),
        ("200 different requirements", "", generate_requirements),
        ("a file each", typical, lambda: generate_input(1)),
        ("a file each, ranked by access cost", by_cost, lambda: generate_input(1)),
        ("three files each, ranked by access cost", by_cost, lambda: generate_input(3)),
    ]:
        nodes = ",\n".join(f'[Executable = "a"; Arguments = "{n}"; {generate_node_text()}]' for n in range(job_count))
        text = f'Type = "Collection"; DataAccessProtocol = {{"https"}}; {common_text} Nodes = {{{nodes}}};'
        seconds, report = measure_call(match, text, grid, Options(vo="atlas", plan=True), policy)
        ce_count = len({job.match.id for job in report.plan.jobs})
        print(f"planning {len(report.plan.jobs)} jobs, {label}: {seconds:.2f} s, on {ce_count} CEs")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, default=350)
    parser.add_argument("--jobs", type=int, default=25)
    parser.add_argument("--planned", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    rng = random.Random(arguments.seed)
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        write_grid(directory, arguments.sites, arguments.seed)
        loader = Loader()
        loader.add_path(directory)
        seconds, grid = measure_call(finish, candidates(loader.directory.view()))
        print(f"{len(grid.rows)} candidates from {arguments.sites} sites, built in {seconds:.2f} s")
        seconds, _ = measure_call(match, "Rank = 1", grid, Options(vo="ops"))
        print(f"the first match: {seconds * 1000:.0f} ms")
        jobs_by_label = {
            label: [generate_job(rng, rng.choice(JOB_VOS)) for _ in range(arguments.jobs)]
            for label, generate_job in [("typical job", generate_typical_job), ("plain job", generate_plain_job)]
        }
        runs_by_label = {label: run_infosys_jobs(grid, jobs) for label, jobs in jobs_by_label.items()}
        measure_planning(grid, directory, arguments.planned, rng)
    seconds, ads = measure_call(build_classads, grid, JOB_VOS)
    print(f"converting the candidates to ClassAds: {seconds:.1f} s, not counted below")
    for label, jobs in jobs_by_label.items():
        print_comparison(label, ads, jobs, runs_by_label[label])


if __name__ == "__main__":
    main()
