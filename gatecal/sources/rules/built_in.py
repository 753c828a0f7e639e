"""What a table must satisfy before it is stored."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from gatecal.errors import Check, InputError
from gatecal.sources.places import name_places, rows_by_file
from gatecal.sources.spec import TableSpec

if TYPE_CHECKING:  # Dagster's definitions list the rules without loading pandas
    from gatecal.sources.read import Table

MOST_LEFT_OUT = 0.05  # of a table's rows, for each reason
_FEW_SLICES = 100
_MOST_SLICES = 5000


class Rule(NamedTuple):
    name: str
    statement: str
    problem: Callable[["Table"], str | None]  # a message with the remedy, if the table breaks the rule
    applies: bool = True


def rules_for(spec: TableSpec) -> list[Rule]:
    """Return the rules that apply to a table, in the order in which failures are reported."""
    is_labelled = "label" in spec.required
    can_be_blank = bool(spec.texts) or (spec.is_live and spec.has_vectors)
    rules = [
        # The reader has already refused a file that lacks one, with the columns that it does have.
        Rule("columns_present", "Every required column is in the file.", lambda _: None),
        Rule("known_labels", "Every label is a known one.", _unknown_labels, is_labelled),
        Rule(
            "no_empty_text", "No text is empty. More than 5% of the rows blocks the gate.", _many_blanks, can_be_blank
        ),
        Rule("finite_scores", "Every score is a finite number.", _bad_scores, "score" in spec.required),
        Rule(
            "both_classes_present",
            "There are positive and negative rows.",
            _one_class,
            is_labelled and not spec.secondary,
        ),
        Rule("unique_ids", "No two items share an id.", _repeated_ids, "id" in spec.optional),
    ]
    return [rule for rule in rules if rule.applies]


def validate(table: "Table") -> None:
    """Raise for the first broken rule."""
    problems = {rule.name: rule.problem(table) for rule in rules_for(table.spec)}
    checks = [Check(name, problem is None, problem or "", blocking=True) for name, problem in problems.items()]
    for check in checks:
        if not check.passed:
            raise InputError(check.message, checks)
    rows = table.used
    slices = rows["slice"].nunique() if "slice" in rows and not table.spec.secondary else 0
    if slices > min(max(len(rows) / 3, _FEW_SLICES), _MOST_SLICES):
        raise InputError(
            f"{table.spec.name}: `slice` has {slices:,} values in {len(rows):,} rows, as an id would. A slice gets "
            "figures of its own, so it needs many rows. Name a coarser column, such as a language. "
            "For rows that belong together, use `group`."
        )


def _blank_share(table: "Table") -> float:
    return len(table.blank) / max(len(table.used) + table.unlisted + len(table.blank_items), 1)


def blank_rows(table: "Table") -> str | None:
    what = "the text or the vector" if table.spec.is_live and table.spec.has_vectors else "the text"
    return f"{_place(table, table.blank)}: {what} is empty." if len(table.blank) else None


def _place(table: "Table", rows: Any) -> str:
    return name_places(rows_by_file(rows, table.files), len(rows))


def _labels_in(rows: Any) -> str:
    return ", ".join(repr(word[:30]) for word in rows.sort_values(["file", "row"])["label_text"].drop_duplicates()[:6])


def _unknown_labels(table: "Table") -> str | None:
    rows = table.used[~table.used["label"].isin([0, 1])]
    if rows.empty:
        return None
    return (
        f"{_place(table, rows)}: unknown label {_labels_in(rows)}. Use 1/0, true/false or yes/no, or name yours "
        "with `positive` and `negative` (--positive, --negative). Remove a totals row or a note."
    )


def _many_blanks(table: "Table") -> str | None:
    if _blank_share(table) <= MOST_LEFT_OUT:
        return None
    return (
        f"{blank_rows(table)} That is {_blank_share(table):.1%} of the rows, and over 5% blocks the gate. "
        "Fill them in, or remove the rows."
    )


def _bad_scores(table: "Table") -> str | None:
    rows = table.used[~(table.used["score"].abs() < float("inf"))]
    if rows.empty:
        return None
    return f"{_place(table, rows)}: the score is empty, NaN or infinite. Mend it or remove the row."


def _one_class(table: "Table") -> str | None:
    found = set(table.used["label"].unique())
    if found >= {0, 1}:
        return None
    name = "negative" if 1 in found else "positive"
    return (
        f"{table.spec.name} has no {name} rows; its labels are {_labels_in(table.frame)}. "
        f"A gate needs both classes: add {name} rows, or name their label with `{name}`."
    )


def _repeated_ids(table: "Table") -> str | None:
    """A table gate requires no role, and names a row that has no id by its content."""
    if "id" not in table.used:
        return None
    ids = table.used["id"]
    if (rows := table.used[ids.duplicated(keep=False) & ((ids != "") | bool(table.spec.required))]).empty:
        return None
    return f"{_place(table, rows)}: an id such as {rows['id'].min()!r} is used more than once. Give each item its own."
