"""Reading YAML into typed settings."""

from pathlib import Path
from typing import Annotated, Literal

import pytest
from msgspec import Meta, Struct

from infosys import yamlfile
from infosys.errors import UserError


class Section(Struct):
    size: Annotated[int, Meta(gt=0)] = 1
    label: str = ""


class NamedItem(Struct):
    name: str


class Document(Struct):
    text: str = ""
    word: Annotated[str, Meta(pattern=r"^\w+$", description="one word")] = ""
    flag: bool = False
    colour: Literal["red", "green"] = "red"
    file: Path | None = None
    section: Section | None = None
    sections: tuple[Section, ...] = ()
    named: tuple[NamedItem, ...] = ()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", Document()),
        ("text: 1.10", Document(text="1.10")),
        ("text: no", Document(text="no")),
        ("text:\N{NO-BREAK SPACE}a\nsection:\n\u202f\u2003size: 2", Document(text="a", section=Section(2))),
        ("flag: Yes\ncolour: GREEN", Document(flag=True, colour="green")),
        ("section:", Document(section=Section())),
        ("section: null", Document()),
        ("sections:", Document(sections=(Section(),))),
        ("sections: []\nnamed:\nfile:\ntext:", Document()),
        ("sections: {size: 1_000}", Document(sections=(Section(1000),))),
    ],
)
def test_declared_type_decides_how_a_value_is_read(create_file, text, expected):
    assert yamlfile.load_file(create_file("a.yaml", text), Document) == expected


@pytest.mark.parametrize("name", ["b", "~no-such-user/b"])
def test_path_is_relative_to_the_file(create_file, tmp_path, name):
    assert yamlfile.load_file(create_file("etc/a.yaml", f"file: {name}"), Document).file == tmp_path / "etc" / name


def test_omitted_keys_keep_the_values_of_the_base(create_file):
    base = Document(text="old", flag=True, section=Section(5, "kept"))
    loaded = yamlfile.load_file(create_file("a.yaml", "flag: false\nsection: {size: 6}"), Document, base=base)
    assert loaded == Document(text="old", section=Section(6, "kept"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("text: a\nflga: true", "a.yaml:2: unknown key 'flga'; did you mean 'flag'?"),
        ("colour: gren", "a.yaml:1: unknown value 'gren'; did you mean 'green'?"),
        ("section:\n  size: 0", "a.yaml:2: 0 must be more than 0"),
        ("section:\n  size: 1,5", "a.yaml:2: expected an integer, not '1,5'"),
        ("word: two words", "a.yaml:1: 'two words' is not one word"),
        ("text: a\ntext: b", "a.yaml:2: the key 'text' is given twice"),
        ("named: [{}]", "a.yaml:1: the key 'name' is missing"),
        ("text: [a]", "a.yaml:1: expected a single value"),
        ("section:\n\tsize: 1", "indent with spaces, not tabs"),
        ("text: " + "[" * 1200, "a.yaml"),
    ],
    ids=lambda value: value[:20],
)
def test_error_names_the_file_the_line_and_the_cause(create_file, text, message):
    with pytest.raises(UserError) as raised:
        yamlfile.load_file(create_file("a.yaml", text), Document)
    assert message in str(raised.value)


@pytest.mark.parametrize(("line", "cause"), [(b"b: caf\xe9 noir", "UTF-8"), (b'b: "open', "quotation mark")])
def test_syntax_error_names_its_line(tmp_path, line, cause):
    path = tmp_path / "file.yaml"
    path.write_bytes(b"a: 1\n" + line + b"\nc: 2\n")
    with pytest.raises(UserError, match=f"file.yaml:2: .*{cause}"):
        yamlfile.load_file(path, dict[str, str])
