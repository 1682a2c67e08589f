"""Registrations and invitations, on a fake clock. Names resolve through a table, and no connection is made."""

import socket

import pytest
from twisted.internet import error
from twisted.internet.defer import Deferred
from twisted.python.failure import Failure

from infosys.config.settings import (
    Filter,
    GiisSettings,
    GrisSettings,
    LdapUrl,
    NodeLimits,
    RegistrationSettings,
    SiteSettings,
    TopSettings,
)
from infosys.directory.caller import LOCAL
from infosys.ldap import dn, messages
from infosys.ldap.matching_rules import format_generalized_time
from infosys.ldap.result import LdapError, ResultCode
from infosys.sources.grrp.admission import MessageOrigin
from tests.sources.fake_node import START_TIME
from tests.support.files import write_file
from tests.support.ldif import LOCAL_SUFFIX

SITE_SUFFIX = "Mds-Vo-name=site,o=grid"
REGISTER_DN = "Mds-Vo-Op-name=register, Mds-Vo-name=site, o=Grid"
INVITE_DN = f"Mds-Vo-Op-name=invite,{LOCAL_SUFFIX}"
OPEN_POLICY = (Filter("(Mds-Service-hn=*)"),)
ADDRESS_A = "192.0.2.1"
ADDRESS_B = "192.0.2.2"


@pytest.fixture(autouse=True)
def dns_table(monkeypatch):
    table = {"a.example.org": ["192.0.2.99", ADDRESS_A], "b.example.org": [ADDRESS_B]}

    def resolve_host(host, port):
        if host not in table:
            raise socket.gaierror
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (address, 0)) for address in table[host]]

    monkeypatch.setattr(socket, "getaddrinfo", resolve_host)
    return table


@pytest.fixture
def giis(make_node):
    return make_node(giis=(GiisSettings(policy=OPEN_POLICY),)).start()


def send_message(node, origin=ADDRESS_A, dn=REGISTER_DN, created=START_TIME, ttl=100, keep=None, **changes):
    """Deliver a message to `node`. Return None if it is accepted, or else the reason for its rejection."""
    values = {
        "Mds-Service-type": "ldap",
        "Mds-Service-hn": "a.example.org",
        "Mds-Service-port": 2135,
        "Mds-Service-Ldap-suffix": "Mds-Vo-name=local, o=grid",
        "Mds-validfrom": format_generalized_time(created),
        "Mds-validto": format_generalized_time(created + ttl),
        "Mds-keepto": keep and format_generalized_time(created + keep),
    } | {f"Mds-{name.replace('_', '-')}": value for name, value in changes.items()}
    attributes = [
        messages.encode_attribute(name.encode(), [str(value).encode()])
        for name, value in values.items()
        if value is not None
    ]
    if isinstance(origin, str):
        origin = MessageOrigin(origin)
    results = []
    handling = node.context.registry.handle_add_request(dn.encode(), attributes, origin)
    Deferred.fromCoroutine(handling).addBoth(results.append)
    node.advance_time(0)
    [failure] = results
    if failure is None:
        return None
    failure.trap(LdapError)
    assert failure.value.code == ResultCode.UNWILLING_TO_PERFORM
    return failure.value.message


def send_invitation(node, origin=ADDRESS_A, **changes):
    return send_message(node, origin, dn=INVITE_DN, **{"Service_Ldap_suffix": SITE_SUFFIX} | changes)


def get_registrations(node):
    return node.context.get_registration_statuses(node.context.directory.view(LOCAL))


def get_states(node):
    return [registration.status for registration in get_registrations(node)]


def get_connections(node):
    return [(host, port) for host, port, *_ in node.clock.tcpClients]


def refuse_last_connection(node):
    _, _, factory, *_ = node.clock.tcpClients[-1]
    factory.clientConnectionFailed(None, Failure(error.ConnectionRefusedError()))


@pytest.mark.parametrize("clock_skew", [0, -86400, 86400])
def test_registration_is_valid_then_invalid_then_purged_despite_clock_skew(giis, clock_skew):
    assert send_message(giis, created=START_TIME + clock_skew, ttl=100, keep=150) is None
    for seconds, expected_states in (99, ["VALID"]), (2, ["INVALID"]), (50, ["PURGED"]), (98, ["PURGED"]), (2, []):
        giis.advance_time(seconds)
        assert get_states(giis) == expected_states
        assert bool(giis.context.get_reported_sources()) == (expected_states == ["VALID"])


def test_renewal_ignores_the_case_of_host_and_suffix(giis):
    send_message(giis)
    giis.advance_time(90)
    changes = {"Service_hn": "A.Example.ORG", "Service_Ldap_suffix": "MDS-VO-NAME=Local,O=Grid"}
    assert send_message(giis, created=START_TIME + 90, **changes) is None
    giis.advance_time(90)
    assert get_states(giis) == ["VALID"]


