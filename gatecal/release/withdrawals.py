"""The answers that a record could serve and the pool no longer has. In a pool without answers, those are the items."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from gatecal.base.digests import Json, code_hash
from gatecal.kinds.registry import KINDS
from gatecal.labels.populations.base import MOST_MARKS
from gatecal.project.workspace import Workspace
from gatecal.record.facts import SERVED_ROLES, answer_mark
from gatecal.record.parts import not_none
from gatecal.record.policy import Policy
from gatecal.record.schema import Record
from gatecal.stages.graph import stored
from gatecal.stages.pool_snapshots import LivePool
from gatecal.wording.numbers import counted

if TYPE_CHECKING:
    from gatecal.stages.segments import Items

_LEAST_SHARE_KEPT = 0.5
_ITEMS_AT_ONCE = 65_536


class Withdrawn(NamedTuple):
    answers: int = 0
    items: int = 0  # that had no answer
    marks: list[str] | None = []  # None where there are too many to tell a service of each
    share_kept: float | None = None  # of the accepted rows, where that is known without scoring them

    def __bool__(self) -> bool:
        return bool(self.answers or self.items)

    @property
    def sentence(self) -> str:
        counts = {"answer": self.answers, "item": self.items}
        listed = " and ".join(counted(count, name) for name, count in counts.items() if count)
        return f"the pool no longer has {listed} that the record could serve"


def withdrawn(workspace: Workspace, gate: str, record: Record) -> Withdrawn:
    if change := workspace.population(gate).change_since(record):
        return Withdrawn(items=change.gone, marks=change.marks, share_kept=change.share_kept)
    pool = workspace.tables.pool_of(gate)
    if "pool" not in record.inputs or (record.settings.turnover and not record.learning):  # It has today's pool.
        return Withdrawn()
    if not (pool and KINDS[record.kind].searches_pool and pool.rows_lost_since(record.inputs["pool"])):
        return Withdrawn()

    def compare() -> Json:
        from gatecal.stages.segments import Items

        then = Items.of(stored(workspace.store, "pool", earlier))
        gone = dict(pair for rows in _stored_rows(then) for pair in _served(rows))
        for rows in _todays_rows(pool):
            for served, _ in _served(rows):
                gone.pop(served, None)
        answers = sum(gone.values())
        marks = sorted(map(answer_mark, gone)) if len(gone) <= MOST_MARKS else None
        return Withdrawn(answers, len(gone) - answers, marks)._asdict()

    earlier = record.inputs["pool"]
    return Withdrawn(**workspace.store.memo(["withdrawn", earlier, pool.summary["key"]], compare))


class Remainder(NamedTuple):
    """This is a record's policy, less the rows that would get a withdrawn answer."""

    share_kept: float = 1  # of the rows that it accepts
    error_bound: float | None = None
    problem: str | None = None  # why it must not be served


def remainder(workspace: Workspace, record: Record, gone: Withdrawn) -> Remainder:
    """At worst every withdrawn row was right, and the same errors fall on fewer rows. That bound needs no new label."""
    target = record.settings.target.error
    if gone.marks is None:
        return Remainder(problem=gone.sentence)
    if not (gone.marks and record.verdict == "certified" and record.coverage):
        return Remainder(error_bound=target)
    if (kept := gone.share_kept) is not None:
        is_most = kept >= _LEAST_SHARE_KEPT
        return (
            Remainder(kept, not_none(target) / kept)
            if is_most
            else Remainder(kept, problem="most merged rows are gone")
        )

    def retest() -> Json:
        from gatecal.calibration.certifiers import certifier_for
        from gatecal.scoring.pool import serve_one_of
        from gatecal.stages.labels import rows_of_record
        from gatecal.stages.segments import Items

        scored = rows_of_record(workspace.store, record)
        serving = scored.column("serving")
        items = Items.of(stored(workspace.store, "pool", record.inputs["pool"])).described(
            scored.column("nearest") if serving is None else serving, *SERVED_ROLES
        )
        is_left = ~serve_one_of(items.fillna("").to_dict("list"), len(scored), set(gone.marks or ()))
        accepted, _ = scored.decisions(Policy.of(record))
        share = float(is_left[accepted].mean())
        if share < _LEAST_SHARE_KEPT:
            return Remainder(share, problem=f"{gone.sentence}, which most of its accepted rows would get")._asdict()
        if not target:  # accepting fewer rows cannot raise a FAR
            return Remainder(share)._asdict()
        rows, is_wrong = certifier_for(scored, record.settings).accepted_errors(record)
        tested = is_wrong[is_left[rows]]
        if tested.sum() > target * len(tested):
            problem = f"{gone.sentence}, and the rows that are left do not meet its target"
            return Remainder(share, problem=problem)._asdict()
        return Remainder(share, target / share)._asdict()

    return Remainder(**workspace.store.memo(["remainder", record.id, gone.marks, code_hash()], retest))


def _served(rows: Any) -> Iterator[tuple[str, bool]]:
    """Yield what each item serves, and whether that is an answer."""
    cells = rows.reindex(columns=SERVED_ROLES, fill_value="").fillna("")
    for answer, text, identifier in zip(*(cells[role].tolist() for role in SERVED_ROLES), strict=True):
        if served := answer or text or identifier:
            yield served, bool(answer)


def _stored_rows(items: "Items") -> Iterator[Any]:
    for start in range(0, len(items), _ITEMS_AT_ONCE):
        yield items.described(range(start, min(start + _ITEMS_AT_ONCE, len(items))), *SERVED_ROLES)


def _todays_rows(pool: LivePool) -> Iterator[Any]:
    """A pool that is not stored yet is read without its vectors."""
    from gatecal.sources.read import read_batches
    from gatecal.stages.segments import Items

    roles = [role for role in reversed(SERVED_ROLES) if role in pool.summary["roles"]]
    if found := pool.store.find("snapshots", pool.summary["key"]):
        yield from _stored_rows(Items.of(found))
    elif roles:
        required = pool.spec.texts or roles[:1]
        optional = tuple(role for role in roles if role not in required)
        for batch in read_batches(replace(pool.spec, required=tuple(required), optional=optional)):
            yield batch.frame[(batch.frame[pool.spec.texts] != "").all(axis=1)]
