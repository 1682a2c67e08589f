"""The base class of errors that are shown to users, and helpers to format them."""


class UserError(Exception):
    """An error that a user or an admin can fix. Its message gives the location, the cause and, if known, the fix."""


def describe_error(error: Exception) -> str:
    """Return a one-line message for `error`. An OSError gives its file name and cause, without the errno."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error)


def escape_unprintable(text: str) -> str:
    """Replace each control character in `text` with its Python escape, so that it is safe in a log or a terminal."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