def test_values_of_an_older_message_are_ignored_only_while_the_stored_one_is_valid(giis):
    send_message(giis)
    assert send_message(giis, created=START_TIME - 10, ttl=1000) is None
    giis.advance_time(101)
    assert get_states(giis) == ["PURGED"]
    send_message(giis, created=START_TIME - 20)
    assert get_states(giis) == ["VALID"]


def test_delayed_withdrawal_neither_ends_nor_renews_a_registration(giis):
    send_message(giis)
    giis.advance_time(50)
    assert send_message(giis, created=START_TIME - 10, ttl=0) is None
    assert get_states(giis) == ["VALID"]
    giis.advance_time(51)
    assert get_states(giis) == ["PURGED"]


@pytest.mark.parametrize("step_seconds", [-30, -150, -3600, 3600])
def test_registrant_whose_clock_steps_stays_registered(giis, step_seconds):
    send_message(giis)
    for elapsed_seconds in range(90, 900, 90):
        giis.advance_time(90)
        assert get_states(giis) == ["VALID"]
        send_message(giis, created=START_TIME + elapsed_seconds + step_seconds)
    send_message(giis, created=START_TIME + 900 + step_seconds, ttl=0)
    assert "VALID" not in get_states(giis)


def test_zero_lifetime_withdraws_a_registration(giis):
    send_message(giis)
    assert send_message(giis, created=START_TIME + 1, ttl=0) is None
    assert "VALID" not in get_states(giis)
    assert not giis.context.get_reported_sources()


def test_old_globus_times_have_seconds_after_the_dot(giis):
    send_message(giis, validfrom="200110122238.10Z", validto="200110122238.50Z")
    [registration] = get_registrations(giis)
    assert registration.valid_to - registration.valid_from == 40


INVALID_MESSAGES = [
    {"Service_hn": None},
    {"Service_port": None},
    {"Service_Ldap_suffix": None},
    {"Service_Ldap_suffix": "no dn"},
    {"Service_hn": "a b"},
    {"Service_port": 0},
    {"Service_port": 65536},
    {"Service_port": "-1"},
    {"Service_type": "http"},
    {"Service_Ldap_timeout": "soon"},
    {"Service_Ldap_cachettl": "9" * 5000},
    {"Bind_Method_servers": "TRUST-ME"},
    {"validto": "tomorrow"},
    {"validto": "20271345000000Z"},
    {"validfrom": None},
    {"ttl": -1},
    {"keep": 50},
    {"dn": "Mds-Vo-Op-name=register,Mds-Vo-name=other,o=grid"},
    {"dn": f"Mds-Host-hn=h,{SITE_SUFFIX}"},
    {"dn": SITE_SUFFIX},
    {"dn": "no dn"},
    {"dn": INVITE_DN},
]


def test_invalid_message_is_rejected_with_a_reason(giis):
    assert [changes for changes in INVALID_MESSAGES if not send_message(giis, **changes)] == []
    assert get_states(giis) == []


@pytest.mark.parametrize(
    ("policy", "is_admitted"),
    [
        (None, False),
        ([], False),
        (["(&(Mds-Service-hn=a.example.org)(Mds-Service-port=2135))"], True),
        (["(&(Mds-Service-hn=a.example.org)(Mds-Service-port=2136))"], False),
        (["(Mds-Service-hn=b.example.org)", "(mds-service-hn=*.EXAMPLE.org)"], True),
        (["(Mds-Service-Ldap-suffix=mds-vo-name = local,  o=Grid)"], True),
        (["(Mds-Bind-Method-servers=AUTHC-ONLY)"], False),
        (["(Mds-Service-port>=300)"], True),
        (["(!(Mds-Service-hm=b.example.org))"], False),
    ],
)
def test_policy_decides_admission_at_a_giis_and_at_a_site(make_node, policy, is_admitted):
    filters = policy and tuple(map(Filter, policy))
    for settings in {"giis": (GiisSettings(policy=filters),)}, {"site": SiteSettings(name="site", policy=filters)}:
        assert (send_message(make_node(**settings).start()) is None) == is_admitted


def test_default_policy_admits_only_this_node_from_this_host(make_node):
    node = make_node(giis=(GiisSettings(),)).start()
    assert send_message(node, ADDRESS_A, Service_hn="node.example.org")
    assert send_message(node, ADDRESS_A, Service_hn="127.0.0.1")
    assert send_message(node, "127.0.0.1", Service_hn="node.example.org", Service_port=2136)
    assert send_message(node, "127.0.0.1", Service_hn="node.example.org") is None


