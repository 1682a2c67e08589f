"""Reads what a running server publishes."""

from infosys.client.ldap import connect
from infosys.ldap.filter_parser import encode_filter
from infosys.ldap.messages import Scope, SearchRequest, encode_attribute_list
from infosys.ldap.result import LdapError, ResultCode
from infosys.ldap.url import Url


def search_entries(url, base="o=grid", filter_text="(objectClass=*)", *attributes, scope=Scope.SUB, time_limit=0):
    """Return {dn: {attribute: values}} for a search of the server at `url`. A missing `base` gives {}."""
    request = SearchRequest(
        base.encode(), scope, encode_filter(filter_text), encode_attribute_list(attributes), time_limit=time_limit
    )
    with connect(Url.parse(url), timeout=120) as connection:
        try:
            return dict(connection.search(request))
        except LdapError as error:
            if error.code != ResultCode.NO_SUCH_OBJECT:
                raise
            return {}
