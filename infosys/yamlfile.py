"""Reads a YAML file into typed settings. Each error names the file, the line and a likely fix."""

import difflib
import os
import re
from pathlib import Path
from typing import Any

import yaml
from msgspec import inspect
from yaml.composer import Composer
from yaml.reader import ReaderError

from infosys.errors import UserError

# Large enough for a replica catalogue of several hundred thousand files.
MAX_BYTES = 64 << 20
MAX_NODES = 5_000_000
MAX_DEPTH = 32

_INTEGER = re.compile(r"[-+]?\d[\d_]*")
_FLOAT = re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)([eE][-+]?\d\d?)?")
# The UTF-8 forms of U+00A0, U+2000 to U+200A and U+202F, which text copied from a web page has in place of spaces.
_TYPOGRAPHIC_SPACE = re.compile(rb"\xc2\xa0|\xe2\x80[\x80-\x8a\xaf]")

type _RecordType = inspect.StructType | inspect.DataclassType


class _Loader(Composer, yaml.CSafeLoader):
    """Combines libyaml's parser, which is three times faster, with the Python composer, which survives deep nesting."""

    def __init__(self, text: bytes) -> None:
        yaml.CSafeLoader.__init__(self, text)
        Composer.__init__(self)


class _NodeError(Exception):
    """An error whose message starts with the line number of `node`."""

    def __init__(self, node: yaml.Node, message: str) -> None:
        super().__init__(f"{node.start_mark.line + 1}: {message}")


def load_file[T](path: Path, target_type: type[T], section: str | None = None, base: T | None = None) -> T:
    """Read the YAML file at `path` as `target_type`, a msgspec Struct or any other type that msgspec supports.

    If the file has the top-level key `section`, only the value of that key is read. Keys that the file omits keep their
    values from `base`.

    The declared type decides how a scalar is read, so `version: 1.10` and `country: no` stay text. A `Path` is relative
    to the file. A custom type is built by its `parse` method. An `Any` field belongs to another reader, and is True
    unless its value is `null`. A field whose encoded name starts with `_` is not a key, and `_location` receives the
    file and line of its record.
    """
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path}: the file is larger than {MAX_BYTES >> 20} MiB")
    root = _compose_document(path)
    if root is None:
        root = yaml.MappingNode("tag:yaml.org,2002:map", [], yaml.Mark("", 0, 0, 0, None, 0))
    if isinstance(root, yaml.MappingNode):
        root = next((value for key, value in root.value if key.value == section), root)
    converter = _Converter(path.absolute().parent, str(path))
    try:
        loaded: T = converter.convert_node(root, inspect.type_info(target_type), 0, base)
    except _NodeError as error:
        raise UserError(f"{path}:{error}") from None
    return loaded


def parse_scalar(text: str, target_type: Any, location: str) -> Any:
    """Convert `text`, from an option or another file format, as YAML would. An error starts with `location`."""
    node = yaml.ScalarNode("tag:yaml.org,2002:str", text)
    try:
        return _Converter(Path.cwd()).convert_by_type(node, inspect.type_info(target_type), 0, None)
    except (ValueError, UserError) as error:
        raise UserError(f"{location}: {error}") from None


def suggest_choice(word: str, choices: list[str]) -> str:
    """Return a hint that names the member of `choices` closest to `word`, or all of them if none is close."""
    close_matches = difflib.get_close_matches(word.lower(), choices, 1)
    if close_matches:
        return f"did you mean {close_matches[0]!r}?"
    return f"the choices are {', '.join(choices)}"


def _compose_document(path: Path) -> yaml.Node | None:
    data = _TYPOGRAPHIC_SPACE.sub(b" ", path.read_bytes())
    try:
        root: yaml.Node | None = yaml.compose(data, _Loader)
    except yaml.MarkedYAMLError as error:
        raise UserError(f"{path}:{_describe_syntax_error(error, data)}") from None
    except ReaderError as error:
        line_number = data.count(b"\n", 0, error.position) + 1
        raise UserError(f"{path}:{line_number}: {error.reason}; save the file as UTF-8 text") from None
    except RecursionError:
        raise UserError(f"{path}: values are nested deeper than {MAX_DEPTH} levels") from None
    return root


