"""The shape that every asset has: call the library, then report its metadata and its checks."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import dagster as dg
from gatecal.assets.keys import gate_key, identifier
from gatecal.assets.session import RESOURCE, Session

from gatecal.base.digests import code_hash
from gatecal.errors import Check, GatecalError
from gatecal.lifecycle.promotion import record_failure


class Built(NamedTuple):
    version: str
    metadata: Mapping[str, Any]
    checks: Sequence[Check] = ()


def asset(
    key: dg.AssetKey,
    description: str,
    build: Callable[[Session], Built],
    *,
    gates: Sequence[str],
    deps: Collection[dg.AssetKey] = (),
    checks: Mapping[str, str],
    blocking: bool = True,
    kind: str = "python",
) -> dg.AssetsDefinition:
    """An asset. `gates` are those that cannot be calibrated if it fails; `checks` has each check's statement."""
    group = "models" if key.path[0] == "models" else identifier(*key.path[:2])
    spec = dg.AssetSpec(
        key, deps=sorted(deps), description=description, group_name=group, code_version=code_hash(), kinds={kind}
    )
    check_specs = [dg.AssetCheckSpec(name, asset=key, description=checks[name], blocking=blocking) for name in checks]

    @dg.multi_asset(
        name=identifier(*key.path), specs=[spec], check_specs=check_specs, required_resource_keys={RESOURCE}
    )
    def materialize(context: dg.AssetExecutionContext) -> Iterator[Any]:
        session: Session = getattr(context.resources, RESOURCE)
        try:
            built = build(session)
        except Exception as error:
            _fail_gates(session, gates, context.run.asset_selection, error)
            if not isinstance(error, GatecalError):
                raise
            yield from (_result(check) for check in error.checks if check.name in checks)
            raise dg.Failure(str(error), allow_retries=False) from None
        for gate in gates if key.path[0] != "gates" else key.path[1:2]:
            session.checks.setdefault(gate, []).extend(built.checks)
        made = {check.name: check for check in built.checks}
        results = [_result(made.get(name, Check(name, False, "It was not measured: see binding."))) for name in checks]
        yield dg.MaterializeResult(key, built.metadata, results, dg.DataVersion(built.version))

    return materialize


def _fail_gates(session: Session, gates: Sequence[str], selection: Any, error: Exception) -> None:
    for gate in gates:
        if gate not in session.errors and (selection is None or gate_key(gate, "record") in selection):
            session.errors[gate] = error
            refused = session.offers[gate].record.id if gate in session.offers else None
            record_failure(session.workspace, gate, error, session.run, refused)


def _result(check: Check) -> dg.AssetCheckResult:
    return dg.AssetCheckResult(
        check_name=check.name,
        passed=check.passed,
        severity=dg.AssetCheckSeverity.ERROR if check.blocking else dg.AssetCheckSeverity.WARN,
        # As plain text: Dagster would render a description as Markdown, and a message can quote users' text.
        metadata={
            **({"finding": dg.MetadataValue.text(check.message)} if check.message else {}),
            **(check.figures or {}),
        },
    )
