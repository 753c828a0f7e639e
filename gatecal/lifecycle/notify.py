"""The project's webhook."""

import json
import logging

from gatecal.base.environment import expanded
from gatecal.errors import InputError
from gatecal.project.file import ProjectFile
from gatecal.store.files import now

_TIMEOUT = 5


def notify(project: ProjectFile, event: str, gate: str, text: str, **details: object) -> None:
    """Post a small JSON message. A dead endpoint is logged, and never fails what is being reported."""
    if project.options.notify is None:
        return
    from http.client import HTTPException
    from urllib.request import Request, urlopen

    body = {"event": event, "gate": gate, "at": now(), "text": f"gatecal: {gate}: {text}", **details}
    try:
        request = Request(
            expanded(project.options.notify), json.dumps(body).encode(), {"Content-Type": "application/json"}
        )
        urlopen(request, timeout=_TIMEOUT).close()
    except (OSError, ValueError, HTTPException, InputError) as error:
        # Not the error's text: that can hold the URL, which is often the secret.
        logging.getLogger("gatecal").warning("The notify endpoint did not take the message (%s).", type(error).__name__)
