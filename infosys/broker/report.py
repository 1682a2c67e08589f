"""The results of the matchmaker. These types are also the JSON of `--json` and of `POST /match`."""

from msgspec import Struct


class Match(Struct, frozen=True, gc=False):
    rank: int | float
    id: str
    site: str
    endpoint: str
    queue: str
    batch_system: str
    queue_id: str = ""  # the `id` of the same queue in the queue list


class Step(Struct):
    """The effect of one clause on the candidates that passed the clauses before it."""

    origin: str  # site, default, parallel, job, data or rank
    clause: str
    removed: int
    undefined: int  # of those removed, how many gave undefined or error
    left: int


class Failure(Struct):
    origin: str
    clause: str
    result: str
    values: dict[str, str]  # of the attributes that the clause reads


class Verdict(Struct):
    """The result for one named CE. It matches if there are no failures."""

    id: str
    view: str  # the key of the candidate that came closest to matching
    rank: str
    failures: list[Failure]


class Explanation(Struct):
    candidates: int
    steps: list[Step]
    verdicts: list[Verdict]


class Answer(Struct, kw_only=True, omit_defaults=True):
    node: str | None = None
    vo: str | None = None  # the VO that the job was matched for
    ceid: list[str]
    rank: list[int | float]
    matches: list[Match]
    pick: str | None = None  # the CE that a WMS would submit to
    reason: str | None = None  # why nothing matches
    explanation: Explanation | None = None


class Read(Struct, gc=False):
    node: str
    ce: str
    fragment: int
    replica: str
    local: bool


class Placement(Struct, omit_defaults=True):
    node: str
    match: Match | None
    score: float | None = None  # a relative cost of reading the input, not a time
    reason: str | None = None


class Plan(Struct):
    jobs: list[Placement]
    files: dict[str, list[Read]]


class Report(Answer, kw_only=True, omit_defaults=True):
    """For a single job, its answer. A collection has its answers in `nodes`, and a request to plan has `plan`."""

    result: str
    warnings: list[str]
    nodes: list[Answer] | None = None
    plan: Plan | None = None