def _describe_syntax_error(error: yaml.MarkedYAMLError, data: bytes) -> str:
    is_unclosed = "end of stream" in str(error.problem)
    mark = error.context_mark if is_unclosed else error.problem_mark
    line_index = mark.line if mark else 0
    line = b"".join(data.splitlines()[line_index : line_index + 1])
    description = f"{line_index + 1}: {error.problem}"
    if is_unclosed:
        return f"{description}; close the quotation mark"
    if re.match(rb" *\t", line):
        return f"{description}; indent with spaces, not tabs"
    if "alias" in str(error):
        return f"{description}; quote a value that starts with *"
    return description


class _Converter:
    """Converts YAML nodes to typed values. Paths are relative to `base_directory`."""

    def __init__(self, base_directory: Path, file_name: str = "") -> None:
        self._base_directory = base_directory
        self._file_name = file_name
        self._node_count = 0

    def convert_node(self, node: yaml.Node, value_type: inspect.Type, depth: int, base: Any = None) -> Any:
        """Convert `node` within the size limits, and add its line number to any error."""
        self._node_count += 1
        if self._node_count > MAX_NODES:
            raise _NodeError(node, f"the file has more than {MAX_NODES} values")
        if depth > MAX_DEPTH:
            raise _NodeError(node, f"values are nested deeper than {MAX_DEPTH} levels")
        try:
            return self.convert_by_type(node, value_type, depth + 1, base)
        except (ValueError, UserError) as error:
            raise _NodeError(node, str(error)) from None

    def convert_by_type(self, node: yaml.Node, value_type: inspect.Type, depth: int, base: Any) -> Any:
        """Convert `node` to `value_type`. Raises ValueError or UserError without a line number."""
        match value_type:
            case inspect.Metadata(type=inspect.StrType(pattern=str(pattern)), extra_json_schema={"description": form}):
                text = self.convert_by_type(node, inspect.StrType(), depth, base)
                if not re.search(pattern, text):
                    raise ValueError(f"{text!r} is not {form}")
                return text
            case inspect.Metadata():
                return self.convert_by_type(node, value_type.type, depth, base)
            case inspect.AnyType():
                return not (_is_null(node) and node.value)
            case inspect.UnionType():
                member_type = _select_union_member(node, value_type)
                if _is_null(node) and value_type.includes_none and not _is_default_section(node, member_type):
                    return None
                return self.convert_by_type(node, member_type, depth, base)
            case inspect.StructType() | inspect.DataclassType():
                return self._convert_record(node, value_type, depth, base)
            case inspect.DictType():
                return self._convert_dict(node, value_type, depth)
            case inspect.CollectionType():
                return self._convert_collection(node, value_type, depth)
        is_blank_text = isinstance(value_type, inspect.StrType) and not node.value
        if not isinstance(node, yaml.ScalarNode) or (_is_null(node) and not is_blank_text):
            raise ValueError("expected a single value here")
        return self._convert_scalar(node.value, value_type)

    def _convert_dict(self, node: yaml.Node, dict_type: inspect.DictType, depth: int) -> dict[Any, Any]:
        return {
            self.convert_node(key, dict_type.key_type, depth): self.convert_node(value, dict_type.value_type, depth)
            for key, value in _get_mapping_items(node).values()
        }

    def _convert_collection(self, node: yaml.Node, collection_type: inspect.CollectionType, depth: int) -> Any:
        if isinstance(node, yaml.SequenceNode):
            item_nodes = node.value
        elif _is_null(node) and not _is_default_section(node, collection_type.item_type):
            item_nodes = []
        else:
            item_nodes = [node]
        items = [self.convert_node(item_node, collection_type.item_type, depth) for item_node in item_nodes]
        return items if isinstance(collection_type, inspect.ListType) else tuple(items)

    def _convert_record(self, node: yaml.Node, record_type: _RecordType, depth: int, base: Any) -> Any:
        fields_by_key = {field.encode_name: field for field in record_type.fields if field.encode_name[0] != "_"}
        values = {}
        for field in record_type.fields:
            if field.encode_name == "_location":
                values[field.name] = f"{self._file_name}:{node.start_mark.line + 1}"
            elif base is not None:
                values[field.name] = getattr(base, field.name)
        items = _get_mapping_items(node)
        for key, (key_node, _) in items.items():
            if key not in fields_by_key:
                raise _NodeError(key_node, f"unknown key {key!r}; {suggest_choice(key, list(fields_by_key))}")
        for key, (_, value_node) in items.items():
            field = fields_by_key[key]
            values[field.name] = self.convert_node(value_node, field.type, depth, values.get(field.name))
        for key, field in fields_by_key.items():
            if field.required and field.name not in values:
                raise ValueError(f"the key {key!r} is missing")
        return record_type.cls(**values)

    def _convert_scalar(self, text: str, value_type: inspect.Type) -> Any:
        match value_type:
            case inspect.CustomType() if value_type.cls is Path:
                return self._base_directory / os.path.expanduser(text)
            case inspect.CustomType():
                return value_type.cls.parse(text)  # type: ignore[attr-defined]
            case inspect.BoolType():
                if text.lower() not in yaml.SafeLoader.bool_values:
                    raise ValueError(f"expected true or false, not {text!r}")
                return yaml.SafeLoader.bool_values[text.lower()]
            case inspect.LiteralType():
                choices = {str(value).lower(): value for value in value_type.values}
                if text.lower() not in choices:
                    raise ValueError(f"unknown value {text!r}; {suggest_choice(text, list(choices))}")
                return choices[text.lower()]
            case inspect.IntType() | inspect.FloatType():
                return _parse_number(text, value_type)
            case inspect.StrType() if value_type.pattern and not re.search(value_type.pattern, text):
                raise ValueError(f"{text!r} does not match the pattern {value_type.pattern}")
        return text


