"""Builds the specs of sources that read other servers, whether those are listed, registered or upstreams."""

from infosys.config.settings import Settings
from infosys.directory.layer import Visibility
from infosys.sources.feeds.ldap_client import RemoteServer
from infosys.sources.feeds.pull import PullFeed, PullOptions
from infosys.sources.feeds.pull_queries import PullQuery
from infosys.sources.spec import WHOLE_TREE, Feed, Precedence, SourceSpec, SourceType

SITE_HOLD_SECONDS = 3600
TOP_HOLD_SECONDS = 4 * 86400  # the value that EGI's top BDIIs used


def get_local_subtrees(queries: tuple[PullQuery, ...]) -> tuple[bytes, ...]:
    """Return the normalized DNs below which `queries` publish."""
    return tuple(dict.fromkeys(subtree for query in queries for subtree in query.local_subtrees))


def build_pull_options(settings: Settings, max_bytes: int, content_timeout_seconds: float) -> PullOptions:
    """Return the options in `settings.pull`, with the limits `max_bytes` and `content_timeout_seconds`."""
    return PullOptions(
        timeout_seconds=settings.pull.timeout,
        content_timeout_seconds=content_timeout_seconds,
        max_bytes=max_bytes,
        subscribes=settings.pull.follow,
        period_seconds=settings.pull.interval,
    )


def build_remote_spec(
    settings: Settings,
    *,
    name: str,
    source_type: SourceType,
    feed: Feed,
    order: int = 0,
    subtrees: tuple[bytes, ...] = WHOLE_TREE,
) -> SourceSpec:
    """Return the spec of a source that runs `feed` as `settings.pull` says. A lower `order` wins a conflict.

    `source_type` is RESOURCE at a site, SITE at a top and UPSTREAM at a replica.
    """
    pull = settings.pull
    is_replica = source_type == SourceType.UPSTREAM
    default_hold_seconds = SITE_HOLD_SECONDS if source_type == SourceType.RESOURCE else TOP_HOLD_SECONDS
    is_public = pull.bindmethod == "ANONYM-ONLY" or pull.public
    return SourceSpec(
        name=name,
        source_type=source_type,
        feed=feed,
        rank=(Precedence.REMOTE, order),
        period_seconds=pull.interval,
        subtrees=subtrees,
        max_bytes=settings.limits.source_bytes if is_replica else settings.limits.pull_bytes,
        hold_seconds=default_hold_seconds if pull.hold is None else pull.hold,
        delete_delay=0 if is_replica else settings.delete_delay,
        is_remote=True,
        is_persistent=True,
        is_required=is_replica,
        visibility=Visibility.ANYONE if is_public else Visibility.AUTHENTICATED,
    )


def build_bdii_pull_feed(settings: Settings, server: RemoteServer, queries: tuple[PullQuery, ...]) -> PullFeed:
    """Return the feed with which a site or a top sends `queries` to `server`."""
    return PullFeed(server, queries, build_pull_options(settings, settings.limits.pull_bytes, settings.pull.timeout))
