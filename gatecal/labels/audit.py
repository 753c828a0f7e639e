"""Drawing accepted requests of a running gate at random, for the audit.

A text that has a label is not shown again, and each request for it counts all the same.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from gatecal.base.arrays import Ints, seeded
from gatecal.calibration.certifiers import certifier_for
from gatecal.labels import second_look
from gatecal.labels.dispatcher import Dispatcher, shown_cells
from gatecal.labels.entries import AUDIT, WRONG, Audited, Entry
from gatecal.labels.leases import Leases
from gatecal.labels.people import impartial
from gatecal.labels.populations import intake
from gatecal.labels.populations.log_rows import LogRows, read_log
from gatecal.record.matches import MATCH, Match, keeps_its_matches, mark_of
from gatecal.record.policy import ACCEPT, ESCALATE, Cuts
from gatecal.record.schema import Record
from gatecal.scoring.decider import Decider
from gatecal.stages.graph import queue_folder_of
from gatecal.stages.labels import queue_ids, rows_of_record, served_by
from gatecal.stats.rise import start_of_rise

_ROWS_AT_ONCE = 512
_MOST_REQUESTS_FOR_A_LABEL = 50
_ROWS_FOR_A_LOOK = 4  # The rest of an audit goes to new requests, however many were wrong.


def draw(
    dispatcher: Dispatcher, decider: Decider, count: int, person: str, seconds: float, tab: str = ""
) -> list[Entry]:
    """Return rows to label, which are this person's for so long. A row that was drawn and not labelled comes again."""
    log = read_log(dispatcher.population)
    certifying = _certifying(dispatcher, decider.record)
    with dispatcher.writing() as labels:
        log = _newest_first(dispatcher, log, decider.record.seed)
        leases = Leases(dispatcher.labelling, tab)
        # The gate has accepted each audited row, so every "no" is a surprise.
        wrong = {name for name, row in labels.standing().items() if row.label == WRONG}
        waiting = second_look.due(labels, wrong, person, leases, audit=True)
        waiting = impartial(waiting, labels, person) if tab else waiting
        looks = [look for look in waiting if look.wait < count][: count // _ROWS_FOR_A_LOOK]
        start = labels.position
        offers: dict[str, Entry] = {}
        repeats: list[Entry] = []
        for request in _requests(decider, log.take(np.flatnonzero(~np.isin(log.frame["arrival"], certifying)))):
            name = request.queue_id
            if name not in offers and not labels.of_audited(name) and leases.is_free(name, person):
                offers[name] = request._replace(batch=start)
                for entry in (*(repeat._replace(waits_for=name) for repeat in repeats), offers[name]):
                    labels.add(entry)
                repeats = []
            elif (request.arrival, name) not in labels.requests:
                repeats.append(request._replace(shown={}, is_repeat=True))
            requests = labels.position - start + len(repeats)
            if len(offers) + len(looks) == count or requests >= _MOST_REQUESTS_FOR_A_LABEL * count:
                break
        for repeat in repeats:
            labels.add(repeat)
        drawn = second_look.woven(list(offers.values()), looks if offers else waiting[:count])
        labels.draw(offer for offer in drawn if offer.repeats)
        leases.grant((offer.queue_id for offer in drawn), person, seconds)
    return drawn


def before_the_rise(dispatcher: Dispatcher, requests: Sequence[Audited], target: float) -> list[Ints]:
    """Return the traffic from before the errors rose. A new queue on it would certify the cut that has failed."""
    looks = intake.seen(dispatcher.labelling)
    since = requests[start_of_rise([request.is_wrong for request in requests], target) :]
    arrivals = np.array([int(request.arrival, 16) for request in since if request.arrival], dtype=np.uint64)
    return looks[: next((number for number, look in enumerate(looks) if np.isin(arrivals, look).any()), 0)]


def _newest_first(dispatcher: Dispatcher, log: LogRows, seed: int) -> LogRows:
    """The rows that reached the log last come first, so that old traffic does not drown out a change."""
    arrivals = log.frame["arrival"].to_numpy()
    age = np.zeros(len(arrivals), dtype=int)
    for number, rows in enumerate(reversed(intake.seen(dispatcher.labelling)), 1):
        age[np.isin(arrivals, rows)] = number
    intake.remember(dispatcher.labelling, AUDIT, arrivals[age == 0])
    shuffled = seeded(seed, "audit").permutation(len(arrivals))
    return log.take(shuffled[np.argsort(age[shuffled], kind="stable")])


def _certifying(dispatcher: Dispatcher, record: Record) -> Ints:
    """Return the requests that the record's cut was tested on. They would only say again what they have said."""
    if not record.queue:
        return np.empty(0, np.uint64)
    rows = rows_of_record(dispatcher.workspace.store, record)
    places = rows.rows["place"].take(certifier_for(rows, record.settings).accepted_errors(record)[0])
    parts = dispatcher.labelling.parts(queue_folder_of(dispatcher.workspace.store, record))
    queued = pq.ParquetDataset(parts).read(["place", "arrival"]).to_pandas()
    return np.asarray(queued["arrival"][queued["place"].isin(places)])


def _requests(decider: Decider, log: LogRows) -> Iterator[Entry]:
    for start in range(0, len(log.frame), _ROWS_AT_ONCE):
        yield from _accepted(decider, log.take(slice(start, start + _ROWS_AT_ONCE)))


def _accepted(decider: Decider, rows: LogRows) -> list[Entry]:
    frame = rows.frame
    columns, found, _, served = decider.decide({name: cells.to_numpy() for name, cells in frame.items()}, rows.matrices)
    if found and served is not None:
        frame = frame.join(served_by(found[0].items, served))
    frame = frame.assign(action=columns["action"])
    if found and decider.record.settings.turnover:
        frame = _as_logged(frame, decider.record)
    frame = frame.assign(queue_id=queue_ids(AUDIT, frame["row_id"], frame.get("judged")))
    frame = frame[frame["action"] == ACCEPT]
    return [
        Entry(name, "audit", shown, arrival=f"{arrival:016x}", record=decider.record.id)
        for name, shown, arrival in zip(frame["queue_id"], shown_cells(frame), frame["arrival"].tolist(), strict=True)
    ]


def _as_logged(decided: pd.DataFrame, record: Record) -> pd.DataFrame:
    """Return what each request was served then. Today's pool may hold the request itself, which proves nothing."""
    rows = decided.copy()
    if "text" in rows and "nearest" in rows:
        rows.loc[rows["text"] == rows["nearest"], "action"] = ESCALATE
    for row, cell in rows[MATCH].items() if MATCH in rows else ():
        if cell and keeps_its_matches(record.settings) and (match := Match.parse(cell)).scorer == mark_of(record):
            served = {name: value for name, value in match.columns.items() if name in rows}
            is_accepted = match.action == ACCEPT and Cuts.of(record).decide(match.score)[0]
            rows.loc[row, [*served, "action"]] = [*served.values(), ACCEPT if is_accepted else ESCALATE]
    return rows
