"""`infosys match`: lists the queues that can run a job, and explains why the others cannot."""

import sys
from pathlib import Path
from typing import Any

import click
import msgspec

from infosys import yamlfile
from infosys.broker import Options
from infosys.broker.job import MAX_JOBS
from infosys.cli.output.json_text import format_json
from infosys.cli.output.match import format_report, format_warnings
from infosys.cli.output.progress import show_progress
from infosys.cli.source_options import PATH_TYPE, add_source_options, reduce_garbage_collection
from infosys.client.data_source import DataSource
from infosys.client.match import JobDescription, request_match
from infosys.config.settings import Matchmaking, Settings


@click.command("match")
@click.argument("job_path", metavar="FILE", type=click.Path(path_type=Path, allow_dash=True))
@add_source_options()
@click.option("--vo", metavar="VO", help="Default: the job's VirtualOrganisation, else the FQAN's.")
@click.option("--fqan", metavar="FQAN", help="Group and role, such as /atlas/Role=production.")
@click.option("--dn", metavar="DN", help="The user's certificate subject.")
@click.option("--explain", is_flag=True, help="Show how many candidates each clause removed.")
@click.option("--ce", metavar="ID", help="Show which clauses fail for the CEs with this in their id.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="List only the best N for each job.")
@click.option("--plan", is_flag=True, help="Choose one CE for each job, spreading them over their input's replicas.")
@click.option("--copies", type=click.IntRange(1, MAX_JOBS), metavar="N", help="Plan N copies of each job.")
@click.option("--catalogue", type=PATH_TYPE, help="The replica catalogue.")
@click.option("-c", "--config", type=PATH_TYPE, help="A node's YAML file, for its matchmaking section.")
@click.option("--seed", type=int, metavar="N", help="Make the pick and random() repeatable.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(
    job_path: Path,
    url: str | None,
    ldif_paths: tuple[Path, ...],
    catalogue: Path | None,
    config: Path | None,
    as_json: bool,
    **match_options: Any,
) -> None:
    """List the queues that can run a JDL or ADL job, best first.

    Nothing is submitted. If nothing matches, stderr gives the reason, and the exit status is still 0.

    \b
    Examples:
      infosys match job.jdl --vo atlas --url http://localhost:8135
      infosys match job.jdl --vo atlas --url ldap://bdii.example.org:2170 --explain
      infosys match jobs.jdl --ldif grid/ --catalogue replicas.yaml --plan
    """
    settings = yamlfile.load_file(config, Settings).matchmaking if config else Matchmaking()
    if catalogue:
        settings = msgspec.structs.replace(settings, catalogue=catalogue)
    description = JobDescription.from_file(job_path)
    source = DataSource.from_options(url, ldif_paths)
    reduce_garbage_collection()
    with show_progress(f"matching against {source}"):
        report = request_match(description, Options(**match_options), source, settings)
    if as_json:
        print(format_json(report))
    else:
        for line in format_report(report):
            print(line)
    sys.stdout.flush()
    for line in format_warnings(report):
        print(line, file=sys.stderr)
