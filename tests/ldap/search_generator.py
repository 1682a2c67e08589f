"""Generates seeded searches of every type from the entries that they will be run against."""

import random

from infosys.ldap import matching_rules
from infosys.ldap.filter_parser import escape_filter_value

# What a generated grid lacks: repeated spaces, accents, times, unusual numbers, and DNs that need escaping.
EDGE_CASE_SITE = """\
dn: Mds-Vo-name=Odd  One,Mds-Vo-name=local,o=grid
objectClass: Mds
Mds-Vo-name: Odd  One
Mds-validfrom: 20270101120000.0Z
Mds-validto: 202701011400+0100
Mds-keepto: 2027010115Z

dn: GlueSiteUniqueID=a\\,b\\+c=d,Mds-Vo-name=Odd  One,Mds-Vo-name=local,o=grid
objectClass: GlueSite
GlueSiteUniqueID: a,b+c=d
GlueSiteName: Big  Site One
GlueSiteDescription: (a*b) \\ c
GlueSiteOtherInfo: one two
GlueSiteOtherInfo:: IHBhZGRlZCAgaW5mbyA=
GlueSiteOtherInfo: tab\there
GlueSiteLatitude: 46.2
GlueSchemaVersionMajor: -3
GlueSchemaVersionMinor: 12345678901234567890123

dn: GLUE2DomainID=Odd  One,GLUE2GroupID=grid,o=glue
objectClass: GLUE2AdminDomain
GLUE2DomainID: Odd  One
GLUE2EntityName: Big  Site One
GLUE2DomainDescription: Université de Genève
GLUE2EntityOtherInfo: one two
GLUE2EntityOtherInfo: One Two
GLUE2EntityOtherInfo:: IHBhZGRlZCAgaW5mbyA=

dn: GLUE2DomainID=ÉCOLE+GLUE2EntityName=x/y?z,GLUE2DomainID=Odd  One,GLUE2GroupID=grid,o=glue
objectClass: GLUE2UserDomain
GLUE2DomainID: ÉCOLE
GLUE2EntityName: x/y?z
GLUE2UserDomainLevel: 2

"""
MATCHING_RULES = [
    *["caseIgnoreMatch", "2.5.13.2", "caseExactMatch", "caseExactIA5Match", "caseIgnoreIA5Match", "integerMatch"],
    *["caseIgnoreOrderingMatch", "caseExactOrderingMatch", "integerOrderingMatch", "booleanMatch", "noSuchMatch"],
]
EDGE_VALUES = ["", "0", "09", "+9", " 9", "1.5", "-1", "TRUE", "true", "FALSE", "é", "20270101120000", "2027010112Z"]
EDGE_NAMES = ["nosuch", "name", "GLUE2GroupName", "GlueSiteName;binary", "GlueCEInfoDataDir", "o", "Mds-Vo-name"]
# In slapd, GLUE 2 classes do not inherit from `top`. That excludes `top` here, and `@GLUE2...` below.
EDGE_CLASSES = ["GlueTop", "glue2entity", "GLUE2Share", "MdsVo", "nosuch", "GlueCETop", "2.5.6.4"]
# The other operational attributes differ between any two servers.
ATTRIBUTE_SELECTORS = [
    *["*", "1.1", "dn", "", "name", "nosuch", "@GlueCEState", "@gluesite", "@nosuch", "objectclass"],
    *["entryDN", "hasSubordinates", "structuralObjectClass", "subschemaSubentry", "GlueSiteName;binary"],
]
TERM_TYPES = ["=", "=", "=", "*", "*", ">=", "<=", "present", "~=", "rule", "dn", "class", "position"]


