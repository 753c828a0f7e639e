"""The page's files, and the requests that it sends."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, TypeVar

from fastapi import BackgroundTasks, FastAPI, Response
from pydantic import Field
from starlette.types import ASGIApp

from gatecal.base.digests import Json
from gatecal.http import server
from gatecal.http.bodies import Body, Text
from gatecal.http.door import Door
from gatecal.kinds.registry import KINDS
from gatecal.labels.entries import AUDIT
from gatecal.labels.people import person_called
from gatecal.project.file import ProjectFile
from gatecal.web import storing
from gatecal.web.sitting import Name, Sitting, Task
from gatecal.web.work import LabellingWork

_Result = TypeVar("_Result")

_PAGE = Path(__file__).with_name("page")
_FILES = {"/": _PAGE / "index.html"} | {f"/{path.name}": path for path in _PAGE.iterdir() if path.suffix != ".html"}
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Arrival(Body):
    name: Name = Field(max_length=100)
    browser: Name
    is_the_same: bool | None = None


class Asking(Sitting):
    count: int = Field(5, ge=1, le=100)
    passed: list[Name] = []


class Label(Sitting):
    queue_id: Name
    label: Literal["right", "wrong", "skipped", "undone"]
    answer: Text | None = None
    step: Name


class Holding(Sitting):
    rows: list[Name] = Field(max_length=200)


class Search(Body):
    typed: Text
    count: int = Field(ge=1)


def serve(
    load: Callable[[], ProjectFile], gate: str, first: Task | None, where: tuple[str, int], say: Callable[[str], None]
) -> None:
    token = server.token_for(where[0])
    with ThreadPoolExecutor(1) as thread:
        work = thread.submit(LabellingWork, load, gate).result()
        try:
            if first == "audit":
                KINDS[work.dispatcher.population.config.kind].check_it_can("be audited", gate)
            app = _application(work, thread, first or work.tasks[0])
            public = _FILES if token else ()  # a browser must load the page before it can send the token
            server.run(Door(app, token, public), *where, lambda url: say(f"Label gate '{gate}' at {url}/"))
        finally:
            thread.submit(work.close).result()


def _application(work: LabellingWork, thread: ThreadPoolExecutor, first: Task) -> ASGIApp:
    app = server.new_app(openapi_url=None)

    def in_turn(call: Callable[..., _Result], *arguments: object) -> Awaitable[_Result]:
        return asyncio.wrap_future(thread.submit(call, *arguments))

    for address, path in _FILES.items():
        app.get(address)(_file(path))

    @app.post("/api/gate")
    async def about() -> Json:
        return {"gate": work.gate, "key": work.key, "tasks": work.tasks, "first": first}

    @app.post("/api/rows")
    async def rows(body: Asking) -> Json:
        return await in_turn(work.rows, body, body.count, body.passed)

    @app.post("/api/progress")
    async def progress(body: Sitting) -> Json:
        return await in_turn(work.progress, body.task)

    @app.post("/api/answers")
    async def answers(body: Search) -> Json:
        return await in_turn(work.answers, body.typed, body.count)

    _add_the_writes(app, work, thread)
    return app


def _add_the_writes(app: FastAPI, work: LabellingWork, thread: ThreadPoolExecutor) -> None:
    """These do not wait for the work's thread, so a label is stored also while rows are being scored."""

    @app.post("/api/person")
    def person(body: Arrival) -> Json:
        with work.dispatcher.population.claim():
            return {"person": person_called(work.dispatcher.labelling, body.name, body.browser, body.is_the_same)}

    @app.post("/api/label")
    def label(body: Label, afterwards: BackgroundTasks) -> Json:
        outcome = storing.store(work.dispatcher, body, body.queue_id, body.label, body.answer, body.step)
        if body.queue_id.startswith(AUDIT):
            afterwards.add_task(lambda: thread.submit(work.tell_of_the_audit).result())
        return {"outcome": outcome}

    @app.post("/api/take")
    def take(body: Holding) -> Json:
        return {"rows": storing.lease(work.dispatcher, body, body.rows, len(body.rows))}

    @app.post("/api/renew")
    def renew(body: Holding) -> Json:
        return {"lost": storing.renew(work.dispatcher, body, body.rows)}

    @app.post("/api/leave")
    def leave(body: Holding) -> Json:
        storing.release(work.dispatcher, body, body.rows)
        return {}


def _file(path: Path) -> Callable[[], Response]:
    content = path.read_bytes()
    return lambda: Response(content, media_type=_MEDIA_TYPES.get(path.suffix), headers=_HEADERS)
