"""XQuery by SaxonC, from the optional extra `xquery`.

Importing this module starts Saxon's threads, so the process must not fork afterwards.
"""

from collections.abc import Iterable

from saxonche import PySaxonApiError, PySaxonProcessor, PyXQueryProcessor

from infosys.errors import UserError

_FEATURES = {
    # No URI can be dereferenced: documents, text files, collections and modules.
    "http://saxon.sf.net/feature/allowedProtocols": "",
    # This hides environment variables and system properties, and restricts the stylesheets of fn:transform.
    "http://saxon.sf.net/feature/allow-external-functions": "false",
    # The parser counts each `&amp;` against these limits, so one site's text could make the whole document fail.
    "http://saxon.sf.net/feature/parserProperty?uri=jdk.xml.maxGeneralEntitySizeLimit": "0",
    "http://saxon.sf.net/feature/parserProperty?uri=jdk.xml.totalEntitySizeLimit": "0",
}
# Saxon's default is the working directory, which error messages and static-base-uri() would disclose.
_BASE_URI = "urn:infosys:query"
_SERIALIZE_ITEMS = """
    declare variable $items external := ();
    declare variable $start-tag external;
    declare variable $end-tag external;
    declare variable $as-xml := map { 'method': 'xml', 'omit-xml-declaration': true() };
    string-join(
        for $item in $items
        let $content := typeswitch ($item)
            case attribute() | namespace-node() return string($item)
            case function(*) return serialize($item, map { 'method': 'json' })
            default return $item
        return concat($start-tag, serialize($content, $as-xml), $end-tag)
    )
"""


class XQueryDocument:
    """The element `Services` with the XML `fragments` as its children. It cannot be updated."""

    def __init__(self, fragments: Iterable[bytes]) -> None:
        self._saxon = PySaxonProcessor(license=False)
        for feature, value in _FEATURES.items():
            self._saxon.set_configuration_property(feature, value)
        xml_text = b"".join([b"<Services>", *fragments, b"</Services>"]).decode()
        self._document = self._saxon.parse_xml(xml_text=xml_text, encoding="utf-8")

    def evaluate_query(self, query: str, item_tag: str) -> str:
        """Return the result of `query` as XML, with each item in an element `item_tag`. Raise UserError on an error."""
        if "\0" in query:  # Saxon's C interface would ignore the rest
            raise UserError("invalid query: it contains a NUL character")
        try:
            evaluator = self._create_processor()
            evaluator.set_context(xdm_item=self._document)
            items = evaluator.run_query_to_value(query_text=query, encoding="utf-8")
            if items is None:
                return ""
            serializer = self._create_processor()
            serializer.set_parameter("items", items)
            serializer.set_parameter("start-tag", self._saxon.make_string_value(f"<{item_tag}>"))
            serializer.set_parameter("end-tag", self._saxon.make_string_value(f"</{item_tag}>"))
            return str(serializer.run_query_to_value(query_text=_SERIALIZE_ITEMS).head.get_string_value("utf-8"))
        except PySaxonApiError as error:
            raise UserError(" ".join(str(error).split())) from None

    def _create_processor(self) -> PyXQueryProcessor:
        processor = self._saxon.new_xquery_processor()
        processor.set_query_base_uri(_BASE_URI)
        return processor
