"""The handlers of all operations except search. Each has the signature of `RequestHandler.handle`."""

from collections.abc import Sequence
from functools import partial

from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from infosys.directory.entry import Entry
from infosys.directory.search import filter_entries
from infosys.directory.view import View
from infosys.ldap import ber, messages
from infosys.ldap.ber import INTEGER, OCTET_STRING, SEQUENCE, BerError
from infosys.ldap.filter_parser import EQUALITY_MATCH, PRESENT
from infosys.ldap.framing import Control
from infosys.ldap.messages import EXTENDED_RESPONSE, RESPONSE_TAGS, SUCCESS, LdapResult, Scope
from infosys.ldap.result import LdapError, ResultCode
from infosys.server.ldap.operation import OperationSteps
from infosys.server.ldap.root_dse import RootEntries
from infosys.server.ldap.session import Session
from infosys.server.transport import is_tls
from infosys.sources.grrp.admission import MessageOrigin
from infosys.steps import Steps

# Almost every connection starts with exactly these bytes, which then need no decoding.
(_ANONYMOUS_BIND,) = ber.decode_fields(messages.encode_simple_bind(), messages.BIND)
_BIND_SUCCEEDED = SUCCESS.encode(messages.BIND_RESPONSE)


def handle_bind(session: Session, message_id: int, content: bytes, controls: Sequence[Control]) -> None:
    """Bind anonymously or by SASL EXTERNAL. The only one of the `controls` that is supported is RELAYING."""
    session.abandon_all_operations()
    session.bind_state.reset(revoke_local=bool(controls))
    if content != _ANONYMOUS_BIND:
        _authenticate_session(session, content)
    session.send_response(message_id, _BIND_SUCCEEDED)


def _authenticate_session(session: Session, content: bytes) -> None:
    fields = ber.decode_elements(content)
    if len(fields) < 3:
        raise BerError(f"a bind request has {len(fields)} fields, expected 3")
    encoded_version, bind_dn = ber.decode_fields(content, INTEGER, OCTET_STRING)
    method_tag, credentials = fields[2]
    ldap_version = ber.decode_integer(encoded_version)
    if ldap_version not in (2, 3):
        raise LdapError(ResultCode.PROTOCOL_ERROR, "only LDAP versions 2 and 3 are supported")
    session.bind_state.set_ldap_version(ldap_version)
    if method_tag == messages.SIMPLE_AUTH:
        _check_simple_bind(session.bind_state.view, bind_dn, credentials)
    elif method_tag == messages.SASL_AUTH and ber.decode_fields(credentials, OCTET_STRING)[0].upper() == b"EXTERNAL":
        _bind_with_certificate(session, credentials)
    else:
        raise LdapError(ResultCode.AUTH_METHOD_NOT_SUPPORTED, "use an anonymous bind, or SASL EXTERNAL over TLS")


def _check_simple_bind(view: View, bind_dn: bytes, password: bytes) -> None:
    normalized_dn = view.schema.dn_normalizer.parse(bind_dn).normalized
    if normalized_dn and not password:
        raise LdapError(ResultCode.UNWILLING_TO_PERFORM, "a bind DN without a password is not allowed")
    # A Globus registrant retries with these credentials after any failure. The session stays anonymous.
    is_globus_retry = password == b"dummy" and normalized_dn.endswith(b"mds-vo-op-name=register,")
    if password and not is_globus_retry:
        raise LdapError(ResultCode.INVALID_CREDENTIALS)


def _bind_with_certificate(session: Session, sasl_credentials: bytes) -> None:
    caller = session.identify_certificate()
    if not caller.subject:
        raise LdapError(ResultCode.INAPPROPRIATE_AUTHENTICATION, "SASL EXTERNAL needs a valid client certificate")
    _mechanism, *authorization_ids = ber.decode_elements(sasl_credentials)
    if any(value for _, value in authorization_ids):
        raise LdapError(ResultCode.INSUFFICIENT_ACCESS_RIGHTS, "a SASL authorization identity is not supported")
    session.bind_state.set_caller(caller, session.group.now)


def handle_unbind(session: Session, message_id: int, content: bytes, controls: Sequence[Control]) -> None:
    """Close `session`."""
    session.close()


def handle_abandon(session: Session, message_id: int, content: bytes, controls: Sequence[Control]) -> None:
    """End the operation whose message ID is in `content`."""
    session.abandon_operation(ber.decode_integer(content))


def reject_update(session: Session, message_id: int, content: bytes, controls: Sequence[Control]) -> None:
    """Reject a modify, delete or modify DN request."""
    raise LdapError(ResultCode.UNWILLING_TO_PERFORM, "the directory is read-only; its entries come from sources")


def handle_add(session: Session, message_id: int, content: bytes, controls: Sequence[Control]) -> OperationSteps:
    """Pass the entry in `content` to the registry, which accepts only GRRP messages."""
    dn, attributes = messages.split_entry(content)
    outcomes: list[Failure | None] = []
    request = session.context.registry.handle_add_request(dn, attributes, _get_message_origin(session))
    handled = Deferred.fromCoroutine(request).addBoth(outcomes.append)
    if not outcomes:
        yield handled
    (failure,) = outcomes
    if failure:
        failure.raiseException()
    session.send_response(message_id, SUCCESS.encode(RESPONSE_TAGS[messages.ADD]))


