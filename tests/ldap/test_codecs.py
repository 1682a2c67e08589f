"""BER, messages, DNs, filter strings and LDIF: examples, seeded round trips, and comparisons with ldap3."""

import random

import pytest
from ldap3.operation.search import compile_filter, parse_filter
from ldap3.protocol import rfc4511
from pyasn1.codec.ber import decoder, encoder

from infosys.directory.entry import Entry
from infosys.errors import UserError
from infosys.ldap import ber, dn, framing, ldif, matching_rules, messages
from infosys.ldap.filter_parser import MAX_DEPTH, encode_filter, escape_filter_value
from infosys.ldap.framing import Control, MessageFramer
from infosys.ldap.messages import SearchRequest
from infosys.ldap.schema_parser import load_schema
from infosys.ldap.url import Url

NORMALIZER = load_schema().dn_normalizer
SPECIAL_CHARACTERS = 'aB0 ,;+"\\<>=#*():/\n\r\t\0é€'


@pytest.fixture
def rng():
    return random.Random(1)


def generate_bytes(rng):
    """Return random bytes of a size near one at which the form of a BER length changes."""
    min_size = 65520 if rng.random() < 0.02 else rng.choice([0, 0, 0, 110, 120, 240, 250])
    return rng.randbytes(min_size + rng.randrange(20))


def generate_special_text(rng):
    return "".join(rng.choices(SPECIAL_CHARACTERS, k=rng.randint(1, 8)))


def test_elements_and_integers_round_trip(rng):
    for _ in range(500):
        pairs = [(rng.randrange(256), generate_bytes(rng)) for _ in range(rng.randint(1, 3))]
        data = b"".join(ber.encode_tlv(*pair) for pair in pairs)
        assert ber.decode_elements(data) == pairs
        with pytest.raises(ber.BerError):
            ber.decode_elements(data[:-1])
        value = rng.choice([1, -1]) * 2 ** rng.randrange(70) + rng.randint(-1, 1)
        encoded = ber.encode_integer(value)
        assert ber.decode_integer(encoded[2:]) == value == decoder.decode(encoded)[0]


@pytest.mark.parametrize("count", [0, 1, 2, 3, 16, 17, 512])
@pytest.mark.parametrize("max_size", [100, 4095, 4096, 70_000])
def test_bulk_encoding_equals_encoding_each_message(rng, count, max_size):
    operations = [rng.randbytes(rng.randint(1, 300) if index else max_size) for index in range(count)]
    for message_id in (1, 127, 128, 2**15, 2**31 - 1):
        expected = b"".join(framing.encode_message(message_id, operation) for operation in operations)
        assert framing.encode_messages(message_id, operations) == expected


def test_entry_encoding_equals_that_of_pyasn1(rng):
    for _ in range(200):
        name = generate_bytes(rng)
        message_id = rng.randrange(1, 2 ** rng.randint(1, 31))
        pairs = [
            (b"a" * rng.randint(1, 130), [generate_bytes(rng) for _ in range(rng.randint(1, 2))]) for _ in range(2)
        ]
        entry = messages.encode_entry(name, b"".join(messages.encode_attribute(*pair) for pair in pairs))
        data = framing.encode_message(message_id, entry)
        assert framing.encode_messages(message_id, [entry, entry]) == data * 2
        decoded, rest = decoder.decode(data, asn1Spec=rfc4511.LDAPMessage())
        assert (encoder.encode(decoded), rest, decoded["messageID"]) == (data, b"", message_id)
        ((_, _, content, _),) = MessageFramer(1 << 20).feed(data)
        decoded_dn, attributes = messages.split_entry(content)
        assert (decoded_dn, list(map(messages.decode_attribute, attributes))) == (name, pairs)


