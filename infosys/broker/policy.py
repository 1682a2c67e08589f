"""The clauses that a node adds to every job, and the options of a request."""

from typing import Annotated

from msgspec import Meta, Struct

from infosys.broker.catalogue import load_catalogue
from infosys.broker.classad.parser import parse_expression
from infosys.broker.classad.syntax_tree import Operation, make_literal
from infosys.broker.job import MAX_JOBS, negate_plain_cost
from infosys.config.settings import Matchmaking
from infosys.glue.access_rules import MAX_NAME_CHARACTERS
from infosys.glue.constants import UNKNOWN_WAIT_SECONDS

DEFAULT_REQUIREMENTS = "other.Available"
DEFAULT_RANK = "-other.GlueCEStateEstimatedResponseTime"
# Replaces an undefined default rank, so that a queue that publishes no waiting time comes last.
LOWEST_RANK = -UNKNOWN_WAIT_SECONDS
# Authorization comes first because it removes the most candidates.
DEFAULT_SITE_REQUIREMENTS = """
    other.Authorized
    && regexp("sdj$", other.GlueCEUniqueID) == (ShortDeadlineJob is true)
    && ((other.GlueCEPolicyMaxTotalJobs ?: 0) == 0
        || (other.GlueCEStateTotalJobs ?: 0) < other.GlueCEPolicyMaxTotalJobs)
    && (EnableWmsFeedback is true ? regexp("cream", other.GlueCEImplementationName, "i") : true)
    && (isUndefined(OutputSE) ? true : member(OutputSE, other.GlueCESEBindGroupSEUniqueID))
"""

Name = Annotated[str, Meta(max_length=MAX_NAME_CHARACTERS)]


class Policy:
    """The parsed `matchmaking` settings."""

    def __init__(self, settings: Matchmaking | None = None) -> None:
        """Raise UserError if `settings` has an invalid expression or catalogue."""
        settings = settings or Matchmaking()
        self.settings = settings
        self.requirements = parse_expression(settings.requirements or DEFAULT_REQUIREMENTS, "matchmaking.requirements")
        site_requirements = settings.site_requirements or DEFAULT_SITE_REQUIREMENTS
        self.site_requirements = parse_expression(site_requirements, "matchmaking.site_requirements")
        rank = parse_expression(settings.rank or DEFAULT_RANK, "matchmaking.rank")
        self.rank = Operation("?:", (negate_plain_cost(rank), make_literal(LOWEST_RANK)))
        self.catalogue = load_catalogue(settings.catalogue) if settings.catalogue else None


class Options(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    vo: Name | None = None
    fqan: Name | None = None
    dn: Name | None = None
    explain: bool = False
    ce: Name | None = None  # explain the CE with this ID, or those whose ID contains this text
    limit: Annotated[int, Meta(ge=1)] | None = None  # of matches for each job
    plan: bool = False
    copies: Annotated[int, Meta(ge=1, le=MAX_JOBS)] | None = None  # plan this many of each job
    seed: int | None = None
