"""The compiled form of a job: every clause that a candidate must pass, and the rank."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import compress
from typing import NamedTuple

from infosys.broker.candidate import Candidate, Candidates, CloseStorage
from infosys.broker.classad import operators, syntax_tree
from infosys.broker.classad.compiled import RANDOM, CompiledExpression, Converter
from infosys.broker.classad.compiler import ExpressionCompiler
from infosys.broker.classad.context import EvaluationContext
from infosys.broker.classad.parser import parse_expression
from infosys.broker.classad.syntax_tree import Expression, make_literal
from infosys.broker.classad.values import NUMBER_TYPES, UNDEFINED, Record, Value, to_condition
from infosys.broker.job import COST_ATTRIBUTE, Job, get_list_items, get_typed_attribute, negate_plain_cost
from infosys.broker.policy import Options, Policy
from infosys.broker.resources import find_unmatched_requests, format_jdl_clauses
from infosys.errors import UserError
from infosys.glue.access_rules import AccessPolicy, User
from infosys.glue.compute.model import Availability

# Enough for one result for each VO of a large grid, or for the distinct requirements of a collection's nodes.
MAX_CACHED_RESULTS = 512
_MAX_CACHE_KEY_CHARACTERS = 4096

type Rank = int | float
type RankedCandidate = tuple[Rank, Candidate]
type CostFunction = Callable[[CloseStorage], Value]


class Clause(NamedTuple):
    origin: str  # site, default, parallel, job or rank
    expression: Expression
    compiled: CompiledExpression


class _Resolvers:
    """Computes the attributes of a candidate that depend on the job or on the time."""

    def __init__(self, user: User, now: float) -> None:
        self._user = user
        self._now = now
        self.get_cost: CostFunction = _get_no_cost

    def get_converters(self) -> dict[str, Converter]:
        return {
            "authorized": self._resolve_authorized,
            "available": self._resolve_available,
            "unavailablereason": self._resolve_reason,
            "storage": self._resolve_storage,
            COST_ATTRIBUTE: self._resolve_cost,
        }

    def _resolve_authorized(self, policy: Value) -> Value:
        return policy.admits_user(self._user) if isinstance(policy, AccessPolicy) else UNDEFINED

    def _resolve_available(self, availability: Value) -> Value:
        return availability.get_reason(self._now) is None if isinstance(availability, Availability) else UNDEFINED

    def _resolve_reason(self, availability: Value) -> Value:
        reason = availability.get_reason(self._now) if isinstance(availability, Availability) else None
        return reason or UNDEFINED

    def _resolve_storage(self, storage: Value) -> Value:
        return Record(closeses=operators.get_item(storage, self._user.vo))

    def _resolve_cost(self, storage: Value) -> Value:
        return self.get_cost(storage) if isinstance(storage, CloseStorage) else UNDEFINED


def _get_no_cost(storage: CloseStorage) -> Value:
    return UNDEFINED


class CompiledJob:
    """Serves every job that has the same values as the original for the attributes in `referenced_names`.

    Such jobs may differ in their input files, so each use starts with `set_cost_function`.
    """

    def __init__(
        self, job: Job, candidates: Candidates, policy: Policy, options: Options, context: EvaluationContext
    ) -> None:
        self.candidates = candidates
        self.context = context
        settings = ExpressionCompiler(job.attributes, context)
        if get_typed_attribute(settings, "SubmitTo", str) is not None:
            raise UserError("a job with SubmitTo has already chosen its CE, so there is nothing to match")
        self.user = _get_user(options, settings)
        self.attributes = {"rank": policy.rank, **job.attributes, **_build_identity_attributes(self.user)}
        self._resolvers = _Resolvers(self.user, context.now)
        self.compiler = ExpressionCompiler(self.attributes, context, self._resolvers.get_converters())

        policy_clauses = [
            *self._split_clauses("site", policy.site_requirements),
            *self._split_clauses("default", policy.requirements),
        ]
        admitted_rows = self._find_admitted_rows(policy, policy_clauses)
        own_clauses: list[Clause] = []
        for text in format_jdl_clauses(settings, context):
            own_clauses += self._split_clauses("parallel", parse_expression(text))
        if "requirements" in self.attributes:
            own_clauses += self._split_clauses("job", syntax_tree.Name("Requirements"))
        self.clauses = policy_clauses + own_clauses
        rank = negate_plain_cost(self.attributes["rank"])
        self.rank = Clause("rank", rank, self.compiler.compile(rank))

        protocols = settings.compile(syntax_tree.Name("DataAccessProtocol")).value
        self.protocols = frozenset(protocol.lower() for protocol in get_list_items(protocols, "DataAccessProtocol"))
        self.lists_all_close_ces = bool(get_typed_attribute(settings, "FullListMatchResult", bool))
        self.fuzzy_factor = _get_fuzzy_factor(settings)
        self.referenced_names = settings.referenced_names | self.compiler.referenced_names | {"requirements", "rank"}

        self._cost_clauses = [clause for clause in self.clauses if _reads_cost(clause)]
        self.rank_uses_cost = _reads_cost(self.rank)
        self.uses_cost = bool(self._cost_clauses) or self.rank_uses_cost
        self.ranks_by_cost_alone = not self._cost_clauses and self.rank.compiled.dependencies == {COST_ATTRIBUTE}
        self.is_random = any(RANDOM in clause.compiled.dependencies for clause in (*self.clauses, self.rank))
        # The candidates that pass every clause that does not depend on the job's input files.
        self.shortlist = self.filter_rows(admitted_rows, [clause for clause in own_clauses if not _reads_cost(clause)])

    def _split_clauses(self, origin: str, expression: Expression) -> Iterator[Clause]:
        """Yield the operands of the top-level `&&`, with job attributes expanded. Omit those that are always true."""
        self.compiler.compile(expression)  # enforces the size limits, and records all referenced names
        pending = [expression]
        expanded_names = set()
        while pending:
            expression = pending.pop()
            match expression:
                case syntax_tree.Operation("&&", operands):
                    pending += reversed(operands)
                case syntax_tree.Name(name) if name.lower() in self.attributes and name.lower() not in expanded_names:
                    expanded_names.add(name.lower())
                    pending.append(self.attributes[name.lower()])
                case _:
                    compiled = self.compiler.compile(expression)
                    if compiled.dependencies or to_condition(compiled.value) is not True:
                        yield Clause(origin, expression, compiled)

    def _find_admitted_rows(self, policy: Policy, clauses: list[Clause]) -> list[Candidate]:
        """Return the candidates that pass the `clauses` of `policy`. The result is shared between requests."""
        clauses = [clause for clause in clauses if not _reads_cost(clause)]
        if any(RANDOM in clause.compiled.dependencies for clause in clauses):
            return self.filter_rows(self.candidates.rows, clauses)
        job_values = tuple((name, self.attributes.get(name)) for name in sorted(self.compiler.referenced_names))
        passed_boundaries = self.candidates.count_passed_boundaries(self.context.now)
        cache_key = (policy.site_requirements, policy.requirements, self.user.principals, passed_boundaries, job_values)
        cache = self.candidates.admitted_cache
        rows = cache.get(cache_key)
        if rows is None:
            rows = self.filter_rows(self.candidates.rows, clauses)
            if len(cache) >= MAX_CACHED_RESULTS:
                cache.clear()
            if len(repr(job_values)) < _MAX_CACHE_KEY_CHARACTERS:
                cache[cache_key] = rows
        return rows

    def set_cost_function(self, get_cost: CostFunction) -> None:
        """Evaluate `other.DataAccessCost` with `get_cost` from now on."""
        self._resolvers.get_cost = get_cost

    def filter_rows(self, rows: Sequence[Candidate], clauses: Sequence[Clause]) -> list[Candidate]:
        """Return those of `rows` that pass all `clauses`."""
        # Patterns are the most expensive, so they run last, on the fewest rows.
        for clause in sorted(clauses, key=lambda clause: syntax_tree.calls_function(clause.expression, "regexp")):
            rows = list(compress(rows, clause.compiled.evaluate_all(rows, self.context, _is_satisfied)))
        return list(rows)

    def filter_by_cost(self, rows: Sequence[Candidate]) -> list[Candidate]:
        """Return those of `rows` that pass the clauses on `other.DataAccessCost`."""
        return self.filter_rows(rows, self._cost_clauses)

    def compute_ranks(self, rows: Sequence[Candidate]) -> list[Rank | None]:
        """Return the rank of each of `rows`, or None where it is not a number."""
        return list(self.rank.compiled.evaluate_all(rows, self.context, to_rank))

    def rank_rows(self, rows: Sequence[Candidate]) -> list[RankedCandidate]:
        """Return each of `rows` with its rank, in the same order. Those whose rank is not a number are dropped."""
        ranks = self.compute_ranks(rows)
        self.warn_of_unranked(rows, ranks)
        return [(rank, row) for rank, row in zip(ranks, rows, strict=True) if rank is not None]

    def warn_of_unranked(self, rows: Sequence[Candidate], ranks: Sequence[Rank | None]) -> None:
        """Add a warning that counts the queues of `rows` that have no number among their `ranks`."""
        if None not in ranks:
            return
        ranked_ids = {row.address.queue_id for rank, row in zip(ranks, rows, strict=True) if rank is not None}
        dropped_count = len({row.address.queue_id for row in rows} - ranked_ids)
        if ranked_ids and dropped_count:
            subject = "1 queue was" if dropped_count == 1 else f"{dropped_count} queues were"
            self.context.add_warning(f"{subject} dropped because Rank is not a number there; add a fallback with ?:")


class CompiledJobCache:
    """Compiles once for all the jobs of a request that have the same requirements."""

    def __init__(self, candidates: Candidates, policy: Policy, options: Options, context: EvaluationContext) -> None:
        self._candidates = candidates
        self._policy = policy
        self._options = options
        self._context = context
        # By the referenced names, and then by their values.
        self._compiled_jobs: dict[tuple[str, ...], dict[tuple[Expression | None, ...], CompiledJob]] = {}

    def compile_job(self, job: Job) -> CompiledJob:
        """Return the compiled form of `job`, and warn of its resource requests that are not matched."""
        compiled_job = self._find_cached(job) or self._compile_and_cache(job)
        for warning in find_unmatched_requests(job, compiled_job.referenced_names):
            self._context.add_warning(warning)
        return compiled_job

    def _find_cached(self, job: Job) -> CompiledJob | None:
        for names, jobs_by_values in self._compiled_jobs.items():
            compiled_job = jobs_by_values.get(_get_values(job.attributes, names))
            if compiled_job:
                return compiled_job
        return None

    def _compile_and_cache(self, job: Job) -> CompiledJob:
        compiled_job = CompiledJob(job, self._candidates, self._policy, self._options, self._context)
        if sum(map(len, self._compiled_jobs.values())) >= MAX_CACHED_RESULTS:
            self._compiled_jobs.clear()
        if not compiled_job.is_random:
            names = tuple(sorted(compiled_job.referenced_names))
            self._compiled_jobs.setdefault(names, {})[_get_values(job.attributes, names)] = compiled_job
        return compiled_job


def _get_values(attributes: Mapping[str, Expression], names: tuple[str, ...]) -> tuple[Expression | None, ...]:
    return tuple(map(attributes.get, names))


def _reads_cost(clause: Clause) -> bool:
    return COST_ATTRIBUTE in clause.compiled.dependencies


def _is_satisfied(value: Value) -> bool:
    return type(value) in NUMBER_TYPES and value != 0


def to_rank(value: Value) -> Rank | None:
    """Convert `value` to a finite number, or to None. A boolean becomes 0 or 1, and -0.0 becomes 0.0."""
    return value + 0 if type(value) in NUMBER_TYPES and math.isfinite(value) else None


def _get_user(options: Options, settings: ExpressionCompiler) -> User:
    user = User(options.vo or get_typed_attribute(settings, "VirtualOrganisation", str), options.fqan, options.dn)
    if not user.vo:
        raise UserError("no VO is named: give one with --vo, or as VirtualOrganisation in the job")
    return user


def _build_identity_attributes(user: User) -> dict[str, Expression]:
    return {
        "virtualorganisation": make_literal(user.vo),
        "voms_fqan": make_literal(str(user.fqan)),
        "certificatesubject": make_literal(user.dn or UNDEFINED),
    }


def _get_fuzzy_factor(settings: ExpressionCompiler) -> float | None:
    if not get_typed_attribute(settings, "FuzzyRank", bool):
        return None
    factor = settings.compile(syntax_tree.Name("FuzzyFactor")).value
    if factor is UNDEFINED:
        return 1.0
    if to_rank(factor) is None:
        raise UserError("FuzzyFactor must be a number")
    return float(factor)
