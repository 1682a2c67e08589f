"""XPath 1.0 on one XML tree that has the services of all sites, and is updated site by site."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from lxml import etree

from infosys.errors import UserError
from infosys.glue.xml.layout import LAYOUT, SERVICE_ELEMENTS

_ROOT_TAG = "Services"
# `//Name` or `.//Name` at the start of an expression, or of the first argument of a leading function call.
_LEADING_DESCENDANT_STEP = re.compile(r"\A(?P<prefix>(?:[\w\s-]*+\()*+\s*+)\.?//(?P<tag>\w++)(?![.-]|\s*[:(])")
# `//a/b/@c`: one descendant step, and then only child and attribute steps.
_DESCENDING_PATH = re.compile(r"/(?:/(?:@?(?:\w++|\*)(?:\(\))?))++")
_STRING_LITERAL = re.compile(r"""("[^"]*"|'[^']*')""")
_INNERMOST_PREDICATE = re.compile(r"\[[^\[\]]*\]")
_MEMORY_ERROR_SUFFIXES = ("NO_MEMORY", "MEMORY_ERROR")


class XPathDocument:
    """The element `Services`, with one child for each service."""

    def __init__(self) -> None:
        self._root = etree.Element(_ROOT_TAG)
        self._services_by_site: dict[str, list[etree._Element]] = {}

    def replace_site(self, site_name: str, fragments: list[bytes]) -> None:
        """Replace the services of `site_name` with the XML `fragments`, at the same position in the document."""
        old_services = self._services_by_site.pop(site_name, [])
        if fragments:
            parser = etree.XMLParser(huge_tree=True, collect_ids=False)
            services = self._services_by_site[site_name] = [etree.fromstring(xml, parser) for xml in fragments]
            insert_service = old_services[0].addprevious if old_services else self._root.append
            for service in services:
                insert_service(service)
        for service in old_services:
            self._root.remove(service)

    def evaluate_expression(self, expression: str) -> list[object]:
        """Return the nodes that `expression` selects, or a list of its one value. Raise UserError if it is invalid."""
        if expression.strip() == "/":  # lxml omits the document node from a result
            return [self._root]
        try:
            return _evaluate_in_contexts(expand_leading_step(expression), [self._root])
        except MemoryError:
            if not is_descending_path(expression):
                raise
        return self.evaluate_per_service(expression.strip())

    def evaluate_per_service(self, path: str) -> list[object]:
        """Evaluate the descending `path` on one service at a time.

        libxml2 evaluates `//` as the set of all nodes, and limits a set to ten million nodes: about 1,800 sites.
        """
        from_document = _evaluate_in_contexts(path[1:], [self._root])
        from_root = _evaluate_in_contexts(f"/*{path[1:]}", [self._root])
        return from_document + from_root + _evaluate_in_contexts(f".{path}", self._root)


def _evaluate_in_contexts(expression: str, context_nodes: Iterable[etree._Element]) -> list[object]:
    items: list[object] = []
    try:
        for result in map(etree.XPath(expression, regexp=False, smart_strings=False), context_nodes):
            items += result if isinstance(result, list) else [result]
    except (etree.XPathError, ValueError) as error:
        if any(entry.type_name.endswith(_MEMORY_ERROR_SUFFIXES) for entry in getattr(error, "error_log", ())):
            raise MemoryError from None
        raise UserError(f"invalid query: {error}; expected XPath 1.0 without namespace prefixes") from None
    return items


def is_descending_path(expression: str) -> bool:
    """Return whether `expression` has the form `//a[...]/b`, so that its result is the union over all services."""
    path = _STRING_LITERAL.sub("", expression)
    while _INNERMOST_PREDICATE.search(path):
        path = _INNERMOST_PREDICATE.sub("", path)
    return bool(_DESCENDING_PATH.fullmatch(path.strip()))


def expand_leading_step(expression: str) -> str:
    """Replace a leading `//Name` in `expression` with the equivalent absolute path, if the layout determines one.

    This avoids a traversal of the whole tree, which takes about four times as long.
    """
    match = _LEADING_DESCENDANT_STEP.match(expression)
    if match is None or match["tag"] not in _PARENT_PATHS:
        return expression
    return match["prefix"] + _PARENT_PATHS[match["tag"]] + expression[match.start("tag") - 1 :]


def _iterate_paths(tag: str, parent_path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """Yield the path of the entity `tag`, and that of each descendant that the layout allows."""
    path = (*parent_path, tag)
    yield path
    for child in LAYOUT[tag]:
        wrapper_path = (*path, child.wrapper) if child.wrapper else path
        yield wrapper_path
        if child.is_entity:
            yield from _iterate_paths(child.tag, wrapper_path)
        else:
            yield (*wrapper_path, child.tag)


def _build_parent_paths() -> dict[str, str]:
    """Map each tag that occurs at only one depth to an absolute path that selects all its parents."""
    parent_paths = defaultdict(set)
    for service_tag in SERVICE_ELEMENTS:
        for *ancestors, tag in _iterate_paths(service_tag, (_ROOT_TAG,)):
            parent_paths[tag].add(tuple(ancestors))
    merged_paths = {}
    for tag, paths in parent_paths.items():
        if len({len(path) for path in paths}) == 1:
            steps = [tags[0] if len(set(tags)) == 1 else "*" for tags in zip(*paths, strict=True)]
            merged_paths[tag] = "".join(f"/{step}" for step in steps)
    return merged_paths


_PARENT_PATHS = _build_parent_paths()
