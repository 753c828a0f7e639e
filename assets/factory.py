"""The shape that every asset has: call the library, then report its lineage, its metadata and its checks."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import dagster as dg
from gatecal.assets import history
from gatecal.assets.keys import gate_key, identifier
from gatecal.assets.metadata import ABOUT
from gatecal.assets.node import Built, Node
from gatecal.assets.session import RESOURCE, Session

from gatecal.base.digests import Json, code_hash
from gatecal.errors import Check, GatecalError
from gatecal.release.facts_store import note_upkeep
from gatecal.release.promotion import record_failure

_UNMEASURED = "It was not measured: see binding."


def asset(node: Node, nodes: Mapping[dg.AssetKey, Node]) -> dg.AssetsDefinition:
    key = node.key
    group = "models" if key.path[0] == "models" else identifier(*key.path[:2])
    spec = dg.AssetSpec(
        key,
        deps=sorted(node.deps),
        description=node.description,
        group_name=group,
        code_version=code_hash(),
        kinds={node.kind},
    )
    checks = [
        dg.AssetCheckSpec(name, asset=key, description=statement, blocking=node.blocking)
        for name, statement in node.checks.items()
    ]

    @dg.multi_asset(
        name=identifier(*key.path),
        specs=[spec.with_io_manager_key(node.io_manager) if node.io_manager else spec],
        check_specs=checks,
        required_resource_keys={RESOURCE},
    )
    def materialize(context: dg.AssetExecutionContext) -> Iterator[Any]:
        yield from _Step(context, nodes).run(node)

    return materialize


class _Step:
    """A stage builds whatever it needs, selected or not. A step tells Dagster of all that was built."""

    def __init__(self, context: dg.AssetExecutionContext, nodes: Mapping[dg.AssetKey, Node]) -> None:
        self.nodes = nodes
        self.instance = context.instance
        self.session: Session = getattr(context.resources, RESOURCE)
        steps = context.run.step_keys_to_execute
        chosen = context.run.asset_selection
        self.selected = {
            key for key in nodes if (identifier(*key.path) in steps if steps else key in (chosen or nodes))
        }
        self.has_caught_up = False

    def run(self, node: Node) -> Iterator[Any]:
        if self.session.errors and set(node.deps) - set(self.nodes):
            # Reporting a failure looks at a gate's tables, perhaps before the user's asset wrote them.
            self.session.workspace.tables.forget()
            self.session.versions.clear()
        try:
            yield from self._catch_up(node)
            built = self._build(node)
        except (KeyboardInterrupt, SystemExit) as error:
            self.session.exit = error
            raise
        except Exception as error:
            self._fail_gates(node, error)
            if not isinstance(error, GatecalError):
                raise
            results = _results(node, _with_the_cause(node, error), "It was not measured, because the asset failed.")
            yield from (dg.AssetCheckResult(**result) for result in results)
            raise dg.Failure(str(error), allow_retries=False) from None
        # Dagster's own tags name the inputs as they were when the step began.
        tags = (
            history.input_tags(self.instance, self._inputs(node, built)) if built.inputs or self.has_caught_up else {}
        )
        results = _results(node, built.checks)
        checked = [dg.AssetCheckResult(**result) for result in results]
        yield dg.MaterializeResult(node.key, built.metadata, checked, dg.DataVersion(built.version), tags)
        if node.standing and self._has_failed(node):  # all above it have been reported anew
            for gate in node.gates:
                note_upkeep(self.session.workspace.store, gate, has_failed_assets=False)
        for follower in (self.nodes[key] for key in node.followers if key not in self.selected):
            yield from self._unplanned(follower, self._build(follower))

    def _catch_up(self, node: Node) -> Iterator[Any]:
        """Report each asset above this one whose version today is not the one that Dagster knows."""
        for above in (self.nodes[key] for key in sorted(node.deps) if key in self.nodes):
            if above.key in self.session.versions:
                continue
            if not above.standing:
                yield from self._catch_up(above)
            built = above.standing(self.session) if above.standing else self._build(above)
            shown = history.latest_versions(self.instance, [above.key]).get(above.key)
            if built and (shown != built.version or self._has_failed(above)):
                self.has_caught_up = True
                yield from self._unplanned(above, built)

    def _build(self, node: Node) -> Built:
        built = node.build(self.session)
        self.session.versions[node.key] = built.version
        for gate in node.gates if node.key.path[0] != "gates" else node.key.path[1:2]:
            self.session.checks.setdefault(gate, {})[node.key] = list(
                built.checks if built.findings is None else built.findings
            )
        return built

    def _inputs(self, node: Node, built: Built) -> dict[dg.AssetKey, str | None]:
        return {key: built.inputs.get(key) or self.session.versions.get(key) for key in node.deps}

    def _unplanned(self, node: Node, built: Built) -> Iterator[Any]:
        yield history.materialization(self.instance, node.key, built, self._inputs(node, built))
        yield from evaluations(node, built.checks) if built.checks else ()

    def _has_failed(self, node: Node) -> bool:
        return any(self.session.workspace.store.gate(gate).facts().upkeep.has_failed_assets for gate in node.gates)

    def _fail_gates(self, node: Node, error: Exception) -> None:
        session = self.session
        if not any(
            gate_key(gate, "record") in self.selected for gate in node.gates
        ):  # then no run of a gate has failed
            for gate in node.gates:
                with suppress(OSError):  # the disk may be what failed
                    note_upkeep(session.workspace.store, gate, has_failed_assets=True)
        for gate in node.gates:
            if gate not in session.errors and gate_key(gate, "record") in self.selected:
                session.errors[gate] = error
                record_failure(session.workspace, gate, error, session.run, offered=gate in session.offers)


def evaluations(node: Node, checks: Sequence[Check], otherwise: str = _UNMEASURED) -> list[dg.AssetCheckEvaluation]:
    """Return results that no step was planned to give."""
    return [dg.AssetCheckEvaluation(asset_key=node.key, **result) for result in _results(node, checks, otherwise)]


def evaluation(node: Node, check: Check) -> dg.AssetCheckEvaluation:
    """Return one such result. The asset's other checks stay as they are."""
    return evaluations(node._replace(checks={check.name: ""}), [check])[0]


def _with_the_cause(node: Node, error: GatecalError) -> list[Check]:
    """Where none of the asset's own checks has found it, the first one carries it."""
    if any(check.name in node.checks and check.blocking and not check.passed for check in error.checks):
        return error.checks
    return [*error.checks, *(Check(name, False, str(error), blocking=True) for name in list(node.checks)[:1])]


def _results(node: Node, checks: Sequence[Check], otherwise: str = _UNMEASURED) -> list[Json]:
    """Return a result for each check. One without a result would show as failed, like the real cause."""
    made = {check.name: check for check in checks}
    subject = {name: value for check in checks[:1] for name, value in (check.figures or {}).items() if name == ABOUT}
    return [
        {
            "check_name": check.name,
            "passed": check.level == "passed",  # Dagster has no state for one that is open, so that one warns.
            "severity": dg.AssetCheckSeverity.ERROR if check.blocking else dg.AssetCheckSeverity.WARN,
            # As plain text: Dagster would render a description as Markdown, and a message can quote users' text.
            "metadata": ({"finding": dg.MetadataValue.text(check.message)} if check.message else {})
            | (check.figures or {}),
        }
        for check in (made.get(name, Check(name, False, otherwise, figures=subject)) for name in node.checks)
    ]
