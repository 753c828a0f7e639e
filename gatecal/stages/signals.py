"""The signals of a queue's rows that come from their words. Its labels fit the score later, as they are given."""

import json
from pathlib import Path

import pandas as pd

from gatecal.base.digests import Json
from gatecal.base.roles import SIGNAL, WORDS
from gatecal.labels.queues import uses_at
from gatecal.scoring.learned import compared_texts, field_numbers, row_signals
from gatecal.scoring.word_signals import word_weights
from gatecal.stages.graph import STAGES
from gatecal.stages.inputs import GateInputs
from gatecal.stages.learned import with_signals
from gatecal.stages.scores import WORDS_FILE, load_scored_rows
from gatecal.stages.snapshots import save_rows


def compare_words(gate: GateInputs, folder: Path) -> Json:
    rows = with_signals(gate, load_scored_rows(gate.settings, {"scores": gate.artifact("scores")}))
    texts = compared_texts(rows)
    has_a_prior = STAGES["lesson"].applies(gate) and gate.artifact("lesson").meta["rows"]
    if has_a_prior or not (texts and len(rows)) or f"{SIGNAL}served_cosine" in rows:
        return {"rows": 0}
    drawn = uses_at(rows["place"])
    weights = word_weights(rows.loc[(drawn["use"] == "train") & ~drawn["is_picked"], texts].to_numpy().ravel())
    from_vectors = row_signals(rows[:1], None)
    found = {WORDS + name: values for name, values in row_signals(rows, weights).items() if name not in from_vectors}
    save_rows(pd.DataFrame(found), folder)
    (folder / WORDS_FILE).write_text(json.dumps(weights))
    fields = max(field_numbers(rows), default=0)
    return {"rows": len(rows), "fields": fields, "reads_values": bool(fields)}
