"""The page's files, and the requests that it sends."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from fastapi import BackgroundTasks, Response
from pydantic import Field, StringConstraints
from starlette.types import ASGIApp

from gatecal.base.digests import Json
from gatecal.http import server
from gatecal.http.bodies import Body, Text
from gatecal.http.door import Door
from gatecal.labels.entries import AUDIT
from gatecal.project.file import ProjectFile
from gatecal.web.work import LEASE_SECONDS, LabellingWork, Task

_Result = TypeVar("_Result")
_Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]

_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/view.js": ("view.js", "text/javascript"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Person(Body):
    by: _Name
    task: Task


class Label(Person):
    queue_id: _Name
    label: Literal["right", "wrong", "skipped", "undone"]
    answer: Text | None = None
    step: _Name


class Leaving(Person):
    rows: list[_Name] = Field(max_length=200)


class Search(Body):
    typed: Text


def serve(
    load: Callable[[], ProjectFile], gate: str, first: Task | None, where: tuple[str, int], say: Callable[[str], None]
) -> None:
    token = server.token_for(where[0])
    with ThreadPoolExecutor(1) as thread:
        work = thread.submit(LabellingWork, load, gate).result()
        try:
            app = _application(work, thread, first or work.tasks[0])
            public = _FILES if token else ()  # a browser must load the page before it can send the token
            server.run(Door(app, token, public), *where, lambda url: say(f"Label gate '{gate}' at {url}/"))
        finally:
            thread.submit(work.close).result()


def _application(work: LabellingWork, thread: ThreadPoolExecutor, first: Task) -> ASGIApp:
    app = server.new_app(openapi_url=None)

    def in_turn(call: Callable[..., _Result], *arguments: object) -> Awaitable[_Result]:
        return asyncio.wrap_future(thread.submit(call, *arguments))

    for path, (name, kind) in _FILES.items():
        app.get(path)(_file(name, kind))

    @app.post("/api/gate")
    async def about() -> Json:
        return {"gate": work.gate, "tasks": work.tasks, "first": first, "lease_seconds": LEASE_SECONDS}

    @app.post("/api/rows")
    async def rows(body: Person) -> Json:
        return {"rows": await in_turn(work.rows, body.task, body.by)}

    @app.post("/api/progress")
    async def progress(body: Person) -> Json:
        return await in_turn(work.progress, body.task, body.by)

    @app.post("/api/answers")
    async def answers(body: Search) -> Json:
        return {"answers": await in_turn(work.answers, body.typed)}

    @app.post("/api/label")
    def label(body: Label, afterwards: BackgroundTasks) -> Json:
        work.store(body.task, body.by, body.queue_id, body.label, body.answer, body.step)
        if body.queue_id.startswith(AUDIT):
            afterwards.add_task(lambda: thread.submit(work.tell_of_the_audit).result())
        return {}

    @app.post("/api/leave")
    def leave(body: Leaving) -> Json:
        work.release(body.by, body.rows)
        return {}

    return app


def _file(name: str, kind: str) -> Callable[[], Response]:
    content = (Path(__file__).with_name("page") / name).read_bytes()
    return lambda: Response(content, media_type=kind, headers=_HEADERS)
