"""The project's webhook."""

import html
import json
import logging
import re
from urllib.parse import urlsplit

from gatecal.base.digests import Json
from gatecal.base.environment import expanded
from gatecal.errors import InputError
from gatecal.project.file import ProjectFile
from gatecal.release.verdict import Verdict
from gatecal.store.files import now

_TIMEOUT = 5
_HOSTS = {  # matched against the host with the path
    "slack": r"^hooks\.slack\.com/|/api/webhooks/.*/slack$",
    "discord": r"/api/(v\d+/)?webhooks/\d+/[\w-]+$",
    "teams": r"\.(webhook\.office|logic\.azure|api\.powerplatform)\.com[:/]",
}


def notify(
    project: ProjectFile, event: str, gate: str, text: str, gate_verdict: Verdict | None, **details: object
) -> None:
    """Post a small JSON message. A dead endpoint is logged, and never fails what is being reported."""
    if project.options.notify is None:
        return
    from http.client import HTTPException
    from urllib.request import Request, urlopen

    body = {"event": event, "gate": gate, "at": now(), "text": f"gatecal: {gate}: {text}", **details}
    body |= gate_verdict.in_words() if gate_verdict else {}
    try:
        url = expanded(project.options.notify)
        host = "".join(urlsplit(url)[1:3])
        likely = next((name for name in _HOSTS if re.search(_HOSTS[name], host)), "json")
        form = project.options.notify_format or likely
        # Discord refuses Python's own name for itself.
        headers = {"Content-Type": "application/json", "User-Agent": "gatecal"}
        urlopen(Request(url, json.dumps(_shaped(body, form)).encode(), headers), timeout=_TIMEOUT).close()
    except (OSError, ValueError, HTTPException, InputError) as error:
        # Not the error's text: that can hold the URL, which is often the secret.
        logging.getLogger("gatecal").warning("The notify endpoint did not take the message (%s).", type(error).__name__)


def _shaped(body: Json, form: str) -> Json:
    """A message can quote users' text, which must mention nobody and link to nothing."""
    text = body["text"]
    if form == "slack":
        return {**body, "text": html.escape(text, quote=False), "mrkdwn": False}
    if form == "discord":
        return {"content": re.sub(r"([\\*_~`|\[\]<>])", r"\\\1", text)[:2000], "allowed_mentions": {"parse": []}}
    if form == "teams":
        block = {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": text[:4000]}]}
        card = {"type": "AdaptiveCard", "version": "1.2", "body": [block]}
        return {
            "type": "message",
            "attachments": [{"contentType": "application/vnd.microsoft.card.adaptive", "content": card}],
        }
    return body
