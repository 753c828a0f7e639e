"""Paths into nested cells, such as messages[-1].content. They are JMESPath."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from gatecal.base.texts import plain
from gatecal.errors import InputError

AS_TYPED = ".as_typed()"  # the path to a cell's own text, where that is JSON

_ROOT = re.compile(r'"([^"]+)"(?=[.\[]|$)|([^.\[]+)(?=[.\[])')


def root_of(path: str) -> str | None:
    """Return the column that a path starts in; None for a plain name."""
    found = _ROOT.match(path)
    return (found[1] or found[2]) if found else None


def picker(column: object, name: str) -> Callable[[Any], Any] | None:
    """If `column` is a path into the column of this name, the function that picks the value from a cell."""
    if not isinstance(column, str) or plain(column) == plain(name) or root_of(column) != name:
        return None
    if column.endswith(AS_TYPED):
        return lambda cell: cell

    import jmespath

    try:
        path = jmespath.compile(_ROOT.sub("cell", column, count=1))
    except jmespath.exceptions.JMESPathError:
        raise InputError(f"{column!r} is no column and no JMESPath. Write a path like messages[-1].content.") from None

    def pick(cell: Any) -> Any:
        if isinstance(cell, str) and cell[:1] in "[{":  # as a CSV file or SQLite holds it
            with suppress(ValueError, RecursionError):
                cell = json.loads(cell)
        try:
            return path.search({"cell": cell})
        except jmespath.exceptions.JMESPathError as error:
            raise InputError(f"the path {column!r} does not fit a cell ({str(error)[:100]}). Mend it.") from None

    return pick
