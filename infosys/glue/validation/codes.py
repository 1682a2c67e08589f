"""The title of each code. Codes from E027, W046 and I098 up are infosys's own; the others are glue-validator's."""

from infosys.glue.validation.other_info import OTHER_INFO
from infosys.glue.validation.rules import RULES

CODE_TITLES = {
    **{rule.code: rule.title for rule in reversed(RULES)},
    **{convention.code: f"OtherInfo {key} is not {convention.description}" for key, convention in OTHER_INFO.items()},
    "E003": "a VO's share is not a percentage",
    "E004": "a VO has two shares",
    "E005": "a share is not of the form VO:PERCENT",
    "E007": "the VOs' shares add up to over 100%",
    "E021": "unknown object class",
    "E025": "a class that others depend on is not published",
    "E026": "the domain key differs from the domain in the DN",
    "E027": "a required foreign key is missing",
    "E028": "a foreign key has no target",
    "E029": "an ID is used twice",
    "E030": "a DN is used twice",
    "E031": "a record or a line cannot be read",
    "W034": "a mandatory attribute is missing",
    "W035": "an attribute should not be published",
    "W036": "a single-valued attribute has several values",
    "W037": "a value has the wrong type",
    "W038": "a value is empty",
    "W042": "unknown platform",
    "W043": "unknown OS family",
    "W044": "unknown OS name (only with --strict)",
    "W046": "GLUE 1.3 and GLUE 2 give different time limits",
    "W047": "an attribute is unknown, not allowed here, or inconsistent with the DN",
    "W048": "the site exceeds the limits of the queue model, so some of its queues are not listed or matched",
    "I012": "a share's VO is not a valid name",
    "I013": "a CPUScalingReference names an unknown benchmark",
    "I095": "a recommended attribute is missing",
    "I098": "a value is not in its open list",
    "I099": "a URL's host has no domain",
    "I100": "a state is 'Unknown', as when a server holds the entry of a failing source",
}