def _get_message_origin(session: Session) -> MessageOrigin:
    subject = session.bind_state.view.caller.subject
    if not subject:
        return MessageOrigin(session.host, subject)
    # A node without TLS does not load OpenSSL.
    from infosys.security.peer import get_peer_hosts
    from infosys.security.x509_names import matches_host

    certified_hosts = get_peer_hosts(session.transport.getHandle())
    return MessageOrigin(session.host, subject, is_certified_for=partial(matches_host, certified_hosts))


def handle_compare(
    root_entries: RootEntries, session: Session, message_id: int, content: bytes, controls: Sequence[Control]
) -> OperationSteps:
    """Compare a value with an entry of the tree, or with one of `root_entries`."""
    dn, assertion = ber.decode_fields(content, OCTET_STRING, SEQUENCE)
    attribute_name, value = ber.decode_fields(assertion, OCTET_STRING, OCTET_STRING)
    view = session.bind_state.view
    refresh = session.context.source_manager.refresh_for_dn(dn, Scope.BASE)
    if refresh:
        yield refresh
    normalized_dn = view.schema.dn_normalizer.parse(dn).normalized
    attribute_type = view.schema.find_attribute(attribute_name)
    if not attribute_type:
        raise LdapError(ResultCode.UNDEFINED_ATTRIBUTE_TYPE)
    if not attribute_type.has_equality:
        raise LdapError(ResultCode.INAPPROPRIATE_MATCHING)
    if not view.compiler.compile_equality(attribute_type, value):
        raise LdapError(ResultCode.INVALID_ATTRIBUTE_SYNTAX)
    entry = root_entries.find_entry(normalized_dn, view) or view.get_entry(normalized_dn)
    if not (yield from _match_filter(view, ber.encode_string(attribute_name, PRESENT), entry)):
        raise LdapError(ResultCode.NO_SUCH_ATTRIBUTE)
    is_equal = yield from _match_filter(view, ber.encode_tlv(EQUALITY_MATCH, assertion), entry)
    result = LdapResult(ResultCode.COMPARE_TRUE if is_equal else ResultCode.COMPARE_FALSE)
    session.send_response(message_id, result.encode(RESPONSE_TAGS[messages.COMPARE]))


def _match_filter(view: View, encoded_filter: bytes, entry: Entry) -> Steps[bool]:
    return bool((yield from filter_entries(view.compiler.compile(encoded_filter), [entry])))


def handle_extended(session: Session, message_id: int, content: bytes, controls: Sequence[Control]) -> None:
    """Handle the extended request in `content`: Who am I, Cancel or StartTLS."""
    (oid,) = ber.decode_fields(content, messages.REQUEST_NAME)
    request_value = dict(ber.decode_elements(content)).get(messages.REQUEST_VALUE)
    if session.bind_state.ldap_version == 2:
        raise LdapError(ResultCode.PROTOCOL_ERROR, "LDAPv2 has no extended operations")
    if oid == messages.WHO_AM_I:
        _send_authorization_id(session, message_id)
    elif oid == messages.CANCEL and request_value:
        _cancel_operation(session, message_id, request_value)
    elif oid == messages.START_TLS and session.context.credentials:
        _start_tls(session, message_id, session.context.credentials.create_server_tls())
    else:
        raise LdapError(ResultCode.PROTOCOL_ERROR, "unsupported extended operation")


def _send_authorization_id(session: Session, message_id: int) -> None:
    subject = session.bind_state.view.caller.subject
    response_value = ber.encode_string(f"u:{subject}" if subject else "", messages.RESPONSE_VALUE)
    session.send_response(message_id, SUCCESS.encode(EXTENDED_RESPONSE, response_value))


def _cancel_operation(session: Session, message_id: int, request_value: bytes) -> None:
    try:
        (cancel_request,) = ber.decode_fields(request_value, SEQUENCE)
        (encoded_id,) = ber.decode_fields(cancel_request, INTEGER)
        target_id = ber.decode_integer(encoded_id)
    except BerError as error:
        raise LdapError(ResultCode.PROTOCOL_ERROR, f"malformed cancel request: {error}") from None
    target_tag = session.get_request_tag(target_id)
    if target_tag is None:
        raise LdapError(ResultCode.NO_SUCH_OPERATION)
    session.abandon_operation(target_id)
    session.send_response(target_id, LdapResult(ResultCode.CANCELED).encode(RESPONSE_TAGS[target_tag]))
    session.send_response(message_id, SUCCESS.encode(EXTENDED_RESPONSE))


def _start_tls(session: Session, message_id: int, server_tls: object) -> None:
    if is_tls(session.transport) or session.has_operations:
        raise LdapError(ResultCode.OPERATIONS_ERROR, "TLS is already active, or other operations are in progress")
    response_name = ber.encode_string(messages.START_TLS, messages.RESPONSE_NAME)
    session.send_response(message_id, SUCCESS.encode(EXTENDED_RESPONSE, response_name))
    session.start_tls(server_tls)
