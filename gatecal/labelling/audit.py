"""Drawing accepted rows of a running gate at random, for the audit."""

import numpy as np

from gatecal.base.arrays import seeded
from gatecal.base.digests import Json
from gatecal.labelling.desk import Desk, as_offers
from gatecal.project import intake
from gatecal.project.log_rows import LogRows, read_log
from gatecal.record.policy import ACCEPT
from gatecal.scoring.decider import Decider
from gatecal.stages.queue import queue_ids, served_by
from gatecal.store.queues import AUDIT

_ROWS_AT_ONCE = 512


def draw(desk: Desk, decider: Decider, basis: str, count: int) -> list[Json]:
    """The rows that reached the log last come first, so that old traffic does not drown out a change."""
    labelling, log = desk.labelling, read_log(desk.workspace, desk.gate)
    arrivals = log.frame["arrival"].to_numpy()
    with desk.workspace.store.lock(f"labelling-{desk.gate}"):
        looks = intake.seen(labelling)
        age = np.zeros(len(arrivals), dtype=int)
        for number, rows in enumerate(reversed(looks), 1):
            age[np.isin(arrivals, rows)] = number
        intake.remember(labelling, AUDIT, arrivals[age == 0])
    shuffled = seeded(decider.record.seed, "audit").permutation(len(arrivals))
    log = log.take(shuffled[np.argsort(age[shuffled], kind="stable")])
    labelled, offers = {name[1:] for name in labelling.standing()}, dict[str, Json]()
    for start in range(0, len(arrivals), _ROWS_AT_ONCE):
        for offer in _accepted(decider, log.take(slice(start, start + _ROWS_AT_ONCE))):
            if offer["queue_id"][1:] not in labelled:
                offers.setdefault(offer["queue_id"], {**offer, "basis": basis})
        if len(offers) >= count:
            break
    return list(offers.values())[:count]


def _accepted(decider: Decider, rows: LogRows) -> list[Json]:
    frame = rows.frame
    columns, found, _ = decider.decide({name: values.to_numpy() for name, values in frame.items()}, rows.matrices)
    if found:
        frame = frame.join(served_by(found[0].items, found[1].ids[:, 0]))
        if "served_answer" in columns:  # a learned score may serve another than the nearest item's
            answers = columns["served_answer"]
            frame = frame.assign(served_answer=answers, judged=np.where(answers == "", frame["judged"], answers))
    frame = frame.assign(queue_id=queue_ids(AUDIT, frame["row_id"], frame.get("judged")))
    return as_offers(frame[columns["action"] == ACCEPT])