def test_stricter_policy_ends_the_registrations_that_it_does_not_admit(giis):
    send_message(giis)
    send_message(giis, ADDRESS_B, Service_hn="b.example.org")
    giis.apply_settings(giis=(GiisSettings(policy=(Filter("(Mds-Service-hn=b*)"),)),))
    assert [registration.host for registration in get_registrations(giis)] == ["b.example.org"]
    giis.apply_settings(giis=())
    assert not giis.context.get_reported_sources()


def test_open_policy_does_not_let_a_host_register_another(giis):
    assert "does not resolve to 192.0.2.2" in send_message(giis, ADDRESS_B)
    assert send_message(giis, ADDRESS_B, Service_hn=ADDRESS_A)
    assert send_message(giis, ADDRESS_B, Service_hn="localhost")
    assert send_message(giis, "127.0.0.1")
    assert get_states(giis) == []


def test_host_cannot_withdraw_another(giis):
    send_message(giis)
    assert send_message(giis, ADDRESS_B, created=START_TIME + 1, ttl=0)
    assert get_states(giis) == ["VALID"]


@pytest.mark.parametrize("base", [SITE_SUFFIX, "o=glue"])
def test_giis_pulls_from_the_verified_address_and_only_on_demand(giis, dns_table, base):
    send_message(giis)
    dns_table["a.example.org"] = [ADDRESS_B]
    giis.advance_time(10)
    giis.search("GLUE2DomainID=other,o=glue")
    assert get_connections(giis) == []
    giis.search(base)
    assert get_connections(giis) == [(ADDRESS_A, 2135)]


@pytest.mark.parametrize(
    ("third_parties", "origin", "is_admitted"),
    [
        (("192.0.2.0/24",), MessageOrigin(ADDRESS_A), True),
        (("198.51.100.0/24", "/CN=other"), MessageOrigin(ADDRESS_A, "/CN=admin"), False),
        (("/CN=admin",), MessageOrigin(ADDRESS_A, "/CN=admin"), True),
        ((), MessageOrigin(ADDRESS_A, "/CN=b.example.org", lambda host: host == "b.example.org"), True),
    ],
)
def test_third_party_or_host_certificate_may_register_a_host(make_node, third_parties, origin, is_admitted):
    node = make_node(giis=(GiisSettings(policy=OPEN_POLICY, third_parties=third_parties),)).start()
    assert (send_message(node, origin, Service_hn="b.example.org") is None) == is_admitted
    node.search(SITE_SUFFIX)
    assert get_connections(node) == ([(ADDRESS_B, 2135)] if is_admitted else [])


@pytest.mark.parametrize("suffix", [SITE_SUFFIX, "o=grid"])
def test_giis_cannot_register_with_itself(giis, suffix):
    assert "itself" in send_message(giis, "127.0.0.1", Service_hn="localhost", Service_Ldap_suffix=suffix)


def test_registrant_of_a_top_must_name_a_site_that_no_other_host_provides(make_node, tmp_path):
    url_list = write_file(tmp_path / "urls", "L ldap://192.0.2.7:2170/mds-vo-name=LISTED,o=grid\n")
    top = make_node(top=TopSettings(urls=(url_list,), policy=OPEN_POLICY)).start()

    def register_suffix(address, suffix):
        register_dn = f"Mds-Vo-Op-name=register,{LOCAL_SUFFIX}"
        return send_message(top, address, register_dn, Service_hn=address, Service_Ldap_suffix=suffix)

    for suffix in LOCAL_SUFFIX, "Mds-Vo-name=resource,o=grid", "o=grid", "o=glue", "o=other":
        assert "needs a suffix like" in register_suffix(ADDRESS_A, suffix)
    assert register_suffix(ADDRESS_A, "Mds-Vo-name=A,o=grid") is None
    for suffix in "Mds-Vo-name=a,o=grid", "cn=x,Mds-Vo-name=A,o=grid", "GLUE2DomainID=LISTED,o=glue":
        assert "another host" in register_suffix(ADDRESS_B, suffix)
    assert register_suffix(ADDRESS_A, "Mds-Vo-name=A,o=grid") is None


def test_full_registry_still_accepts_renewals(make_node):
    node = make_node(giis=(GiisSettings(policy=OPEN_POLICY),), limits=NodeLimits(registrations=1)).start()
    send_message(node)
    assert "limits.registrations" in send_message(node, Service_port=2136)
    assert send_message(node, created=START_TIME + 1) is None


def test_unresponsive_registrant_delays_only_the_first_search(giis):
    send_message(giis, ttl=1000, Service_Ldap_timeout=5)
    first_search = giis.search(SITE_SUFFIX)
    giis.advance_time(4.9)
    assert not first_search.called
    giis.advance_time(0.2)
    assert first_search.called
    for _ in range(10):
        assert giis.search(SITE_SUFFIX).called
        giis.advance_time(20)


