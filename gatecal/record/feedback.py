"""Where a service writes the requests that it has drawn, and the feedback on any request, for a project to read."""

import re
from uuid import uuid4

# Folders within the decision log. Readers of the log pass over a name that starts with an underscore.
CHECKS = "_checks"  # the drawn requests, and their feedback
FEEDBACK = "_feedback"  # that on other requests

_DRAWN = "c"
_NOT_DRAWN = "r"
_ID = re.compile(rf"[{_DRAWN}{_NOT_DRAWN}][0-9a-f]{{16}}")


def new_request_id(is_drawn: bool) -> str:
    return (_DRAWN if is_drawn else _NOT_DRAWN) + uuid4().hex[-16:]


def is_request_id(value: object) -> bool:
    return isinstance(value, str) and bool(_ID.fullmatch(value))


def is_drawn(request: str) -> bool:
    return request.startswith(_DRAWN)