def _parse_number(text: str, number_type: inspect.IntType | inspect.FloatType) -> float:
    number: float
    if isinstance(number_type, inspect.IntType):
        if not _INTEGER.fullmatch(text):
            raise ValueError(f"expected an integer, not {text!r}")
        number = int(text)
    else:
        if not _FLOAT.fullmatch(text):
            raise ValueError(f"expected a number, not {text!r}")
        number = float(text)
    if number_type.gt is not None and number <= number_type.gt:
        raise ValueError(f"{text} must be more than {number_type.gt}")
    if number_type.ge is not None and number < number_type.ge:
        raise ValueError(f"{text} must be at least {number_type.ge}")
    if number_type.le is not None and number > number_type.le:
        raise ValueError(f"{text} must be at most {number_type.le}")
    return number


def _is_null(node: yaml.Node) -> bool:
    return bool(node.tag == "tag:yaml.org,2002:null")


def _is_default_section(node: yaml.Node, value_type: inspect.Type) -> bool:
    """Return whether `node` is the empty value of a key such as `gris:`, which selects the section's defaults."""
    return (
        _is_null(node)
        and not node.value
        and isinstance(value_type, inspect.StructType | inspect.DataclassType)
        and not any(field.required for field in value_type.fields)
    )


def _select_union_member(node: yaml.Node, union_type: inspect.UnionType) -> inspect.Type:
    """Return the first member that is written as this class of node, or else the first that is not None."""
    member_types = [member for member in union_type.types if not isinstance(member, inspect.NoneType)]
    return next((member for member in member_types if isinstance(node, _get_node_class(member))), member_types[0])


def _get_node_class(value_type: inspect.Type) -> type[yaml.Node]:
    if isinstance(value_type, inspect.StructType | inspect.DataclassType | inspect.DictType):
        return yaml.MappingNode
    if isinstance(value_type, inspect.CollectionType):
        return yaml.SequenceNode
    return yaml.ScalarNode


def _get_mapping_items(node: yaml.Node) -> dict[str, tuple[yaml.Node, yaml.Node]]:
    """Return the key node and the value node of each item, by the text of the key."""
    if _is_null(node):
        return {}
    if not isinstance(node, yaml.MappingNode):
        raise ValueError("expected 'key: value' lines here")
    items = {}
    for key_node, value_node in node.value:
        if not isinstance(key_node.value, str):
            raise _NodeError(key_node, "a key must be plain text, not a list or a mapping")
        if key_node.value in items:
            raise _NodeError(key_node, f"the key {key_node.value!r} is given twice")
        items[key_node.value] = (key_node, value_node)
    return items
