"""A user's own Great Expectations suite, run on a table as they have it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import great_expectations as gx
from great_expectations.data_context.data_context.context_factory import project_manager
from great_expectations.data_context.types import base
from great_expectations.expectations.expectation_configuration import ExpectationConfiguration
from great_expectations.expectations.metadata_types import FailureSeverity

from gatecal.base.digests import Json
from gatecal.errors import InputError
from gatecal.sources.own_table import own_table
from gatecal.sources.spec import TableSpec

_ROWS_NAMED = 5


def failed_expectations(content: bytes, name: str, spec: TableSpec) -> Json:
    """Return a sentence for each expectation that the table does not meet. `content` is the suite's JSON.

    The critical ones are under `failures`, and those of a lower severity under `warnings`.
    """
    found: Json = {"failures": [], "warnings": []}
    with _own_context() as context:
        suite = _suite_in(content, name)
        stated = json.dumps(json.loads(content), ensure_ascii=False).lower()
        rows = own_table(spec, lambda column: column.lower() in stated)
        asset = context.data_sources.add_pandas("gatecal").add_dataframe_asset("table")
        batch = asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": rows.reset_index(drop=True)})
        results = batch.validate(suite, result_format="SUMMARY", expectation_parameters=suite.suite_parameters).results
    for result in (result for result in results if not result.success):
        is_critical = result.expectation_config.severity == FailureSeverity.CRITICAL
        found["failures" if is_critical else "warnings"].append(_failure(result, rows))
    return found


def _suite_in(content: bytes, name: str) -> Any:
    try:
        saved = json.loads(content)
        # A suite that is given the dicts would pass over one that it cannot read.
        listed = [
            ExpectationConfiguration(
                one["type"], one["kwargs"], severity=one.get("severity", "critical")
            ).to_domain_obj()
            for one in saved["expectations"]
        ]
        return gx.ExpectationSuite("gatecal", listed, saved.get("suite_parameters"))
    except (ValueError, LookupError, TypeError, gx.exceptions.GreatExpectationsError) as error:
        raise InputError(
            f"{name} is no suite of Great Expectations 1.x ({type(error).__name__}: {str(error)[:200]}). "
            "Save one with json.dump(suite.to_json_dict(), file)."
        ) from None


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
