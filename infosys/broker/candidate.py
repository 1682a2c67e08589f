"""What a job is matched against: one node type of a queue, as one group of users sees it at one endpoint."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import chain
from operator import attrgetter
from typing import NamedTuple, Protocol

from infosys.broker.classad.values import UNDEFINED, List, Record, Value

# A job reads about a dozen attributes. This many fill a dictionary of about 1 KiB, which is then cleared.
_MAX_CACHED_VALUES = 42


class Layer(Protocol):
    """A source of attributes for a LayeredRecord."""

    def get_value(self, name: str, /) -> Value:
        """Return the attribute with the lowercase `name`, or undefined."""

    def get_names(self) -> Iterable[str]:
        """Return the names of the attributes in their canonical case."""


class StaticLayer:
    """A layer of values that are known when it is built."""

    __slots__ = ("_indexes", "_names", "_values")

    def __init__(self, values: Mapping[str, Value] | None = None, /, **named_values: Value) -> None:
        values = values or named_values
        self._names, self._indexes = _index_names(tuple(values))
        self._values = tuple(values.values())

    def get_value(self, name: str) -> Value:
        index = self._indexes.get(name)
        return UNDEFINED if index is None else self._values[index]

    def get_names(self) -> Iterable[str]:
        return self._names


@lru_cache(256)
def _index_names(names: tuple[str, ...]) -> tuple[tuple[str, ...], dict[str, int]]:
    """Return `names` and their indexes by lowercase name, as objects that all layers with these names share."""
    return names, {name.lower(): index for index, name in enumerate(names)}


class LayeredRecord(Record):
    """A record whose values come from the first of its layers that defines them. It caches only what jobs read."""

    __slots__ = ("layers",)

    def __init__(self, *layers: Layer) -> None:
        self.layers = layers

    def __missing__(self, name: str) -> Value:
        value: Value = UNDEFINED
        for layer in self.layers:
            value = layer.get_value(name)
            if value is not UNDEFINED:
                break
        if len(self) >= _MAX_CACHED_VALUES:
            self.clear()
        self[name] = value
        return value

    get_value = Record.__getitem__

    def get_names(self) -> Iterator[str]:
        return (name for layer in self.layers for name in layer.get_names())


class StorageElement(NamedTuple):
    host: str
    protocols: frozenset[str]
    attributes: Layer
    areas: tuple[LayeredRecord, ...] = ()  # sorted by ID
    endpoint_hosts: tuple[str, ...] = ()

    def find_area(self, vo: str) -> Layer:
        """Return the storage area that is named after the lowercase `vo`, or else the first that admits it."""
        for area in self.areas:
            if str(area["gluesalocalid"]).lower() == vo:
                return area
        admitting_rules = (vo, f"vo:{vo}", f"voms:/{vo}", f"voms:/{vo}/*")
        for area in self.areas:
            rules = area["gluesaaccesscontrolbaserule"]
            if type(rules) is List and not rules.normalized_items.isdisjoint(admitting_rules):
                return area
        return LayeredRecord()


type StorageElements = Mapping[str, StorageElement]  # by lowercase ID


class StorageLink(NamedTuple):
    element: StorageElement
    mount_point: Value  # undefined if the CE does not mount the storage element


class CloseStorage(Record):
    """The published storage close to a CE. Indexing it by VO gives the list `other.storage.CloseSEs`."""

    __slots__ = ("_ce_host", "_links")

    def __init__(self, ce_host: str, links: Sequence[StorageLink]) -> None:
        self._ce_host = ce_host.lower()
        self._links = links

    def __missing__(self, vo: str) -> Value:
        records = []
        for element, mount_point in self._links:
            area = element.find_area(vo)
            free_space = area.get_value("gluesastateavailablespace")
            summary = StaticLayer(name=element.host, mount=mount_point, freespace=free_space)
            records.append(LayeredRecord(summary, area, element.attributes))
        return List(records)

    def get_local_hosts(self, protocols: frozenset[str]) -> frozenset[str]:
        """Return the hosts whose replicas are local to a job that supports `protocols`."""
        network_protocols = protocols - {"file"}
        hosts = {self._ce_host}
        for element, mount_point in self._links:
            usable_protocols = network_protocols if mount_point is UNDEFINED else protocols
            if element.protocols & usable_protocols:
                hosts.update(host.lower() for host in (element.host, *element.endpoint_hosts))
        return frozenset(hosts)


class Address(NamedTuple):
    """What a client needs to submit to a queue. The fields are those of `Match` after its rank."""

    id: str  # the CE ID or the share ID, which another site may publish too
    site: str
    endpoint: str
    queue: str
    batch_system: str
    queue_id: str  # unique in the grid


class Candidate(LayeredRecord):
    __slots__ = ("address", "key", "storage")

    def __init__(self, key: str, address: Address, storage: CloseStorage, *layers: Layer) -> None:
        self.key = key  # the ID and the VO view; orders candidates of equal rank
        self.address = address
        self.storage = storage
        self.layers = layers


class Candidates:
    """All the candidates of one moment. Later updates do not affect them, and any thread may match against them."""

    def __init__(
        self, by_site: Iterable[list[Candidate]], downtime_boundaries: Iterable[float], truncated_sites: list[str]
    ) -> None:
        self._by_site = list(by_site)
        self._downtime_boundaries = sorted(downtime_boundaries)
        self.truncated_sites = truncated_sites
        # The candidates that pass the site and default clauses. Most jobs of a VO share one result.
        self.admitted_cache: dict[object, list[Candidate]] = {}

    @cached_property
    def rows(self) -> list[Candidate]:
        """All candidates, sorted by key."""
        return sorted(chain.from_iterable(self._by_site), key=attrgetter("key"))

    def count_passed_boundaries(self, now: float) -> int:
        """Return a number that changes with `now` exactly when a downtime starts or ends."""
        return bisect_right(self._downtime_boundaries, now)