def test_registrations_survive_a_restart_and_keep_their_expiry_time(make_node, tmp_path):
    settings = {"giis": (GiisSettings(policy=OPEN_POLICY),), "state": tmp_path}
    first_node = make_node(**settings).start()
    send_message(first_node)
    first_node.stop()
    second_node = make_node(now=START_TIME + 90, **settings).start()
    assert get_states(second_node) == ["VALID"]
    second_node.search(SITE_SUFFIX)
    assert get_connections(second_node) == [(ADDRESS_A, 2135)]
    second_node.advance_time(11)
    assert get_states(second_node) == ["PURGED"]


def test_giis_without_saved_registrations_reports_itself_incomplete_for_one_period(giis):
    assert giis.normalize_dn(SITE_SUFFIX) in giis.get_data_health().incomplete_subtrees
    giis.advance_time(601)
    assert giis.get_data_health().incomplete_subtrees == ()


def test_rejected_registration_does_not_prevent_the_next_start(make_node, tmp_path):
    settings = {"giis": (GiisSettings(policy=OPEN_POLICY),), "state": tmp_path}
    first_node = make_node(**settings).start()
    too_deep_suffix = "cn=x," * (dn.MAX_RDNS - 1) + "o=other"
    assert send_message(first_node, Service_hn=ADDRESS_A, Service_Ldap_suffix=too_deep_suffix)
    assert send_message(first_node, Service_hn=ADDRESS_A) is None
    first_node.stop()
    assert get_states(make_node(now=START_TIME + 1, **settings).start()) == ["VALID"]


def test_registrant_starts_at_once_and_retries_within_30_seconds(make_node):
    node = make_node(register=(RegistrationSettings(giis=LdapUrl(f"ldap://{ADDRESS_B}:2135/{SITE_SUFFIX}")),)).start()
    for attempt_count in range(1, 10):
        assert get_connections(node) == [(ADDRESS_B, 2135)] * attempt_count
        refuse_last_connection(node)
        node.advance_time(30)


def test_reload_during_the_first_internal_registration_applies_new_registrations(make_node):
    internal = RegistrationSettings(giis=LdapUrl(f"ldap://127.0.0.1:2135/{SITE_SUFFIX}"))
    remote = RegistrationSettings(giis=LdapUrl(f"ldap://{ADDRESS_B}:2135/{SITE_SUFFIX}"))
    node = make_node(register=(internal,)).start()
    assert not node.context.ready
    node.apply_settings(register=(internal, remote))
    assert (ADDRESS_B, 2135) in get_connections(node)


def start_invitee(make_node, policy=OPEN_POLICY, **settings):
    return make_node(gris=GrisSettings(host_providers=False, invitations=policy), **settings).start()


def test_invitation_needs_a_policy_and_must_name_its_sender(make_node):
    assert "policy" in send_invitation(start_invitee(make_node, policy=()))
    node = start_invitee(make_node)
    assert "does not resolve" in send_invitation(node, ADDRESS_B)
    assert get_connections(node) == []


@pytest.mark.parametrize("end", ["expiry", "withdrawal", "policy change"])
def test_invitee_registers_until_the_invitation_ends(make_node, end):
    node = start_invitee(make_node)
    assert send_invitation(node) is None
    refuse_last_connection(node)
    node.advance_time(30)
    assert get_connections(node) == [(ADDRESS_A, 2135)] * 2
    if end == "expiry":
        node.advance_time(71)
    elif end == "withdrawal":
        send_invitation(node, ttl=0)
    else:
        node.apply_settings(gris=GrisSettings(host_providers=False))
    refuse_last_connection(node)
    node.advance_time(30)
    assert len(get_connections(node)) == 2


@pytest.mark.parametrize(("downtime_seconds", "expected_connections"), [(90, [(ADDRESS_A, 2135)]), (110, [])])
def test_invitation_survives_a_restart_until_it_expires(make_node, tmp_path, downtime_seconds, expected_connections):
    first_node = start_invitee(make_node, state=tmp_path)
    send_invitation(first_node, ttl=100)
    first_node.stop()
    second_node = start_invitee(make_node, state=tmp_path, now=START_TIME + downtime_seconds)
    assert get_connections(second_node) == expected_connections


def test_withdrawal_of_an_invitation_ignores_the_spelling_of_its_suffix(make_node):
    node = start_invitee(make_node)
    assert send_invitation(node, Service_hn=ADDRESS_A) is None
    assert send_invitation(node, Service_hn=ADDRESS_A, Service_Ldap_suffix="Mds-Vo-name=site, o=Grid", ttl=0) is None
    refuse_last_connection(node)
    node.advance_time(30)
    assert len(get_connections(node)) == 1