def test_searches_and_controls_round_trip_with_any_packet_boundaries(rng):
    requests = [
        (
            SearchRequest(
                generate_bytes(rng),
                rng.randrange(4),
                ber.encode_string(generate_bytes(rng), 0x87),
                generate_bytes(rng),
                *limits,
                rng.random() < 0.5,
            ),
            [
                Control(b"1.2", rng.choice([None, generate_bytes(rng)]), rng.random() < 0.5)
                for _ in range(rng.randint(0, 2))
            ],
        )
        for limits in ((rng.randrange(2**31), rng.randrange(300)) for _ in range(200))
    ]
    data = b"".join(framing.encode_message(1, search.encode(), controls) for search, controls in requests)
    framer = MessageFramer(1 << 20)
    received = []
    offset = 0
    while offset < len(data):
        packet_size = rng.choice([1, 2, 3, 100, 2000])
        received += framer.feed(data[offset : offset + packet_size])
        offset += packet_size
    assert [
        (SearchRequest.decode(content), framing.decode_controls(rest)) for _, _, content, rest in received
    ] == requests
    assert framer.is_idle


@pytest.mark.parametrize(
    ("text", "canonical"),
    [
        ("", ""),
        ("MDS-VO-NAME = LOCAL , O=Grid ", "Mds-Vo-name=LOCAL,o=Grid"),
        ("cn=a;2.5.4.10=grid", "cn=a,o=grid"),
        ('commonName="a, b+c"', "cn=a\\2C b\\2Bc"),
        ("cn=a\\2c\\,\\41", "cn=a\\2C\\2CA"),
        ("cn=a=b,o=grid", "cn=a\\3Db,o=grid"),
        ("sn=b + cn=a", "cn=a+sn=b"),
        ("cn=\\ a\\ ,o=\\#b#", "cn=\\20a\\20,o=\\23b#"),
        ("cn=https://h:1/p?q*,o=\\C3\\A9", "cn=https://h:1/p?q*,o=é"),
        ("GLUE2GroupName=grid", "GLUE2GroupID=grid"),
    ],
)
def test_dn_is_converted_to_canonical_form(text, canonical):
    assert NORMALIZER.parse(text.encode()) == (canonical.encode(), NORMALIZER.normalize(canonical))


@pytest.mark.parametrize(
    "name",
    [
        *("o=grid,", ",o=grid", "cn=a,,o=grid", "o=", "grid", "=grid", "nosuch=a", "cn=#0401", "cn=a+", "cn=a\\"),
        *(
            'cn="a',
            "cn=\\ff",
            "GlueCEStateFreeCPUs=07",
            "cn=a," * dn.MAX_RDNS + "o=grid",
            "cn=" + "a" * dn.MAX_DN_BYTES,
        ),
    ],
    ids=lambda name: name[:30],
)
def test_invalid_dn_is_rejected(name):
    with pytest.raises(UserError, match="invalid dn syntax"):
        NORMALIZER.normalize(name)


def test_each_rdn_is_compared_by_its_own_rule():
    assert NORMALIZER.normalize("Mds-Vo-name=A  b,O=GRID") == NORMALIZER.normalize("mds-vo-name=a B,o=grid")
    assert NORMALIZER.normalize("GLUE2GroupID=GRID,o=glue") != NORMALIZER.normalize("GLUE2GroupID=grid,o=glue")


def test_any_escaped_value_round_trips_in_a_dn(rng):
    for _ in range(1000):
        values = [generate_special_text(rng).encode() for _ in range(rng.randint(1, 3))]
        text = b",".join(b"cn=" + dn.escape_value(value) for value in values)
        assert dn.parse_rdns(text) == [[(b"cn", value)] for value in values]
        canonical, normalized = NORMALIZER.parse(text)
        assert canonical == text
        assert NORMALIZER.parse(b" ; ".join(b"CN = \\" + value.hex("\\").encode() for value in values)) == (
            canonical,
            normalized,
        )
        assert dn.get_parent_dn(normalized) == NORMALIZER.parse(text.partition(b",")[2])[1]


def generate_filter(rng, depth):
    operator = rng.choice("&|!=")
    if depth and operator != "=":
        count = 1 if operator == "!" else rng.randint(1, 3)
        return f"({operator}{''.join(generate_filter(rng, depth - 1) for _ in range(count))})"
    templates = ["a={}", "a>={}", "a<={}", "a~={}", "a=*", "a={}*", "a=*{}", "a={0}*{0}*{0}*{0}"]
    escaped_value = "\\" + generate_special_text(rng).encode().hex("\\")
    return f"({rng.choice(templates).format(escaped_value)})"


