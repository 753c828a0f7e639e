"""A gate's log as its record scores it. A request is scored once, so a look costs what the log has gained."""

import shutil
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from gatecal.base.arrays import Floats, Ints
from gatecal.base.digests import digest
from gatecal.base.roles import TEXT_ROLES, VECTOR_ROLES, is_field, is_number_role
from gatecal.errors import Check
from gatecal.labels.populations.log_rows import LogRows, arrivals, content_hashes, read_requests
from gatecal.project.workspace import Workspace
from gatecal.record.policy import Cuts
from gatecal.record.sampling import WITH_THEIR_LABELS
from gatecal.record.schema import Record
from gatecal.scoring.decider import Decider
from gatecal.stages.deciders import decider_of
from gatecal.stages.embeddings import open_embeddings, usable_rows
from gatecal.stages.graph import stored
from gatecal.stages.inputs import GateInputs
from gatecal.stages.labels import rows_of_record
from gatecal.stages.scores import rows_behind
from gatecal.stats.shift import traffic_shifts
from gatecal.store import archives

Signals = dict[str, Floats]  # of each request, by the names that stats/shift.py knows

_SAMPLE = 10_000
_RECENT = 1000
_MOST_KEPT = 50_000
_ROWS_AT_ONCE = 4096


class Traffic:
    """`served` has the models and the pool that the record is served with."""

    def __init__(self, workspace: Workspace, gate: str, record: Record, served: GateInputs) -> None:
        self._workspace = workspace
        self._gate = gate
        self._record = record
        self._scores = _Scores(served, record, workspace.store.cache("traffic", gate, "today"))
        source = workspace.project.gates[gate].traffic
        assert source
        spec = workspace.project.extra_table(gate, source).as_log()
        # With turnover, a request may have joined the pool since. Its logged score is from before that.
        self._rows = read_requests(
            replace(spec, optional=(*spec.optional, "score")) if record.settings.turnover else spec
        )
        self._content = _content_of(self._rows)

    def sample(self) -> Signals:
        """Return the signals of a sample of the whole log. A request enters or leaves it only when another does."""
        return self._signals(np.argsort(arrivals(self._content))[:_SAMPLE])

    def recent(self) -> Signals | None:
        """Return the last of the requests that have been appended since the record was first looked at."""
        frame = self._rows.frame
        records = self._workspace.store.gate(self._gate)
        start = records.note("traffic_start") or {}
        if start.get("labels") != self._record.inputs["labels"]:
            start = {"labels": self._record.inputs["labels"], "rows": frame.groupby("file")["row"].max().to_dict()}
            with suppress(OSError):  # `status` works on a read-only store
                records.keep_note("traffic_start", start)
        is_new = frame["row"] > frame["file"].map(start["rows"]).fillna(0)
        by_age = np.argsort(frame["file"].map(self._written_at).fillna(0).to_numpy(), kind="stable")
        rows = by_age[is_new.to_numpy()[by_age]][-_RECENT:]
        return self._signals(rows) if len(rows) else None

    @cached_property
    def _written_at(self) -> dict[str, float]:
        project = self._workspace.project
        spec = project.extra_table(self._gate, project.gates[self._gate].traffic or "")
        with suppress(OSError):
            return {name: path.stat().st_mtime for name, path in zip(spec.part_names(), spec.files(), strict=False)}
        return {}

    def _signals(self, positions: Ints) -> Signals:
        rows = self._rows.take(positions)
        scores = self._scores.of(rows, self._content[positions])
        if self._record.settings.turnover and "score" in rows.frame:
            scores = np.where(rows.frame["score"].notna(), rows.frame["score"], scores)
        return _signals_of(self._record, scores, rows.frame)


def traffic_check(workspace: Workspace, gate: str, record: Record, then: GateInputs, today: GateInputs) -> Check:
    traffic = Traffic(workspace, gate, record, today)
    before = _at_calibration(workspace, gate, record, then)
    was_sampled = record.provenance.traffic or record.sampling not in WITH_THEIR_LABELS
    baseline = "the traffic at calibration" if was_sampled else "the labelled rows"
    for subject, after in (("Traffic", traffic.sample()), ("Recent traffic", traffic.recent())):
        if after is None:
            continue
        shifts = traffic_shifts(before, after)
        figures = {name.replace(" ", "_"): found._asdict() for name, found in shifts.items()}
        moved = [
            f"{name} (mean {np.nanmean(before[name]):.3g}, now {np.nanmean(after[name]):.3g})"
            for name in shifts
            if shifts[name].matters
        ]
        if moved:
            message = f"{subject} differs from {baseline} in {', '.join(moved)}. Label a fresh sample."
            return Check("traffic", False, message, figures=figures)
    return Check("traffic", True, f"Traffic resembles {baseline}.", figures=figures)


