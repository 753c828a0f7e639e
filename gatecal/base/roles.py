"""The roles that a table's columns can play."""

from collections.abc import Iterable

TEXT_ROLES = ("text", "text_a", "text_b")
VECTOR_ROLES = ("vector", "vector_a", "vector_b")
TRIPLET_ROLES = ("anchor", "positive", "negative")
RELEVANT = "relevant"  # the ids of the passages that answer a question
SIGNAL = "signal:"  # before the name of a column that a learned score reads
WORDS = "words:"  # before the name of a stored signal that compares two texts
SHEET_MARK = "review_reason"  # the column that marks a sheet written by gatecal
EMBEDDED_AS = "embedded_as"  # what stood around a text when its given vector was made
PLACE_OF_THE_TEXT = "\N{OBJECT REPLACEMENT CHARACTER}"


def required_and_optional(texts: tuple[str, ...], given_vectors: bool) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Where the user gives vectors, those are required and their texts are optional."""
    return (tuple(role.replace("text", "vector") for role in texts), texts) if given_vectors else (texts, ())


def is_number_role(role: str) -> bool:
    return role in ("score", "second_score") or role.startswith(SIGNAL)


def field_role(role: str, number: int) -> str:
    """Return the role of one of the columns that a text is joined from, counting from 1."""
    return f"{role}.{number}"


def field_roles(count: int) -> list[str]:
    """Return the roles of a table's fields."""
    return [field_role("text", number + 1) for number in range(count)] if count > 1 else ["text"]


def is_field(role: str) -> bool:
    text, _, number = role.partition(".")
    return text in TEXT_ROLES and number.isdecimal()


def joined(fields: Iterable[str]) -> str:
    return " ".join(filter(None, fields))


def as_embedded(texts: Iterable[str], surroundings: Iterable[str]) -> list[str]:
    pairs = zip(texts, surroundings, strict=True)
    return [around.replace(PLACE_OF_THE_TEXT, text) if around else text for text, around in pairs]
