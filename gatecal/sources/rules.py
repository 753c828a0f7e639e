"""What a table must satisfy before it is stored. Great Expectations and the plain check read the same rules."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from gatecal.base.digests import Json
from gatecal.errors import Check, InputError
from gatecal.sources.places import name_places, rows_by_file
from gatecal.sources.spec import TableSpec

if TYPE_CHECKING:  # Dagster's definitions list the rules without loading pandas
    from gatecal.sources.read import Table

MOST_LEFT_OUT = 0.05  # of a table's rows, for each reason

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
            on("blank_share", few, applies=bool(spec.texts)),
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


def validate(table: "Table", with_suite: bool) -> None:
    """Raise for the first broken rule. Great Expectations takes seconds to import, so a caller can do without it."""
    rows, blank = table.used, table.blank
    rows = rows.assign(blank_share=len(blank) / max(len(rows) + len(table.blank_items), 1))
    rules = [
        rule._replace(expectations=[e for e in rule.expectations if e[1] in rows]) for rule in rules_for(table.spec)
    ]
    failed, checks = _run_suite(rows, rules) if with_suite and len(rows) else None, []
    for rule in rules:
        suspect = rule.expectations if failed is None or rule.name in failed else []
        broken = [rows[_BROKEN[kind](rows[column], **arguments)] for kind, column, arguments in suspect]
        found = max(broken, key=len, default=rows[:0])
        if failed and rule.name in failed and found.empty:  # it reports its own exceptions as failed expectations
            raise RuntimeError(f"Great Expectations failed {rule.name} on rows that meet it: {failed[rule.name]}")
        passed = found.empty and not (rows.empty and rule.name == "both_classes_present")
        checks.append(Check(rule.name, passed, "" if passed else rule.problem(table, found), blocking=True))
    for check in checks:
        if not check.passed:
            raise InputError(check.message, checks)


def blank_rows(table: "Table") -> str | None:
    return f"{_place(table, table.blank)}: the text is empty." if len(table.blank) else None


def _run_suite(frame: Any, rules: list[Rule]) -> Json:
    """The failed rules, each with what Great Expectations says of exceptions."""
    import great_expectations as gx

    with _own_context() as context:
        asset = context.data_sources.add_pandas("gatecal").add_dataframe_asset("snapshot")
        batch = asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": frame})
        expectations = [
            getattr(gx.expectations, kind)(column=column, **arguments, meta={"rule": rule.name})
            for rule in rules
            for kind, column, arguments in rule.expectations
        ]
        results = batch.validate(gx.ExpectationSuite("snapshot", expectations), result_format="BOOLEAN_ONLY").results
    return {result.expectation_config.meta["rule"]: result.exception_info for result in results if not result.success}


@contextmanager
def _own_context() -> Iterator[Any]:
    """A new context becomes the whole process's, so the one that the user may have is put back."""
    import great_expectations as gx
    from great_expectations.data_context.data_context.context_factory import project_manager
    from great_expectations.data_context.types import base

    owners = None
    with suppress(gx.exceptions.DataContextRequiredError):
        owners = project_manager.get_current_project()
    config = base.DataContextConfig(
        store_backend_defaults=base.InMemoryStoreBackendDefaults(),
        progress_bars=base.ProgressBarsConfig(globally=False),
        analytics_enabled=False,
    )
    try:
        yield gx.get_context(config, mode="ephemeral")
    finally:
        project_manager.set_project(owners)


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
        f"{blank_rows(table)} That is {rows['blank_share'].iloc[0]:.1%} of the rows, and over 5% blocks the gate. "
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