def _at_calibration(workspace: Workspace, gate: str, record: Record, then: GateInputs) -> Signals:
    """Return the traffic that the record was made beside; or else its own rows."""
    if not (record.provenance.traffic and record.sampling in WITH_THEIR_LABELS):
        scored = rows_of_record(workspace.store, record)
        scores = scored.column("as_traffic")  # where a labelled row's own score depends on its label
        return _signals_of(record, scored.scores if scores is None else scores, rows_behind(then, scored))
    inputs = then.using(labels=stored(workspace.store, "traffic", record.provenance.traffic))
    frame = usable_rows(inputs.artifact("labels")).reset_index(drop=True)
    given = [role for role in VECTOR_ROLES if role in frame and not inputs.model.settings.embeds_texts]
    rows = LogRows(frame, dict(zip(given, open_embeddings(inputs).sides, strict=True)) if given else {})
    scores = _Scores(then, record, workspace.store.cache("traffic", gate, "then")).of(rows, _content_of(rows))
    return _signals_of(record, scores, frame)


def _signals_of(record: Record, scores: Floats, rows: pd.DataFrame) -> Signals:
    accepted, rejected = Cuts.of(record).decide(scores)
    signals = {"scores": scores, "share escalated": np.where(np.isnan(scores), np.nan, ~(accepted | rejected))}
    if lengths := [rows[role].str.len().to_numpy(dtype=float) for role in TEXT_ROLES if role in rows]:
        signals["text length"] = np.sum(lengths, axis=0)
    return signals


def _content_of(rows: LogRows) -> Ints:
    return content_hashes(rows, [name for name in rows.frame if name in TEXT_ROLES or is_field(name)])


class _Scores:
    """It holds first scores by a row's content, as the cuts read them. Only those of one record and pool are kept."""

    def __init__(self, served: GateInputs, record: Record, cache: Path) -> None:
        self._served = served
        self._record = record
        self._folder = cache / digest(record.id, served.has("pool") and served.artifact("pool").key)[:16]

    def of(self, rows: LogRows, content: Ints) -> Floats:
        known = self._known()
        new = np.flatnonzero(~np.isin(content, known.index) & ~pd.Series(content).duplicated().to_numpy())
        if len(new):
            parts = (rows.take(new[start : start + _ROWS_AT_ONCE]) for start in range(0, len(new), _ROWS_AT_ONCE))
            scores = np.concatenate(list(map(self._computed, parts)))
            if len(known) > _MOST_KEPT:
                known = known[known.index.isin(content)]
            known = pd.Series(np.append(known, scores), np.append(known.index, content[new]))
            shutil.rmtree(self._folder.parent, ignore_errors=True)
            archives.save(self._folder, content=known.index.to_numpy(), scores=known.to_numpy())
        return np.asarray(known.reindex(content))

    def _known(self) -> pd.Series:
        for path in self._folder.glob("*.npz"):
            if saved := archives.load(path, "content", "scores"):
                return pd.Series(saved[1], saved[0])
        return pd.Series([], np.empty(0, np.uint64), dtype=float)

    @cached_property
    def _decider(self) -> Decider:
        return decider_of(self._served, self._record, keeps_vectors=True)

    def _computed(self, rows: LogRows) -> Floats:
        frame = rows.frame
        roles = [role for role in frame if role in TEXT_ROLES or is_number_role(role) or is_field(role)]
        columns = self._decider.first_stage({role: frame[role].to_numpy() for role in roles}, rows.matrices).columns
        scores = self._decider.policy.shifted(columns["score"], columns.get("served_answer"))
        settings = self._record.settings
        if (settings.turnover or settings.in_pool == "mask") and "nearest" in columns and "text" in frame:
            return np.where(columns["nearest"] == frame["text"].to_numpy(), np.nan, scores)  # it has found itself
        return np.asarray(scores, dtype=float)