class SearchGenerator:
    def __init__(self, seed, entries, schema):
        self.rng = random.Random(seed)
        self.schema = schema
        entries_by_layout = {}
        for entry in entries:
            entries_by_layout.setdefault(entry.layout, []).append(entry)
        self._entry_groups = list(entries_by_layout.values())
        edge_case_entries = [entry for entry in entries if "Odd  One" in entry.dn]
        if edge_case_entries:
            self._entry_groups += [edge_case_entries] * (len(entries_by_layout) // 3)

    def choose_entry(self):
        return self.rng.choice(self.rng.choice(self._entry_groups))

    def generate_search(self):
        """Return the keyword arguments of `encode_search`."""
        rng = self.rng
        entry = self.choose_entry()
        base = self.generate_base(entry)
        scope = rng.choice([0, 1, 2, 2, 2, 2, 3])
        filter_text = self.generate_filter(entry, rng.choice([0, 0, 1, 2, 3]))
        selectors = [self._choose_selector(entry) for _ in range(3)]
        return {
            "base": base,
            "scope": scope,
            "filter_text": filter_text,
            "attributes": selectors[: rng.randint(0, 3)],
            "types_only": rng.random() < 0.05,
            "size_limit": rng.choice([1, 2, 10, *[0] * 30]),
        }

    def _choose_selector(self, entry):
        special_selector = self.rng.choice(ATTRIBUTE_SELECTORS)
        attribute_name = self.choose_name(self.rng.choice(entry.layout.attribute_types))
        return self.rng.choice([special_selector, attribute_name])

    def generate_base(self, entry):
        """Return the DN of `entry` or of an ancestor, which is sometimes written differently or is invalid."""
        rdns = entry.dn.split(",")
        base = ",".join(rdns[self.rng.randrange(len(rdns)) :])
        variants = [
            *[base.lower(), base.upper(), base.replace(",", " , "), base.replace("=", " = "), base.replace(",", ";")],
            *[f"cn=absent,{base}", f"nosuch=x,{base}", f"{base},", f"{base},o=else", base.replace("r", "\\72", 1)],
        ]
        return self.rng.choice(variants) if self.rng.random() < 0.2 else base

    def choose_name(self, attribute_type):
        name = attribute_type.name
        return self.rng.choice([name, name, name.lower(), attribute_type.names[-1].upper(), attribute_type.oid])

    def generate_filter(self, entry, depth):
        rng = self.rng
        if not depth or rng.random() < 0.15:
            return f"({self._generate_term(entry if rng.random() < 0.75 else self.choose_entry())})"
        operator = rng.choice("&&||!")
        operand_count = 1 if operator == "!" else rng.choice([0, 1, 2, 2, 2, 2, 3, 3, 4])
        return f"({operator}{''.join(self.generate_filter(entry, depth - 1) for _ in range(operand_count))})"

    def _generate_term(self, entry):
        rng = self.rng
        attribute_type, values = rng.choice(list(entry.items()))
        term_type = rng.choice(TERM_TYPES)
        if term_type == "class" or attribute_type.name == "objectClass":
            class_name = rng.choice([*entry.get("objectClass"), rng.choice(EDGE_CLASSES)])
            return (
                f"{rng.choice(['objectClass', 'OBJECTCLASS', 'structuralObjectClass'])}={self._vary_case(class_name)}"
            )
        if term_type == "position":
            dn_term = f"entryDN={escape_filter_value(self.generate_base(entry))}"
            return rng.choice([dn_term, "hasSubordinates=TRUE", "hasSubordinates=FALSE"])
        if term_type == "dn":
            name, _, value = rng.choice(entry.dn.split(",")).partition("=")
            rule = rng.choice(["", "", f":{rng.choice(MATCHING_RULES)}"])
            return f"{name}:dn{rule}:={escape_filter_value(self._vary_case(value))}"
        return self._generate_attribute_term(term_type, attribute_type, values)

    def _generate_attribute_term(self, term_type, attribute_type, values):
        rng = self.rng
        name = self.choose_name(attribute_type) if rng.random() < 0.9 else rng.choice(EDGE_NAMES)
        value = self.vary_value(attribute_type, rng.choice(values))
        escaped_value = escape_filter_value(value)
        if term_type == "present":
            return f"{name}=*"
        if term_type == "rule":
            left_side = rng.choice([f"{name}:", f"{name}:{rng.choice(MATCHING_RULES)}:", ":2.5.13.2:"])
            return f"{left_side}={escaped_value}"
        if term_type == "*" and value:
            return f"{name}={self._generate_substrings(value)}"
        if term_type == "~=" and attribute_type.syntax == matching_rules.INTEGER:  # slapd matches text phonetically
            return f"{attribute_type.name}~={escaped_value}"
        # Mds-Vo-name has an ordering rule in MDS-2, but not in BDII.
        if term_type in (">=", "<=") and "Mds-Vo-name" not in (name, attribute_type.name):
            return f"{name}{term_type}{escaped_value}"
        return f"{name}={escaped_value}"

    def _generate_substrings(self, value):
        rng = self.rng
        offsets = sorted(rng.randint(0, len(value)) for _ in range(2 * rng.randint(1, 3)))
        starts = [0, *offsets[1::2]]
        ends = [*offsets[::2], None]
        substrings = [value[start:end] for start, end in zip(starts, ends, strict=True)]
        return "*".join(escape_filter_value(substring) if rng.random() < 0.7 else "" for substring in substrings)

    def _vary_case(self, value):
        return self.rng.choice([value, value, value, value.lower(), value.upper()])

    def vary_value(self, attribute_type, value):
        """Return `value`, or a value that is close to it, for an assertion on `attribute_type`."""
        rng = self.rng
        if rng.random() < 0.1:
            return rng.choice(EDGE_VALUES)
        if attribute_type.syntax == matching_rules.INTEGER:
            return str(int(value) + rng.choice([0, 0, 1, -1, 100]))
        variants = [f" {value}  ", value.replace(" ", "   "), value[:-1], value.replace("é", "e\u0301")]
        return rng.choice(variants) if rng.random() < 0.2 else self._vary_case(value)
