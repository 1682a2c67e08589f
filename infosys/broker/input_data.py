"""The input files of a job, and the cost of reading them at a CE."""

from typing import NamedTuple

from infosys.broker.catalogue import File, Replica
from infosys.broker.classad.compiler import ExpressionCompiler
from infosys.broker.classad.context import EvaluationContext
from infosys.broker.classad.syntax_tree import Name
from infosys.broker.classad.values import Record
from infosys.broker.job import Job, get_list_items
from infosys.broker.policy import Policy
from infosys.errors import UserError, escape_unprintable

# Sums are rounded to this many decimals, so that mathematically equal sums compare equal.
SUM_DECIMALS = 9


class InputFragment(NamedTuple):
    file_name: str
    number: int  # its index in the file
    replicas: tuple[Replica, ...]
    hosts: frozenset[str]
    file_fraction: float  # of the bytes of the file
    job_fraction: float  # of the bytes of all input files
    remote_factor: float


class InputData:
    def __init__(self, job: Job, protocols: frozenset[str], policy: Policy, context: EvaluationContext) -> None:
        """Look up the input files of `job`, which supports `protocols`, in the catalogue of `policy`."""
        self.file_names = _get_file_names(job, context)
        if self.file_names and not protocols:
            raise UserError('input data needs a DataAccessProtocol, such as {"gsiftp", "https"}')
        files = _resolve_files(self.file_names, policy, context)
        file_sizes = {name: sum(fragment.size for fragment in file.fragments) for name, file in files.items()}
        total_size = sum(file_sizes.values())
        settings = policy.settings
        self.fragments: list[InputFragment] = []
        self.hosts: set[str] = set()
        for name, file in files.items():
            context.check_deadline()
            fragment_hosts = [frozenset([replica.host for replica in fragment.replicas]) for fragment in file.fragments]
            file_hosts = frozenset[str]().union(*fragment_hosts)
            remote_factor = settings.remote_factor_one_host if len(file_hosts) == 1 else settings.remote_factor_spread
            self.hosts |= file_hosts
            self.fragments += [
                InputFragment(
                    file_name=name,
                    number=number,
                    replicas=fragment.replicas,
                    hosts=fragment_hosts[number],
                    file_fraction=fragment.size / file_sizes[name],
                    job_fraction=fragment.size / total_size,
                    remote_factor=remote_factor,
                )
                for number, fragment in enumerate(file.fragments)
            ]

    def compute_cost(self, local_hosts: frozenset[str]) -> float:
        """Return `other.DataAccessCost` at a CE to which `local_hosts` are local."""
        total = 0.0
        for fragment in self.fragments:
            total += fragment.job_fraction * (1 if fragment.hosts & local_hosts else fragment.remote_factor)
        return round(total, SUM_DECIMALS)

    def count_local_files(self, local_hosts: frozenset[str]) -> float:
        """Return how many input files are on `local_hosts`. A file in fragments counts by its local fraction."""
        fractions = (fragment.file_fraction for fragment in self.fragments if fragment.hosts & local_hosts)
        return round(sum(fractions), SUM_DECIMALS)


def _get_file_names(job: Job, context: EvaluationContext) -> tuple[str, ...]:
    has_input_data = "inputdata" in job.attributes
    has_data_requirements = "datarequirements" in job.attributes
    if has_input_data and has_data_requirements:
        raise UserError("InputData and DataRequirements cannot both be given")
    if not has_input_data and not has_data_requirements:
        return ()
    compiler = ExpressionCompiler(job.attributes, context)
    if has_input_data:
        return get_list_items(compiler.compile(Name("InputData")).value, "InputData")
    records = get_list_items(compiler.compile(Name("DataRequirements")).value, "DataRequirements", Record)
    return tuple(name for record in records for name in get_list_items(record["inputdata"], "InputData"))


def _resolve_files(names: tuple[str, ...], policy: Policy, context: EvaluationContext) -> dict[str, File]:
    """Return the files that have a replica of every fragment, each under the first of `names` that refers to it."""
    if policy.catalogue is None:
        return {}
    files_by_identity: dict[int, tuple[str, File]] = {}
    for name in names:
        file = policy.catalogue.get(name)
        if file and all(fragment.replicas for fragment in file.fragments):
            files_by_identity.setdefault(id(file), (name, file))
        else:
            context.add_warning(f"{escape_unprintable(name[:200])} has no replica in the catalogue, and is ignored")
    return dict(files_by_identity.values())
