"""What `gatecal.calibrate` returns."""

import time
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gatecal.api.arguments import as_arrow, is_in_memory
from gatecal.api.results import Grade
from gatecal.api.without_project import WithoutProject
from gatecal.base.digests import Json
from gatecal.base.paths import url_or_path
from gatecal.base.roles import SIGNAL
from gatecal.calibration.exclusions import EVERY_REASON
from gatecal.calibration.grading import grade
from gatecal.kinds.registry import KINDS
from gatecal.project.workspace import Workspace
from gatecal.record.facts import Facts
from gatecal.record.policy import Policy
from gatecal.record.schema import Record
from gatecal.release import publishing
from gatecal.report.picture import histogram_figure, summary_html, write_picture
from gatecal.scoring.scored_rows import score_column
from gatecal.serving.gate import Gate
from gatecal.serving.places import OneRelease, Release
from gatecal.stages.embeddings import is_blank_row
from gatecal.stages.graph import stored
from gatecal.stages.scores import record_rows
from gatecal.stages.segments import Items
from gatecal.stages.snapshots import load_rows
from gatecal.wording.checks import record_checks
from gatecal.wording.promise import rules

GATE = "calibrate"


class Result(WithoutProject):
    """This is a calibration: its record, its gate and its rows."""

    def __init__(self, workspace: Workspace, record: Record, document: Json, data: Any) -> None:
        super().__init__(workspace, record, document)
        self._data = data.copy(deep=False) if isinstance(data, pd.DataFrame) else data
        self._scored = record_rows(workspace.store, record)
        self._models = publishing.model_descriptions(workspace.store, record, publishing.reach_of(workspace, GATE, {}))

    @cached_property
    def gate(self) -> Gate:
        store = self._store
        record = self._record

        def unpacked() -> dict[str, Path]:
            (scratch := store.cache("release")).mkdir(parents=True, exist_ok=True)
            return publishing.stored_files(store, record, scratch)

        release = Release.of(record)._replace(parts=self._models, files=unpacked)
        return Gate(OneRelease(release), encoder=self._document["models"]["model"].get("function"))

    @cached_property
    def rows(self) -> pd.DataFrame:
        """Return the labelled rows in order, with `score`, `action`, and in `left_out` why a row does not count."""
        scored = self._scored
        inputs = self._record.inputs
        every = scored.in_sample()
        every.rows["second_truncated"] = every.rows.get("second_truncated", pd.Series(False, every.rows.index)).eq(True)
        accepted, rejected = every.decisions(Policy.of(self._record))
        is_split = every.set_aside(self._record.selection) & every.rows["reason"].isna()
        found = every.rows.filter(["second_score"]).assign(
            score=every.rows[score_column(scored.statistic)],
            action=np.select([accepted, rejected], ["accept", "reject"], "escalate"),
            left_out=every.rows["reason"].map(EVERY_REASON).astype(object).mask(is_split, "split"),
        )
        labelled = load_rows(stored(self._store, "labels", inputs["labels"]))
        places = load_rows(stored(self._store, "labels_source", self._record.provenance.labels_source))
        if "nearest" in every.rows:
            items = Items.of(stored(self._store, "pool", inputs["pool"]))
            nearest = items.described(every.rows["nearest"], "text", "id", "answer").add_prefix("nearest_")
            found = found.join(nearest.rename(columns={"nearest_text": "nearest"}))
            if "answer" in items:
                serving = every.rows.get(f"serving:{scored.statistic}", every.rows["nearest"])
                found["served_answer"] = items.described(serving, "answer")["answer"].to_numpy()
        found = found.set_axis(every.rows["position"])
        found = found[~found.index.duplicated()].reindex(labelled.index)
        has_no_label = labelled["label"] < 0 if "label" in labelled else False
        # A question with several rows has its figures in one of them.
        is_blank = is_blank_row(stored(self._store, "labels", inputs["labels"]), labelled)
        found["left_out"] = found["left_out"].mask(
            found["action"].isna(), np.select([has_no_label, is_blank], ["other_label", "blank"], "same_question")
        )
        order = places.sort_values(["file", "row"]).index
        # A row of triplets stands for two pairs, so it has no one score.
        if not is_in_memory(self._data) or not places["row"].is_unique:
            own = labelled.filter(regex="^(?!hash$|vector)").rename(columns=lambda name: name.removeprefix(SIGNAL))
            own = own.assign(row=places["row"]).loc[order].reset_index(drop=True)
        else:
            own = self._data if isinstance(self._data, pd.DataFrame) else as_arrow(self._data).to_pandas()
            own = own.iloc[places["row"][order] - 1]
        return own.assign(**{name: values.to_numpy() for name, values in found.loc[order].items()})

    def grade(self, threshold: float) -> Grade:
        """Return what accepting from this threshold on the plain score does to the labelled rows."""
        KINDS[self._record.kind].check_it_can("grade a threshold outside its page", GATE)
        return Grade.of(grade(self._record, self._scored, threshold))

    def plot(self, path: str | Path | None = None) -> Any:
        """Return the scores of both classes with the band, as a Matplotlib figure. With a path, also save it there."""
        if path is not None:
            write_picture(self._claim(path), self._record)
        return histogram_figure(self._record)

    def save(self, place: str | Path) -> str:
        """Write the gate with its model and pool to a folder or a URL, for `Gate.open`."""
        Gate(self._record)  # refuses a record that cannot be served
        facts = Facts(record=self._record.id, written_at=time.time())
        publishing.publish(self._store, self._record, str(url_or_path(place)), facts.for_services(), self._models)
        return str(place)

    def __repr__(self) -> str:
        lines = [f"{action}: {rule}" for action, rule in rules(self._record).items()]
        warnings = [f"warning: {check.message}" for check in record_checks(self._record) if not check.passed]
        return "\n".join([f"{self.verdict} (record {self._record.id})", *lines, self.promise, *warnings])

    def _repr_html_(self) -> str:
        return summary_html(self._record)
