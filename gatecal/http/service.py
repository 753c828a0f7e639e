"""The routes. Each is one call of a `Gate`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any, cast

from fastapi import Body, FastAPI, Path, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from starlette.types import ASGIApp

from gatecal.adapters import filters
from gatecal.base.digests import Json
from gatecal.base.roles import joined
from gatecal.errors import InputError, SourceError, StoreUnavailableError
from gatecal.http import bodies, server
from gatecal.http.batching import Input
from gatecal.http.catalogue import Catalogue, Entry
from gatecal.http.door import Door, Refusal
from gatecal.http.metrics import Metrics
from gatecal.http.shortcut import with_a_shortcut_to_ask
from gatecal.record.policy import REJECT
from gatecal.serving.outcomes import UNAVAILABLE

_HEALTH = ("/healthz", "/readyz")
_PROBLEMS = {
    400: "The body cannot be read.",
    401: "The token is missing or wrong.",
    403: "The server has no token, and the request comes from another host or site, or through a proxy.",
    404: "There is no such gate.",
    408: "The body came too slowly.",
    409: "The request does not suit this gate.",
    413: "The body is too large.",
    422: "A field is missing, wrong or too long.",
    503: "The server is full, or the gate is not ready.",
}
_CANNOT_JUDGE = {
    "stale": "is stale, so it has accepted and rejected nothing",
    UNAVAILABLE: "cannot reach its model",
    StoreUnavailableError.reason: "cannot reach its store",
}


def serve(places: Sequence[str], host: str, port: int, log: str | None, say: Callable[[str], None]) -> None:
    token = server.token_for(host)
    with Catalogue(places, log, say) as catalogue:
        names = ", ".join(catalogue.entries)
        server.run(application(catalogue, token), host, port, lambda url: say(f"Serving {names} at {url}"))


def application(catalogue: Catalogue, token: str | None) -> ASGIApp:
    problem = {"application/json": {"schema": {"$ref": "#/components/schemas/Problem"}}}
    problems = {status: {"content": problem, "description": text} for status, text in _PROBLEMS.items()}
    app = server.new_app(title="gatecal", version="1", responses=problems, generate_unique_id_function=_name_of)
    metrics = Metrics(catalogue.entries)
    gate_name = Annotated[str, Path(examples=list(catalogue.entries))]
    _add_decisions(app, catalogue, metrics, gate_name)
    _add_reports(app, catalogue, metrics, gate_name)
    _complete(app.openapi(), list(catalogue.entries), has_token=bool(token))
    return metrics.timing(Door(with_a_shortcut_to_ask(app, catalogue.entries), token, _HEALTH, urgent=["/metrics"]))


def _add_decisions(app: FastAPI, catalogue: Catalogue, metrics: Metrics, gate_name: Any) -> None:
    @app.post("/v1/gates/{gate}/ask", response_model=bodies.Outcome | bodies.Outcomes)
    async def ask(gate: gate_name, body: Annotated[bodies.Asked, Body()]) -> Response:
        """Decide a text, a pair or a row; or, with `inputs`, several."""
        entry = catalogue.entry(gate)
        if entry.batcher is None:
            raise entry.refusal()
        asked = body.inputs if isinstance(body, bodies.Inputs) else [body]
        with _about("inputs" if isinstance(body, bodies.Inputs) else _field_of(body)):
            outcomes = await entry.batcher.ask(list(map(_as_input, asked))) if asked else []
        metrics.asked(gate, outcomes)
        found = [outcome._asdict() for outcome in outcomes]
        return JSONResponse({"outcomes": found} if isinstance(body, bodies.Inputs) else found[0])

    @app.post("/v1/gates/{gate}/decide", response_model=bodies.Decision)
    def decide(gate: gate_name, body: bodies.Scored) -> Json:
        """Decide a score that you have computed."""
        given: Json = dict(body) | {"slice": bodies.as_typed(body.slice), "answer": bodies.as_typed(body.answer)}
        with _about("score"):
            decision = catalogue.gate(gate).decide(**given)
        metrics.decided(gate, decision, body.score)
        return decision._asdict()

    @app.post("/v1/gates/{gate}/select")
    def select(gate: gate_name, body: bodies.Selecting) -> bodies.Selected:
        """The passages to keep for a question, best first."""
        with _about("documents" if body.documents is not None else "text"):
            record, found = catalogue.gate(gate).judge_passages(body.text, body.documents, scores=body.scores)
        kept = [bodies.Passage(**vars(one)) for one in found if one.action != REJECT]
        metrics.selected(gate, found, len(kept))
        return bodies.Selected(passages=kept, record=record)

    @app.post("/v1/gates/{gate}/feedback", status_code=204, response_class=Response)
    def feedback(gate: gate_name, body: bodies.Feedback) -> None:
        """Tell the gate what its fallback made of a request."""
        answer = {"answer": bodies.as_typed(body.answer)} if "answer" in body.model_fields_set else {}
        with _about("id"):
            catalogue.gate(gate).feedback(body.id, right=body.right, **answer)

    @app.post("/v1/gates/{gate}/forget", status_code=204, response_class=Response)
    def forget(gate: gate_name, body: bodies.Forgetting) -> None:
        """Remove for good what a gate that learns remembers under a scope."""
        with _about("scope"):
            catalogue.gate(gate).forget(scope=body.scope)

    @app.post("/v2/rerank", name="rerank_v2", response_model_exclude_none=True)
    @app.post("/v1/rerank", response_model_exclude_none=True)
    def rerank(body: Annotated[bodies.Reranking, Body()]) -> bodies.Reranked:
        """The documents that the gate does not reject, best first."""
        gate = catalogue.gate(body.model, "model")
        with _about("rank_fields"):
            documents = body.compared()
        with _about("model"):
            judged = filters.judge(gate, body.query, [joined(list(one.values())) for one in documents], body.keep)
        metrics.asked(body.model, (one.outcome for one in judged))
        results = [
            bodies.Ranked(
                index=one.position,
                relevance_score=relevance,
                action=cast(bodies.Action, one.outcome.action),
                reason=one.outcome.reason,
                document=documents[one.position] if body.return_documents else None,
            )
            for one, relevance in filters.ranked(judged, body.top_n, gate.record["lower_is_better"])
        ]
        reasons = {one.outcome.reason for one in judged}
        warnings = [f"Gate '{body.model}' {words}." for reason, words in _CANNOT_JUDGE.items() if reason in reasons]
        return bodies.Reranked(results=results, meta=bodies.Meta(warnings=warnings) if warnings else None)


def _add_reports(app: FastAPI, catalogue: Catalogue, metrics: Metrics, gate_name: Any) -> None:
    @app.get("/v1/gates")
    def gates() -> bodies.Gates:
        return bodies.Gates(gates=list(map(state_of, catalogue.entries.values())))

    @app.get("/v1/gates/{gate}")
    def gate(gate: gate_name) -> bodies.GateState:
        return state_of(catalogue.entry(gate))

    @app.get("/healthz")
    async def healthz() -> bodies.Health:
        return bodies.Health(ok=True)

    @app.get("/readyz")
    async def readyz() -> bodies.Health:
        """Whether the models are loaded, and what is known about the gates can be read.

        A model that fails later leaves the server in its balancer, since an escalation is an answer.
        """
        if not catalogue.is_ready:
            raise Refusal(
                503, "A gate is not loaded yet, or has never reached its model. The server's output says why."
            )
        opened = [entry.gate for entry in catalogue.entries.values() if entry.gate]
        damaged = [gate.is_damaged for gate in opened]
        if all(damaged):  # while any gate serves, the server must stay in its balancer
            raise Refusal(503, "What is known about the gates cannot be read. GET /v1/gates says why.")
        return bodies.Health(ok=not (any(damaged) or any(gate.outage for gate in opened)))

    @app.get("/metrics", name="metrics", response_class=PlainTextResponse)
    def for_prometheus() -> bytes:
        return metrics.text()


def _name_of(route: Any) -> str:
    return str(route.name)


def _complete(document: Json, gates: list[str], has_token: bool) -> None:
    """With what the routes do not say: the door's part, and this server's gates."""
    schemas = document["components"]["schemas"]
    schemas["Problem"] = bodies.Problem.model_json_schema()
    for form in ("Rerank", "RerankByFields"):
        schemas[form]["properties"]["model"]["examples"] = gates
    if has_token:
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}]
        for path in _HEALTH:
            document["paths"][path]["get"]["security"] = []


@contextmanager
def _about(field: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise Refusal(503 if isinstance(error, SourceError) else 409, f"{field}: {error}", field) from None


def _field_of(question: bodies.Question) -> str:
    return "row" if isinstance(question, bodies.Row) else "text" if isinstance(question, bodies.Query) else "text_a"


def _as_input(asked: bodies.Query | bodies.Pair | bodies.Row) -> Input:
    if isinstance(asked, bodies.Pair):
        question: Any = (asked.text_a, asked.text_b)
    else:
        question = asked.text if isinstance(asked, bodies.Query) else asked.row
    return Input(question, bodies.as_typed(asked.slice), asked.second, asked.scope)


def state_of(entry: Entry) -> bodies.GateState:
    verdict = entry.verdict()
    if entry.gate is None:
        return bodies.GateState(gate=entry.name, state="missing", reasons=[entry.problem], **verdict.in_words())
    release = entry.gate.serving().release
    return bodies.GateState(
        gate=entry.name,
        state=verdict.service_state,
        reasons=list(verdict.reasons),
        verdict=verdict.called(release.record),
        promise=None if verdict.is_refuted else release.promise(),
        record=verdict.record,
        **verdict.in_words(),
    )
