"""Variants of a text file: as different editors save it, and randomly corrupted."""

import random

from infosys.errors import UserError

FILE_VARIANTS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "no final newline": str.rstrip,
    "trailing spaces": lambda text: text.replace("\n", "  \n"),
    "comments": lambda text: "# caf\u00e9\n\n" + text.replace("\n", "\n# note\n"),
}
PASTED_VARIANTS = FILE_VARIANTS | {"no-break spaces": lambda text: text.replace(" ", "\N{NO-BREAK SPACE}")}
_REPLACEMENTS = ["", *"\n\t :=#'\"\\$[]{}(),-~&*%\u00e9\0", "9" * 30]


def generate_corrupted_texts(text, count=300):
    generator = random.Random(7)
    for _ in range(count):
        characters = list(text)
        for _ in range(generator.randint(1, 4)):
            offset = generator.randrange(len(characters))
            characters[offset : offset + generator.randint(0, 6)] = generator.choice(_REPLACEMENTS)
        yield "".join(characters)


def assert_only_user_errors(load_text, text, count):
    """Check that `load_text` accepts some of `count` corruptions of `text`, and raises UserError for the others."""
    rejected_count = 0
    for corrupted_text in generate_corrupted_texts(text, count):
        try:
            load_text(corrupted_text)
        except UserError:
            rejected_count += 1
    assert 0 < rejected_count < count
