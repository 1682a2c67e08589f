"""The parts of a node that accept registrations (its GIISes, its site and its top), and how each pulls a registrant."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

from msgspec.structs import replace

from infosys.config.settings import Settings
from infosys.config.url_list import MAX_URLS
from infosys.directory.layer import Visibility
from infosys.ldap.dn import DnNormalizer
from infosys.ldap.url import Url
from infosys.sources.feeds.ldap_client import RemoteServer
from infosys.sources.feeds.pull import PullFeed, PullOptions
from infosys.sources.feeds.pull_queries import (
    ROOT_MOUNT_POINT,
    TOP_MOUNT_POINT,
    MountPoint,
    build_bdii_queries,
    build_giis_queries,
    get_site_name,
)
from infosys.sources.grrp.messages import RegistrationMessage, build_rejection
from infosys.sources.remote_specs import build_bdii_pull_feed, build_remote_spec, get_local_subtrees
from infosys.sources.spec import Precedence, SourceSpec, SourceType

# A response later than a registrant's timeout is still accepted, up to this multiple of it.
_LATE_RESPONSE_FACTOR = 10
# At a site or a top, every listed server takes precedence over every registrant.
_REGISTRANT_ORDER_OFFSET = 100 * MAX_URLS


@dataclass(frozen=True)
class Receiver:
    role: Literal["GIIS", "site", "top"]
    name: str  # its suffix is Mds-Vo-name=NAME,o=grid
    policy: tuple[str, ...] | None  # None admits this node alone
    third_parties: tuple[str, ...]
    _: KW_ONLY
    is_public: bool  # data pulled with a credential is served to anonymous clients too
    hold_seconds: float = 0  # of a GIIS; a site and a top use pull.hold

    def __str__(self) -> str:
        return "this top BDII" if self.role == "top" else f"{self.role} {self.name}"

    @property
    def mount_point(self) -> MountPoint:
        return TOP_MOUNT_POINT if self.role == "top" else ROOT_MOUNT_POINT.descend_to_site(self.name)

    def get_bindmethod(self, message: RegistrationMessage, settings: Settings) -> str:
        """Return how the registrant in `message` is pulled. A site and a top default to `settings.pull`."""
        if self.role != "GIIS" and message.bindmethod == "ANONYM-ONLY":
            return settings.pull.bindmethod
        return message.bindmethod

    def get_visibility(self, message: RegistrationMessage, settings: Settings) -> Visibility:
        """Return who may see the registration `message` and its data, on a node with `settings`."""
        uses_credential = settings.tls is not None and self.get_bindmethod(message, settings) != "ANONYM-ONLY"
        return Visibility.AUTHENTICATED if uses_credential and not self.is_public else Visibility.ANYONE


def get_receivers(settings: Settings) -> list[Receiver]:
    """Return the receivers that `settings` define. Where two have the same name, the later one is used."""
    receivers = []
    if top := settings.top:
        receivers.append(Receiver("top", "local", top.policy, top.third_parties, is_public=settings.pull.public))
    if site := settings.site:
        receivers.append(Receiver("site", site.name, site.policy, site.third_parties, is_public=settings.pull.public))
    for giis in settings.giis:
        receivers.append(
            Receiver("GIIS", giis.name, giis.policy, giis.third_parties, is_public=giis.public, hold_seconds=giis.hold)
        )
    return receivers


def build_registrant_spec(
    receiver: Receiver,
    message: RegistrationMessage,
    settings: Settings,
    normalizer: DnNormalizer,
    *,
    name: str,
    address: str,
    order: int,
    is_own_node: bool,
) -> SourceSpec:
    """Return the source `name`, with which `receiver` pulls the registrant in `message` from `address`.

    A lower `order` wins a conflict. Raises LdapError for a suffix that cannot be published.
    """
    url = Url(message.host, message.port, message.suffix)
    server = RemoteServer(url, receiver.get_bindmethod(message, settings), address)
    visibility = receiver.get_visibility(message, settings)
    if receiver.role != "GIIS":
        if receiver.role == "top" and get_site_name(normalizer.normalize(message.suffix)) is None:
            raise build_rejection(f"a top BDII needs a suffix like Mds-Vo-name=SITE,o=grid, not {message.suffix!r}")
        queries = build_bdii_queries(normalizer, message.suffix, receiver.mount_point, is_registrant=True)
        spec = build_remote_spec(
            settings,
            name=name,
            source_type=SourceType.SITE if receiver.role == "top" else SourceType.RESOURCE,
            feed=build_bdii_pull_feed(settings, server, queries),
            order=_REGISTRANT_ORDER_OFFSET + order,
            subtrees=get_local_subtrees(queries),
        )
        return replace(spec, source_type=SourceType.REGISTRANT, reads_own_node=is_own_node, visibility=visibility)
    queries = build_giis_queries(
        normalizer, message.suffix, receiver.name, size_limit=message.size_limit, is_own_node=is_own_node
    )
    options = PullOptions(
        timeout_seconds=message.timeout_seconds,
        content_timeout_seconds=_LATE_RESPONSE_FACTOR * message.timeout_seconds,
        max_bytes=settings.limits.pull_bytes,
        subscribes=settings.pull.follow and message.cache_seconds > 0 and not message.size_limit,
        period_seconds=message.cache_seconds,
        accepts_truncated=True,
    )
    return SourceSpec(
        name=name,
        source_type=SourceType.REGISTRANT,
        feed=PullFeed(server, queries, options),
        rank=(Precedence.REMOTE, order),
        period_seconds=message.cache_seconds,
        on_demand=True,
        subtrees=get_local_subtrees(queries),
        max_bytes=settings.limits.pull_bytes,
        soft_timeout=message.timeout_seconds,
        hold_seconds=receiver.hold_seconds,
        is_remote=True,
        is_persistent=True,
        visibility=visibility,
    )
