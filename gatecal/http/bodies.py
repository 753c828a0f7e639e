"""What requests and answers hold. The OpenAPI document is made from these."""

import json
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Discriminator, Field, Tag

from gatecal.adapters.filters import Keep
from gatecal.errors import InputError

MOST_INPUTS = 256
MOST_DOCUMENTS = 1000
LONGEST_TEXT = 32_000
_MOST_FIELDS = 256


def _whole(value: Any) -> Any:
    """JavaScript cuts a text in the middle of an emoji, which is no reason to fail."""
    return value.encode(errors="replace").decode() if isinstance(value, str) else value


def as_typed(value: object) -> object:
    """JSON has one kind of number, and a slice or an answer named 7 is not named 7.0."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _kind_of_value(value: Any) -> str:
    kinds: dict[type, str] = {dict: "<object>", list: "<list>", int: "<number>", float: "<number>"}
    return kinds.get(type(value), "<text>")


def _form_of(body: Any) -> str:
    """So that an error names the field of the form that was meant."""
    forms = {"inputs": "<inputs>", "text_a": "<pair>", "text_b": "<pair>", "row": "<row>"}
    return next((form for key, form in forms.items() if isinstance(body, dict) and key in body), "<query>")


def _one_of(choose: Any, forms: str) -> Discriminator:
    return Discriminator(choose, custom_error_type="form", custom_error_message=f"Input should be {forms}")


Text = Annotated[str, Field(max_length=LONGEST_TEXT), BeforeValidator(_whole)]
Cell = Annotated[
    Annotated[Text, Tag("<text>")] | Annotated[float, Tag("<number>")], _one_of(_kind_of_value, "a text or a number")
]
Side = Annotated[
    Annotated[Text, Tag("<text>")] | Annotated[list[Cell | None], Field(max_length=_MOST_FIELDS), Tag("<list>")],
    _one_of(_kind_of_value, "a text, or a list of fields"),
]
Cells = Annotated[dict[str, Cell | None], Field(max_length=_MOST_FIELDS)]
Action = Literal["accept", "reject", "escalate"]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Question(Body):
    slice: Cell | None = None
    second: float | None = Field(None, description="Your own score, for a second stage that is a column.")
    scope: Text | None = Field(None, description="What a gate that learns remembers under it is found only under it.")


class Query(Question):
    text: Text


class Pair(Question):
    text_a: Side
    text_b: Side


class Row(Question):
    row: Cells = Field(description="For a table gate: the fields by their names.")


_Forms = Annotated[Query, Tag("<query>")] | Annotated[Pair, Tag("<pair>")] | Annotated[Row, Tag("<row>")]


class Inputs(Body):
    inputs: list[Annotated[_Forms, _one_of(_form_of, "a text, a pair or a row")]] = Field(max_length=MOST_INPUTS)


Asked = Annotated[_Forms | Annotated[Inputs, Tag("<inputs>")], Discriminator(_form_of)]


class Scored(Body):
    score: (
        Annotated[
            Annotated[float, Tag("<number>")] | Annotated[dict[str, float | None], Tag("<object>")],
            _one_of(_kind_of_value, "a number, or the gate's signals by their names"),
        ]
        | None
    )
    slice: Cell | None = None
    answer: Cell | None = None
    second: float | None = None
    truncated: bool | None = None
    unreadable: bool | None = None
    about: Cells | None = Field(None, description="Texts or ids for the log, by which someone can label the row.")


class Feedback(Body):
    id: Text
    answer: Cell | None = Field(None, description="The fallback's own answer; null if none of the pool's would do.")
    right: bool | None = Field(None, description="Whether the gate's answer was right.")


class Forgetting(Body):
    scope: Text | None = Field(description="Null stands for the requests that had no scope.")


class Document(BaseModel):
    text: Text


class Candidate(Document):
    model_config = ConfigDict(allow_inf_nan=False)

    id: Cell | None = None
    score: float | None = Field(None, description="Your retriever's, for a gate that was calibrated with such.")


class Selecting(Body):
    text: Text = Field(validation_alias=AliasChoices("text", "question", "query"), description="The question.")
    documents: (
        list[
            Annotated[
                Annotated[Text, Tag("<text>")] | Annotated[Candidate, Tag("<object>")],
                _one_of(_kind_of_value, "a text, or an object with `text`"),
            ]
        ]
        | None
    ) = Field(None, max_length=MOST_DOCUMENTS, description="What your own retriever has found.")
    scores: list[float] | None = Field(None, max_length=MOST_DOCUMENTS, description="Its score for each of them.")


class _Rerank(Body):
    model_config = ConfigDict(extra="ignore")  # clients send options of their own

    model: Text = Field(description="The gate's name.")
    query: Text
    top_n: Annotated[int, Field(ge=1), BeforeValidator(as_typed)] | None = None
    return_documents: bool | None = None
    keep: Keep = Field("unrejected", description="With `accepted`, the escalated documents are dropped too.")


class Rerank(_Rerank):
    documents: list[
        Annotated[
            Annotated[Text, Tag("<text>")] | Annotated[Document, Tag("<object>")],
            _one_of(_kind_of_value, "a text, or an object with `text`"),
        ]
    ] = Field(max_length=MOST_DOCUMENTS)
    rank_fields: Annotated[list[Text], Field(max_length=0)] | None = None

    def compared(self) -> list[dict[str, str]]:
        """The fields of each document that the gate reads."""
        return [{"text": one if isinstance(one, str) else one.text} for one in self.documents]


class RerankByFields(_Rerank):
    documents: list[
        Annotated[
            Annotated[Text, Tag("<text>")] | Annotated[dict[str, Any], Tag("<object>")],
            _one_of(_kind_of_value, "a text, or an object"),
        ]
    ] = Field(max_length=MOST_DOCUMENTS)
    rank_fields: list[Text] = Field(min_length=1, max_length=_MOST_FIELDS, description="What is read, in this order.")

    def compared(self) -> list[dict[str, str]]:
        """The fields of each document that the gate reads. A document may lack some, but not every one may."""
        objects = [one for one in self.documents if isinstance(one, dict)]
        if objects and not any(name in one for one in objects for name in self.rank_fields):
            raise InputError("no document has any of these fields. Name the keys that hold their texts.")
        return [{"text": one} if isinstance(one, str) else self._fields_of(one) for one in self.documents]

    def _fields_of(self, document: dict[str, Any]) -> dict[str, str]:
        return {
            name: _whole(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
            for name in self.rank_fields
            if (value := document.get(name)) is not None
        }


def _form_of_a_rerank(body: Any) -> str:
    return "<fields>" if isinstance(body, dict) and body.get("rank_fields") else "<texts>"


Reranking = Annotated[
    Annotated[Rerank, Tag("<texts>")] | Annotated[RerankByFields, Tag("<fields>")], Discriminator(_form_of_a_rerank)
]


class Decision(BaseModel):
    action: Action
    reason: str
    record: str
    id: str | None


class Outcome(Decision):
    score: float | None
    answer: str | None
    nearest: str | None
    nearest_id: str | None


class Outcomes(BaseModel):
    outcomes: list[Outcome]


class Passage(BaseModel):
    id: str | None
    text: str
    score: float | None
    index: int | None
    action: Action
    reason: str


class Selected(BaseModel):
    passages: list[Passage]
    record: str


class Ranked(BaseModel):
    index: int
    relevance_score: float
    action: Action
    reason: str
    document: dict[str, str] | None = None


class Meta(BaseModel):
    warnings: list[str]


class Reranked(BaseModel):
    results: list[Ranked]
    meta: Meta | None = None


class GateState(BaseModel):
    gate: str
    state: Literal["fresh", "due", "holding", "stale", "missing"]
    reasons: list[str]
    health: Literal["ok", "attention", "broken"]
    summary: str
    next_step: str
    verdict: str | None = None
    promise: str | None = None
    record: str | None = None


class Gates(BaseModel):
    gates: list[GateState]


class Health(BaseModel):
    ok: bool


class Problem(BaseModel):
    error: str
    field: str | None
