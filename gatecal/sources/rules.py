"""What a table must satisfy before it is stored: as Great Expectations, and as the rows that break each rule."""

import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gatecal.base.digests import Json
from gatecal.errors import Check, InputError
from gatecal.sources.cells import NEGATIVE, OTHER, POSITIVE, UNKNOWN
from gatecal.sources.places import name_places, rows_by_file
from gatecal.sources.read import Table, is_blank
from gatecal.sources.spec import TableSpec

MOST_LEFT_OUT = 0.05  # of a table's rows, for each reason


class Rule(NamedTuple):
    expectations: list[tuple[str, Json]]
    problem: Callable[[], str | None]  # names the rows and the remedy; None where the rule holds


def validate(table: Table, spec: TableSpec, with_suite: bool) -> None:
    """Raise for the first broken rule. Great Expectations takes seconds to import, so a caller can do without it."""
    frame = table.frame
    used = frame[frame["label"] != OTHER] if "label" in frame else frame
    rules = _Rules(table, used, spec).all()
    used = used.assign(blank_share=blank_rows(table, spec)[1]) if spec.texts else used
    failed = _run_suite(used, rules) if with_suite and len(used) else {name for name in rules if rules[name].problem()}
    checks = [
        Check(name, name not in failed, (rule.problem() or name) if name in failed else "", blocking=True)
        for name, rule in rules.items()
    ]
    if failed:
        raise InputError(next(check.message for check in checks if not check.passed), checks)


def blank_rows(table: Table, spec: TableSpec) -> tuple[str | None, float]:
    """A sentence that names the rows with a blank text, if there are any, and their share of the rows."""
    used = table.frame[table.frame["label"] != OTHER] if "label" in table.frame else table.frame
    blank = pd.concat([table.blank_items, used.loc[is_blank(used, spec.texts), ["file", "row"]]])
    if blank.empty:
        return None, 0.0
    places = name_places(rows_by_file(blank, table.files), len(blank))
    return f"{places}: the text is empty.", len(blank) / (len(used) + len(table.blank_items))


def _run_suite(frame: pd.DataFrame, rules: dict[str, Rule]) -> set[str]:
    os.environ["GX_ANALYTICS_ENABLED"] = "false"
    import great_expectations as gx
    from great_expectations.data_context.types.base import ProgressBarsConfig

    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("gatecal").add_dataframe_asset("snapshot")
    batch = asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": frame})
    expectations = [
        getattr(gx.expectations, kind)(**arguments, meta={"rule": name})
        for name, rule in rules.items()
        for kind, arguments in rule.expectations
    ]
    results = batch.validate(gx.ExpectationSuite("snapshot", expectations), result_format="BOOLEAN_ONLY").results
    failed = {result.expectation_config.meta["rule"]: result for result in results if not result.success}
    for name, result in failed.items():
        if rules[name].problem() is None:  # it reports its own exceptions as failed expectations
            raise RuntimeError(f"Great Expectations failed {name} on rows that meet it: {result.exception_info}")
    return set(failed)


class _Rules:
    def __init__(self, table: Table, used: pd.DataFrame, spec: TableSpec) -> None:
        self.table, self.used, self.spec = table, used, spec

    def all(self) -> dict[str, Rule]:
        """The rules for this table's roles, under the names that `TableSpec.checks` lists."""
        largest = {"min_value": -sys.float_info.max, "max_value": sys.float_info.max}
        rules = {
            # The reader has already refused a file that lacks one, with the columns that it does have.
            "columns_present": Rule(
                [("ExpectColumnToExist", {"column": role}) for role in self.spec.required], lambda: None
            ),
            "known_labels": Rule(
                [("ExpectColumnValuesToBeInSet", {"column": "label", "value_set": [POSITIVE, NEGATIVE]})],
                self._unknown_labels,
            ),
            "no_empty_text": Rule(
                [("ExpectColumnMaxToBeBetween", {"column": "blank_share", "max_value": MOST_LEFT_OUT})],
                self._many_blanks,
            ),
            "finite_scores": Rule(
                [  # NaN passes Between
                    ("ExpectColumnValuesToNotBeNull", {"column": "score"}),
                    ("ExpectColumnValuesToBeBetween", {"column": "score", **largest}),
                ],
                lambda: self._rows(
                    ~np.isfinite(self.used["score"]), "the score is empty, NaN or infinite. Mend it or remove the row."
                ),
            ),
            "both_classes_present": Rule(
                [("ExpectColumnDistinctValuesToContainSet", {"column": "label", "value_set": [POSITIVE, NEGATIVE]})],
                self._one_class,
            ),
            "unique_ids": Rule(
                [("ExpectColumnValuesToBeUnique", {"column": "id"})] if "id" in self.used else [], self._repeated_ids
            ),
        }
        return {name: rules[name] for name in self.spec.checks}

    def _rows(self, broken: Any, problem: str) -> str | None:
        places = rows_by_file(self.used[broken], self.table.files)
        return f"{name_places(places, int(broken.sum()))}: {problem}" if places else None

    def _labels_in(self, rows: pd.DataFrame) -> str:
        words = rows.sort_values(["file", "row"])["label_text"].drop_duplicates()[:6]
        return ", ".join(repr(word[:30]) for word in words)

    def _unknown_labels(self) -> str | None:
        unknown = self.used["label"] == UNKNOWN
        return self._rows(
            unknown,
            f"unknown label {self._labels_in(self.used[unknown])}. Use 1/0, true/false or yes/no, or name yours "
            "with `positive` and `negative` (--positive, --negative). Remove a totals row or a note.",
        )

    def _many_blanks(self) -> str | None:
        problem, share = blank_rows(self.table, self.spec)
        remedy = f"That is {share:.1%} of the rows, and over 5% blocks the gate. Fill them in, or remove the rows."
        return f"{problem} {remedy}" if share > MOST_LEFT_OUT else None

    def _one_class(self) -> str | None:
        for code, name in ((POSITIVE, "positive"), (NEGATIVE, "negative")):
            if not (self.used["label"] == code).any():
                return (
                    f"{self.spec.source.data} has no {name} rows; its labels are {self._labels_in(self.table.frame)}. "
                    f"A gate needs both classes: add {name} rows, or name their label with `{name}`."
                )
        return None

    def _repeated_ids(self) -> str | None:
        if "id" not in self.used:
            return None
        repeated = self.used["id"].duplicated(keep=False)
        example = self.used["id"][repeated].min()
        return self._rows(repeated, f"an id such as {example!r} is used more than once. Give each item its own.")
