"""Builds the routes of one queue from its GLUE 2 shares and its GLUE 1.3 VO views.

- A share's rules and its endpoint's must both admit the user. Where one has none, the other decides.
- A share without rules serves only the users that no other share of the queue names.
- A user that both GLUE versions name must be admitted by both. Otherwise the version that names the user decides.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from infosys.glue.access_rules import ANY_VO, EVERYBODY, AccessPolicy, PrincipalSet, RuleSet
from infosys.glue.compute.model import ComputingElement, ComputingEndpoint, ComputingShare, NodeGroup, Route, VoView
from infosys.glue.compute.node_types import pair_node_groups

# The coverage test only avoids routes that admit nobody, so it can be skipped where it would be slow.
_MAX_COVERAGE_TESTS = 10_000
# A route with more VOs is paired with every view, which gives the same result with more routes.
_MAX_INDEXED_VOS = 200


class ShareAtEndpoint(NamedTuple):
    share: ComputingShare
    endpoint: ComputingEndpoint | None


def generate_routes(ce: ComputingElement | None, shares: list[ShareAtEndpoint]) -> Iterator[Route]:
    """Generate the routes of the queue that consists of `ce` and `shares`, either of which may be absent."""
    if not ce:
        return _generate_glue2_routes(shares)
    if not shares:
        return (Route(policy=view.policy, node_groups=ce.cluster.node_groups, ce=ce, view=view) for view in ce.views)
    return _RouteMerger(ce, list(_generate_glue2_routes(shares))).generate_merged_routes()


def _get_named_users(rule_sets: Iterable[RuleSet]) -> tuple[PrincipalSet, ...]:
    """Return the distinct sets of users that `rule_sets` admit or deny."""
    sets = dict.fromkeys(users for rules in rule_sets for users in (rules.grants, rules.denials))
    return tuple(users for users in sets if users.names)


def _generate_glue2_routes(shares: list[ShareAtEndpoint]) -> Iterator[Route]:
    without_named_users = AccessPolicy(excluded=_get_named_users(share.rules for share, _ in shares))
    for share, endpoint in shares:
        policy = share.rules.policy
        if endpoint:
            policy = policy.intersect_with(endpoint.rules.policy)
        if not share.rules:
            policy = policy.intersect_with(without_named_users)
        yield Route(policy=policy, node_groups=share.node_groups, share=share, endpoint=endpoint)


class _RouteMerger:
    def __init__(self, ce: ComputingElement, glue2_routes: list[Route]) -> None:
        self._ce = ce
        self._glue2_routes = glue2_routes
        self._paired_groups: dict[int, tuple[NodeGroup, ...]] = {}
        self._routes_by_vo: dict[str, list[Route]] = defaultdict(list)
        for route in glue2_routes:
            vos = route.policy.possible_vos
            for vo in vos if len(vos) <= _MAX_INDEXED_VOS else (ANY_VO,):
                self._routes_by_vo[vo].append(route)

    def _get_node_groups(self, route: Route) -> tuple[NodeGroup, ...]:
        key = id(route.node_groups)
        if key not in self._paired_groups:
            self._paired_groups[key] = pair_node_groups(route.node_groups, self._ce.cluster)
        return self._paired_groups[key]

    def _find_overlapping(self, view: VoView) -> Iterable[Route]:
        """Return the GLUE 2 routes that may admit a user of `view`."""
        vos = view.policy.possible_vos
        if ANY_VO in vos or len(vos) > _MAX_INDEXED_VOS:
            return self._glue2_routes
        return dict.fromkeys(route for vo in (*sorted(vos), ANY_VO) for route in self._routes_by_vo.get(vo, ()))

    def _make_route(self, policy: AccessPolicy, view: VoView | None, glue2_route: Route, *, with_share: bool) -> Route:
        return Route(
            policy=policy,
            node_groups=self._get_node_groups(glue2_route),
            ce=self._ce,
            view=view,
            share=glue2_route.share if with_share else None,
            endpoint=glue2_route.endpoint,
        )

    def generate_merged_routes(self) -> Iterator[Route]:
        views_by_route: dict[Route, list[VoView]] = defaultdict(list)
        named_by_glue2 = AccessPolicy(excluded=_get_users_named_by_routes(self._glue2_routes))
        for view in self._ce.views:
            overlapping = list(self._find_overlapping(view))
            for route in overlapping:
                views_by_route[route].append(view)
                yield self._make_route(view.policy.intersect_with(route.policy), view, route, with_share=True)
            if not _is_covered(view.policy, [route.policy for route in overlapping]):
                policy = view.policy.intersect_with(named_by_glue2)
                yield self._make_route(policy, view, self._glue2_routes[0], with_share=False)
        glue1_rules = [self._ce.rules, *(view.rules for view in self._ce.views)]
        named_by_glue1 = AccessPolicy(excluded=_get_named_users(glue1_rules))
        for route in self._glue2_routes:
            # A share that is open to everybody serves only the users of its GLUE 1.3 CE.
            if _is_open(route.policy) or _is_covered(route.policy, [view.policy for view in views_by_route[route]]):
                continue
            yield self._make_route(route.policy.intersect_with(named_by_glue1), None, route, with_share=True)


def _get_users_named_by_routes(routes: list[Route]) -> tuple[PrincipalSet, ...]:
    named: dict[PrincipalSet, None] = {}
    for route in routes:
        rule_sets = [source.rules for source in (route.share, route.endpoint) if source]
        denials = [rules.denials for rules in rule_sets if rules.denials.names]
        named.update(dict.fromkeys([*route.policy.required[:1], *denials]))
    return tuple(named)


def _is_open(policy: AccessPolicy) -> bool:
    return all(EVERYBODY in users.names for users in policy.required)


def _is_covered(policy: AccessPolicy, others: list[AccessPolicy]) -> bool:
    """Return whether `others` certainly name every user that `policy` admits. A policy without grants names all."""
    if not policy.required or not all(other.required for other in others):
        return True
    principals = policy.required[0].names
    if len(principals) * len(others) > _MAX_COVERAGE_TESTS:
        return False
    return all(any(other.required[0].covers_principal(principal) for other in others) for principal in principals)
