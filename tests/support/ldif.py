"""Builders of LDIF records for tests. Each returns text, or a `Record`, which is text that also has its DN."""

from base64 import b64encode

LOCAL_SUFFIX = "Mds-Vo-name=local,o=grid"
RESOURCE_SUFFIX = "Mds-Vo-name=resource,o=grid"
RESOURCE_GROUP = "GLUE2GroupID=resource,o=glue"


class Record(str):
    """The text of one LDIF record. `dn` is the parent DN for its children."""

    dn: str


def format_attribute(name, value):
    text = str(value)
    if "\n" in text or "\r" in text or text != text.strip() or text.startswith((":", "<")):
        return f"{name}:: {b64encode(text.encode()).decode()}"
    return f"{name}: {text}"


def build_record(dn, classes="extensibleObject", **attributes):
    """Return the record of `dn`, with its naming attribute and the space-separated object `classes`.

    An underscore in an attribute name stands for a hyphen. A list gives several values, and None gives none.
    """
    naming_attribute, _, naming_value = dn.partition(",")[0].partition("=")
    lines = [f"dn: {dn}"]
    lines += [f"objectClass: {name}" for name in classes.split()]
    lines.append(f"{naming_attribute}: {naming_value}")
    for name, values in attributes.items():
        for value in values if isinstance(values, list | tuple) else [values]:
            if value is not None:
                lines.append(format_attribute(name.replace("_", "-"), value))
    record = Record("\n".join(lines) + "\n\n")
    record.dn = dn
    return record


def build_prefixed_record(prefix, parent, classes, **attributes):
    """Return a record below `parent`, named by its first attribute. `prefix` goes before each class and attribute."""
    prefixed = {prefix + name: values for name, values in attributes.items()}
    naming_attribute = next(iter(prefixed))
    dn = f"{naming_attribute}={prefixed.pop(naming_attribute)},{parent}"
    return build_record(dn, " ".join(prefix + name for name in classes.split()), **prefixed)


def build_glue2_entity(classes, entity_id, parent="o=glue", **attributes):
    """Return a GLUE 2 record that is named by the first of `classes`. The prefix GLUE2 is supplied."""
    naming = {f"{classes.split()[0]}ID": entity_id}
    return build_prefixed_record("GLUE2", parent, classes, **naming, **attributes)


def build_queue(queue_id, parent=RESOURCE_SUFFIX, **attributes):
    """Return a GLUE 1.3 queue, in production unless `attributes` give another state."""
    attributes = {"GlueCEStateStatus": "Production"} | attributes
    return build_record(f"GlueCEUniqueID={queue_id},{parent}", "GlueCETop GlueCE GlueCEState", **attributes)


def build_service(service_id, parent=RESOURCE_GROUP, **attributes):
    """Return a GLUE 2 service of the type "test"."""
    dn = f"GLUE2ServiceID={service_id},{parent}"
    return build_record(dn, "GLUE2Entity GLUE2Service", GLUE2ServiceType="test", **attributes)
