"""What a table must satisfy before it is stored. Great Expectations and the plain check read the same rules."""

import sys
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, NamedTuple

from gatecal.base.digests import Json
from gatecal.errors import Check, InputError
from gatecal.sources.places import name_places, rows_by_file
from gatecal.sources.spec import TableSpec

if TYPE_CHECKING:  # Dagster's definitions list the rules without loading pandas
    from gatecal.sources.read import Table
    from gatecal.sources.suite import Expectations

MOST_LEFT_OUT = 0.05  # of a table's rows, for each reason
_FEW_SLICES, _MOST_SLICES = 100, 5000

# For each kind of expectation in use, the rows that break it.
_BROKEN: dict[str, Callable[..., Any]] = {
    "ExpectColumnToExist": lambda values: values.isna() & False,
    "ExpectColumnValuesToBeInSet": lambda values, value_set: ~values.isin(value_set),
    "ExpectColumnValuesToNotBeNull": lambda values: values.isna(),
    "ExpectColumnValuesToBeBetween": lambda values, min_value, max_value: ~values.between(min_value, max_value),
    "ExpectColumnValuesToBeUnique": lambda values: values.duplicated(keep=False),
    "ExpectColumnDistinctValuesToContainSet": lambda values, value_set: (
        values.notna() & (not set(value_set) <= set(values.unique()))
    ),
}


class Rule(NamedTuple):
    name: str
    statement: str
    expectations: list[tuple[str, str, Json]]  # each with its column and its arguments
    problem: Callable[["Table", Any], str]  # from the rows that break it, a message with the remedy


def rules_for(spec: TableSpec) -> list[Rule]:
    """The rules that apply to a table, in the order in which failures are reported."""

    def on(role: str, *expectations: tuple[str, Json], applies: bool = True) -> list[tuple[str, str, Json]]:
        return [(kind, role, arguments) for kind, arguments in expectations if applies]

    labelled, labels, largest = "label" in spec.required, {"value_set": [0, 1]}, sys.float_info.max
    finite = ("ExpectColumnValuesToBeBetween", {"min_value": -largest, "max_value": largest})  # which NaN passes
    few = ("ExpectColumnValuesToBeBetween", {"min_value": 0, "max_value": MOST_LEFT_OUT})
    rules = [
        # The reader has already refused a file that lacks one, with the columns that it does have.
        Rule(
            "columns_present",
            "Every required column is in the file.",
            [("ExpectColumnToExist", role, {}) for role in spec.required],
            lambda *_: "",
        ),
        Rule(
            "known_labels",
            "Every label is a known one.",
            on("label", ("ExpectColumnValuesToBeInSet", labels), applies=labelled),
            _unknown_labels,
        ),
        Rule(
            "no_empty_text",
            "No text is empty. More than 5% of the rows blocks the gate.",
            on("blank_share", few, applies=bool(spec.texts) or (spec.is_live and spec.has_vectors)),
            _many_blanks,
        ),
        Rule(
            "finite_scores",
            "Every score is a finite number.",
            on("score", ("ExpectColumnValuesToNotBeNull", {}), finite, applies="score" in spec.required),
            lambda table, rows: (
                f"{_place(table, rows)}: the score is empty, NaN or infinite. Mend it or remove the row."
            ),
        ),
        Rule(
            "both_classes_present",
            "There are positive and negative rows.",
            on("label", ("ExpectColumnDistinctValuesToContainSet", labels), applies=labelled and not spec.secondary),
            _one_class,
        ),
        Rule(
            "unique_ids",
            "No two items share an id.",
            on("id", ("ExpectColumnValuesToBeUnique", {}), applies="id" in spec.optional),
            _repeated_ids,
        ),
    ]
    return [rule for rule in rules if rule.expectations]


def validate(table: "Table") -> None:
    """Raise for the first broken rule."""
    rows, checks = table.used.assign(blank_share=blank_share(table)), []
    for rule in rules_for(table.spec):
        broken = [
            rows[_BROKEN[kind](rows[column], **arguments)]
            for kind, column, arguments in rule.expectations
            if column in rows
        ]
        found = max(broken, key=len, default=rows[:0])
        is_broken_by_all = {"both_classes_present": rows.empty, "no_empty_text": blank_share(table) > MOST_LEFT_OUT}
        passed = found.empty and not is_broken_by_all.get(rule.name)
        checks.append(Check(rule.name, passed, "" if passed else rule.problem(table, found), blocking=True))
    for check in checks:
        if not check.passed:
            raise InputError(check.message, checks)
    slices = rows["slice"].nunique() if "slice" in rows and not table.spec.secondary else 0
    if slices > min(max(len(rows) / 3, _FEW_SLICES), _MOST_SLICES):
        raise InputError(
            f"{table.spec.name}: `slice` has {slices:,} values in {len(rows):,} rows, as an id would. A slice gets "
            "figures of its own, so it needs many rows. Name a coarser column, such as a language. "
            "For rows that belong together, use `group`."
        )


def expectations_for(spec: TableSpec, columns: Collection[str]) -> "Expectations":
    return [(rule.name, *one) for rule in rules_for(spec) for one in rule.expectations if one[1] in columns]


def blank_share(table: "Table") -> float:
    return len(table.blank) / max(len(table.used) + table.unlisted + len(table.blank_items), 1)


def blank_rows(table: "Table") -> str | None:
    what = "the text or the vector" if table.spec.is_live and table.spec.has_vectors else "the text"
    return f"{_place(table, table.blank)}: {what} is empty." if len(table.blank) else None


def _place(table: "Table", rows: Any) -> str:
    return name_places(rows_by_file(rows, table.files), len(rows))


def _labels_in(rows: Any) -> str:
    return ", ".join(repr(word[:30]) for word in rows.sort_values(["file", "row"])["label_text"].drop_duplicates()[:6])


def _unknown_labels(table: "Table", rows: Any) -> str:
    return (
        f"{_place(table, rows)}: unknown label {_labels_in(rows)}. Use 1/0, true/false or yes/no, or name yours "
        "with `positive` and `negative` (--positive, --negative). Remove a totals row or a note."
    )


def _many_blanks(table: "Table", rows: Any) -> str:
    return (
        f"{blank_rows(table)} That is {blank_share(table):.1%} of the rows, and over 5% blocks the gate. "
        "Fill them in, or remove the rows."
    )


def _one_class(table: "Table", rows: Any) -> str:
    name = "negative" if (rows["label"] == 1).any() else "positive"
    return (
        f"{table.spec.name} has no {name} rows; its labels are {_labels_in(table.frame)}. "
        f"A gate needs both classes: add {name} rows, or name their label with `{name}`."
    )


def _repeated_ids(table: "Table", rows: Any) -> str:
    return f"{_place(table, rows)}: an id such as {rows['id'].min()!r} is used more than once. Give each item its own."
