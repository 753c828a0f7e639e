"""The roles that a table's columns can play."""

TEXT_ROLES = ("text", "text_a", "text_b")
VECTOR_ROLES = ("vector", "vector_a", "vector_b")
NUMBER_ROLES = ("score", "second_score")
SHEET_MARK = "review_reason"  # the column that marks a sheet written by gatecal


def required_and_optional(texts: tuple[str, ...], given_vectors: bool) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Where the user gives vectors, those are required and their texts are optional."""
    return (tuple(role.replace("text", "vector") for role in texts), texts) if given_vectors else (texts, ())
