"""A user's own Great Expectations suite, run on a table as they have it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import great_expectations as gx
import pandas as pd
from great_expectations.data_context.data_context.context_factory import project_manager
from great_expectations.data_context.types import base
from great_expectations.expectations.expectation_configuration import ExpectationConfiguration

from gatecal.base.roles import SIGNAL
from gatecal.errors import InputError
from gatecal.sources.read import read_batches, stacked
from gatecal.sources.spec import CARRIED, TableSpec

_ROWS_NAMED = 5


def failed_expectations(content: bytes, name: str, spec: TableSpec) -> list[str]:
    """A sentence for each expectation that the table does not meet. `content` is the suite's JSON."""
    with _own_context() as context:
        suite = _suite_in(content, name)
        rows = _users_table(spec)
        asset = context.data_sources.add_pandas("gatecal").add_dataframe_asset("table")
        batch = asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": rows.reset_index(drop=True)})
        results = batch.validate(suite, result_format="SUMMARY").results
    return [_failure(result, rows) for result in results if not result.success]


def _suite_in(content: bytes, name: str) -> Any:
    try:
        listed = json.loads(content)["expectations"]
        configurations = [ExpectationConfiguration(type=one["type"], kwargs=one["kwargs"]) for one in listed]
        return gx.ExpectationSuite("gatecal", [configuration.to_domain_obj() for configuration in configurations])
    except (ValueError, LookupError, TypeError, gx.exceptions.GreatExpectationsError) as error:
        raise InputError(
            f"{name} is no suite of Great Expectations 1.x ({type(error).__name__}: {str(error)[:200]}). "
            "Save one with json.dump(suite.to_json_dict(), file)."
        ) from None


def _users_table(spec: TableSpec) -> Any:
    """Its columns under the user's own names, without vectors. The index has each row's number."""
    frame = stacked([batch.frame for batch in read_batches(replace(spec, carry=True))])
    frame = frame.assign(label=frame["label_text"]) if "label" in frame else frame
    columns = {name.removeprefix(CARRIED): _typed(frame[name]) for name in frame if name.startswith(CARRIED)}
    for role in (role for role in spec.roles if role in frame and role not in spec.fields):
        named = spec.columns.get(role)
        is_text = role.startswith("text") or role == "answer"
        cells = frame[role].astype(object).replace("", None) if is_text else _typed(frame[role])
        columns[named if isinstance(named, str) else role.removeprefix(SIGNAL)] = cells
    return pd.DataFrame(columns).set_axis(frame["row"])


def _typed(cells: Any) -> Any:
    """In a text file every cell is a text. A column of numbers becomes one, and an empty cell a null."""
    cells = cells.astype(object).map(
        lambda cell: None if cell is pd.NA or (isinstance(cell, str) and not cell) else cell
    )
    with suppress(ValueError, TypeError):
        return pd.to_numeric(cells)
    return cells


def _failure(result: Any, rows: Any) -> str:
    arguments = result.expectation_config.kwargs
    what = f"{result.expectation_config.type}{f' on {column!r}' if (column := arguments.get('column')) else ''}"
    if column and column not in rows:
        return f"{what}: there is no such column; the table has {', '.join(map(repr, rows))}."
    if count := result.result.get("unexpected_count"):
        positions = result.result.get("partial_unexpected_index_list", [])[:_ROWS_NAMED]
        return f"{what}: {count:,} rows fail, such as row {', '.join(str(rows.index[i]) for i in positions)}."
    if "observed_value" in result.result:
        return f"{what}: it is {str(result.result['observed_value'])[:200]}."
    causes = (one.get("exception_message") for one in result.exception_info.values() if hasattr(one, "get"))
    return f"{what}: {next(filter(None, causes), 'it fails')}."


@contextmanager
def _own_context() -> Iterator[Any]:
    """A new context becomes the whole process's, so the one that the user may have is put back."""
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
