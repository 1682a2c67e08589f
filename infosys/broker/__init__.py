"""The matchmaker: JDL or ADL in, ranked queues and explanations out. docs/matchmaking.md describes this API."""

from infosys.broker.candidate import Candidates
from infosys.broker.candidate_builder import candidates
from infosys.broker.matchmaker import match
from infosys.broker.policy import Options, Policy
from infosys.broker.report import Report

__all__ = ["Candidates", "Options", "Policy", "Report", "candidates", "match"]