def test_filter_encoding_equals_that_of_ldap3(rng):
    for _ in range(300):
        text = generate_filter(rng, 3)
        assert encode_filter(text) == encoder.encode(
            compile_filter(parse_filter(text, None, False, True, None, False).elements[0])
        )


def test_escaped_filter_value_round_trips(rng):
    for _ in range(500):
        value = generate_special_text(rng)
        assert encode_filter(f"(a={escape_filter_value(value)})") == ber.encode_sequence(
            ber.encode_string("a"), ber.encode_string(value), tag=0xA3
        )


@pytest.mark.parametrize(
    ("text", "encoded"),
    [
        ("a=b", "a306 040161 040162"),
        (" ( & (a=*)\n (|) ) ", "a005 870161 a100"),
        ("(a=\\(\\*)", "a307 040161 0402282a"),
        ("(a:dn:r:=b)", "a90c 810172 820161 830162 8401ff"),
        ("(:r:=b)", "a906 810172 830162"),
    ],
)
def test_filter_is_encoded_as_expected(text, encoded):
    assert encode_filter(text) == bytes.fromhex(encoded)


@pytest.mark.parametrize(
    "text",
    [
        *("", "(a=b", "(a=b))", "(a=b)(c=d)", "((a=b))", "(a)", "(=b)", "(:=b)", "(!)", "(!(a=b)(c=d))", "(a>=b*)"),
        *("(a=\\z)", "(!" * MAX_DEPTH + "(a=b)" + ")" * MAX_DEPTH, "(" + " " * 500_000 + "a"),
    ],
    ids=lambda text: text[:20],
)
def test_malformed_filter_is_rejected(text):
    with pytest.raises(UserError, match="bad filter"):
        encode_filter(text)


def test_any_value_round_trips_in_ldif_at_any_width(rng):
    for _ in range(1000):
        pairs = [
            (b"dn", b"o=grid"),
            *((b"cn", rng.choice([generate_bytes(rng), generate_special_text(rng).encode()])) for _ in range(2)),
        ]
        width = rng.choice([0, 4, 20, 76])
        text = b"".join(ldif.format_line(*pair, width) for pair in pairs)
        assert text.isascii()
        (first_line, first_record), (second_line, second_record) = ldif.split_records(text * 2)
        assert (first_line, second_line, first_record) == (1, text.count(b"\n") + 1, second_record)
        assert list(map(ldif.parse_line, ldif.unfold_lines(first_record))) == pairs


def test_times_round_trip(rng):
    for seconds in (rng.randrange(2**32) for _ in range(200)):
        assert (
            matching_rules.parse_generalized_time(matching_rules.format_generalized_time(seconds).encode()) == seconds
        )


@pytest.mark.parametrize("text", ["ldap://host:2170/cn=a/,o=grid", "ldap://host:2170/cn=a%20b%3F", "ldaps://[::1]:636"])
def test_urls_round_trip(text):
    assert str(Url.parse(text)) == text


@pytest.mark.parametrize("text", ["host:2170", "http://host", "ldap://", "ldap://host:port", "ldap://[::1"])
def test_malformed_url_is_rejected(text):
    with pytest.raises(UserError, match="is not a URL"):
        Url.parse(text)


def test_any_base_round_trips_in_a_url(rng):
    for _ in range(300):
        url = Url("host", 2170, generate_special_text(rng) + rng.choice(["", "?", "%41"]))
        assert Url.parse(str(url)) == url


def test_record_omits_empty_and_repeated_values():
    attributes = {"a": [1, 1, None, "", "é"], "b": True, "c": None, "d": 0, "e": "\udcff"}
    expected = b"dn: o=grid\na: 1\na:: w6k=\nb: TRUE\nd: 0\ne: ?\n\n"
    assert ldif.format_record("o=grid", attributes) == ldif.format_record("o=grid", attributes.items()) == expected


def test_generated_entry_omits_empty_and_repeated_values():
    entry = Entry.from_attributes(load_schema(), "CN=A, o=grid", {"CN": ["A", b"A", "é"], "description": []})
    assert (entry.dn, entry.normalized_dn) == ("cn=A,o=grid", b"o=grid,cn=a,")
    assert [(attribute_type.name, values) for attribute_type, values in entry.items()] == [("cn", ["A", "é"])]
