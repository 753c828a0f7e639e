"""What requests and answers hold. The OpenAPI document is made from these."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Discriminator, Field, Tag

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


class Document(BaseModel):
    text: Text


class Rerank(Body):
    model_config = ConfigDict(extra="ignore")  # clients send options of their own

    model: Text = Field(description="The gate's name.")
    query: Text
    documents: list[
        Annotated[
            Annotated[Text, Tag("<text>")] | Annotated[Document, Tag("<object>")],
            _one_of(_kind_of_value, "a text, or an object with `text`"),
        ]
    ] = Field(max_length=MOST_DOCUMENTS)
    top_n: Annotated[int, Field(ge=1), BeforeValidator(as_typed)] | None = None
    return_documents: bool | None = None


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


class Ranked(BaseModel):
    index: int
    relevance_score: float
    document: Document | None = None


class Reranked(BaseModel):
    results: list[Ranked]


class GateState(BaseModel):
    gate: str
    state: Literal["fresh", "due", "holding", "stale", "missing"]
    reasons: list[str]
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
