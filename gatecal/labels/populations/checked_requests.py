"""The requests that services have drawn for a check, in a queue that their fallback's feedback labels.

A run takes in what has come. The sensors start one each time that the feedback has grown by a share.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property

from gatecal.base.digests import Json, digest
from gatecal.labels.entries import QUEUE, Audited, Labels, row_id_of
from gatecal.labels.judgements import Judgements
from gatecal.labels.populations.base import Progress
from gatecal.labels.populations.feedback_log import Request, count_other_feedback, drawn_requests, other_requests
from gatecal.labels.populations.logged_requests import LoggedRequests
from gatecal.labels.queues import FIRST_PART, PILOT
from gatecal.record.policy import ACCEPT
from gatecal.record.schema import Record
from gatecal.stages.inputs import GateInputs
from gatecal.stages.snapshots import LiveTable
from gatecal.stats.rise import rate_has_risen
from gatecal.store.layout import place_named

_NOTE = "epoch"
_TO_BEGIN = 150  # requests with feedback
_PILOT_SIZES = (100, 1000)  # at least, and at most
_MOST_ROWS = 20_000  # of an epoch; later checks only audit
# How much new feedback calls for a run: a count, and a share of the epoch's rows.
_DUE_WITHOUT_A_CUT = (10, 0.02)
_DUE_WITH_A_CUT = (50, 0.2)
_TO_TRAIN_AGAIN = 1000  # rows of the epoch, and pieces of other feedback
_MOST_PICKED = 4000


class CheckedRequests(LoggedRequests):
    _is_refreshed = False

    def rows(self) -> LiveTable:
        if not self.labelling.parts():
            with self.claim():
                if not self.labelling.parts():
                    self._begin_an_epoch()
        return self.tables.table(self.project.labels_table(self.gate))

    def refresh(self) -> None:
        if self._is_refreshed:
            return
        super().refresh()
        self.rows()
        pool = self._pool_of_the_epoch  # which makes a claim of its own
        with self.claim():
            self._forget()
            if self._has_failed_its_audit or self._has_outgrown_its_pool:
                self._begin_an_epoch(without=self._requests)
            elif self._should_train_again:
                self._begin_an_epoch(training=True)
            self._take_in()
            names_answers = sum(one.names_an_answer for one in self._requests[-100:]) > len(self._requests[-100:]) / 2
            self._note({"pool": pool, "names_answers": names_answers})
        self._is_refreshed = True
        self.tables.forget()

    def labels_key(self) -> str:
        key = super().labels_key()
        return digest(key, "feedback") if self.labelling.parts() and not self._is_refreshed and self._is_due else key

    def judgements(self, labels: Labels | None = None) -> Judgements:
        return super().judgements(labels)._replace(training_is_done=True, epoch=self.labelling.epoch)

    def audited(self) -> list[Audited]:
        return sorted([*super().audited(), *self._checks(self._requests)], key=lambda request: request.drawn_at)

    def checked(self, record: Record) -> list[Audited]:
        epoch = record.queue and record.queue.epoch
        return self._checks(
            one for one in self._requests if one.line["record"] == record.id or (epoch and one.line["epoch"] == epoch)
        )

    def progress(self, inputs: GateInputs, inputs_key: str, goals: Sequence[float] = ()) -> Progress:
        remedy = "The change takes over once the fallback's feedback certifies it."
        if not self._requests:
            note = f'No request has been drawn yet. Open the gate with log="{self.config.traffic}", and call feedback.'
            return Progress([note], remedy=remedy)
        answered = sum(bool(request.feedback) for request in self._requests)
        overdue = sum(request.is_overdue(self.config.feedback_minutes) for request in self._requests)
        notes = [f"{answered:,} of {len(self._requests):,} drawn requests have feedback."]
        if overdue:
            notes.append(
                f"{overdue:,} have had none for over {self.config.feedback_minutes:g} minutes, and count as wrong "
                "until it comes."
            )
        return Progress([" ".join(notes)], remedy=remedy, figures={"feedback_overdue": overdue})

    def _checks(self, requests: Iterable[Request]) -> list[Audited]:
        return [
            Audited(not request.is_right, request.line["time"], request.row_id, request.line["record"])
            for request in requests
            if request.line["action"] == ACCEPT
            and (request.feedback or request.is_overdue(self.config.feedback_minutes))
        ]

    @property
    def _log(self) -> str:
        return str(place_named(str(self.config.traffic), self.project.folder))

    @cached_property
    def _requests(self) -> list[Request]:
        return drawn_requests(self._log, self.gate)

    @cached_property
    def _current(self) -> Record | None:
        return self.store.gate(self.gate).current()

    @cached_property
    def _places(self) -> dict[str, str]:
        """Of this epoch's rows, by their ids."""
        import pyarrow.parquet as pq

        rows = pq.ParquetDataset(self.labelling.parts()).read(["row_id", "place"]).to_pydict()
        return dict(zip(rows["row_id"], rows["place"], strict=True))

    @property
    def _has_a_pilot(self) -> bool:
        return any(place.startswith(PILOT) for place in self._places.values())

    @cached_property
    def _new(self) -> list[Request]:
        """The requests that this epoch can take in."""
        from gatecal.labels.populations.feedback_intake import can_be_scored
        from gatecal.labels.populations.intake import seen

        if len(self._places) >= _MOST_ROWS:
            return []
        names_answers = self._noted.get("names_answers")
        known = {f"{number:016x}" for look in seen(self.labelling, QUEUE) for number in look.tolist()}
        # With turnover, feedback on the item that was served holds only at the pool size of its time.
        epoch = self.labelling.epoch if self.past_pool() else None
        found = [
            request
            for request in self._requests
            if request.row_id not in known and request.row_id not in self._places and can_be_scored(self, request)
            if epoch is None or request.line["epoch"] == epoch or names_answers
        ]
        return found if self._has_a_pilot or sum(bool(one.feedback) for one in found) >= _TO_BEGIN else []

    @cached_property
    def _late(self) -> list[Request]:
        """Rows of this epoch whose feedback has come since they were taken in."""
        labelled = set(map(row_id_of, self._labels.rows))
        waiting = self._places.keys() - labelled
        return [request for request in self._requests if request.feedback and request.row_id in waiting]

    @cached_property
    def _is_due(self) -> bool:
        has_a_cut = self._current and self._current.verdict == "certified"
        least, share = _DUE_WITH_A_CUT if has_a_cut else _DUE_WITHOUT_A_CUT
        fresh = len(self._late) + sum(bool(request.feedback) for request in self._new)
        return fresh >= max(least, share * len(self._places)) or self._has_failed_its_audit

    @property
    def _has_failed_its_audit(self) -> bool:
        record = self._current
        if record is None or self._noted.get("replaces") == record.id:
            return False
        errors = [request.is_wrong for request in self.checked(record)]
        return rate_has_risen(errors, record.settings.target.error or 1, record.settings.target.confidence)

    @property
    def _pool_of_the_epoch(self) -> list[str] | None:
        """With turnover, what the logged scores mean the same for."""
        model = self.models.of_gate(self.gate)
        return [self._first_pool.key, model.key] if model and self.past_pool() else None

    @property
    def _has_outgrown_its_pool(self) -> bool:
        """Feedback that names the answer holds for any pool."""
        before = self._noted.get("pool")
        return bool(before and before != self._pool_of_the_epoch and not self._noted["names_answers"])

    @property
    def _should_train_again(self) -> bool:
        """The new score takes a while to certify, so this waits for a pool that stands still."""
        record = self._current
        if not (record and record.queue and record.settings.is_trained and record.queue.epoch == self.labelling.epoch):
            return False
        training = sum(place < FIRST_PART for place in self._places.values())
        pool = self.tables.pool_of(self.gate)
        if record.queue.rows < _TO_TRAIN_AGAIN or training > _TO_TRAIN_AGAIN:
            return False
        if pool and pool.summary["key"] != record.inputs.get("pool"):
            return False
        if record.verdict != "certified":
            return len(self._places) >= 4 * training and not (record.learned and record.learned.from_the_pool)
        return count_other_feedback(self._log) >= _TO_TRAIN_AGAIN

    def _begin_an_epoch(self, without: Sequence[Request] = (), training: bool = False) -> None:
        """With `training`, the rows so far train it, and so does the feedback on requests that were not drawn."""
        from gatecal.labels.populations import parts
        from gatecal.labels.populations.feedback_intake import as_labels, as_rows, can_be_scored

        tables = [parts.placed(as_rows(self, []), 1)]
        if training:
            self._take_in()
            others = other_requests(self._log, set(self.store.gate(self.gate).ids()), _MOST_PICKED)
            others = [one for one in others if can_be_scored(self, one) and one.row_id not in self._places]
            self.labelling.ledger.append(as_labels(self, others, "train"))
            old = parts.read_parts(self.labelling.parts())
            drawn = old[sum(place < PILOT for place in self._places.values()) :]
            pilot_size = min(len(drawn), _PILOT_SIZES[1])
            rest = parts.stacked([drawn[pilot_size:][-_MOST_PICKED:], as_rows(self, others)])
            tables = [parts.picked(rest, 1), parts.placed(drawn[:pilot_size], 1, pilot_size)]
        self._remember(without)
        self.labelling.begin_epoch(parts.as_part(*tables))
        if without and self._current:
            self._note({"replaces": self._current.id})
        self._forget()

    def _take_in(self) -> None:
        """Feedback that comes after its row has been read must not train any more."""
        from gatecal.labels.populations import parts
        from gatecal.labels.populations.feedback_intake import as_labels, as_rows
        from gatecal.labels.populations.intake import shuffled

        late = self._late
        number = len(self.labelling.parts()) + 1
        new = [self._new[i] for i in shuffled(range(len(self._new)), self.config.seed, number)[:_MOST_ROWS]]
        pilot_size = 0 if self._has_a_pilot else min(max(len(new) // 5, _PILOT_SIZES[0]), _PILOT_SIZES[1], len(new))
        if new:  # the rows first: if the process dies now, their feedback is merely late
            self.labelling.add_part(number, parts.as_part(parts.placed(as_rows(self, new), number, pilot_size)))
            self._remember(self._new)
        entries = as_labels(self, new[:pilot_size], "train") + as_labels(self, [*late, *new[pilot_size:]], "certify")
        self.labelling.ledger.append(entries)
        self._forget()

    def _remember(self, requests: Sequence[Request]) -> None:
        import numpy as np

        from gatecal.labels.populations.intake import remember

        remember(self.labelling, QUEUE, np.array([int(request.row_id, 16) for request in requests], np.uint64))

    @property
    def _noted(self) -> Json:
        return self.store.gate(self.gate).note(_NOTE) or {}

    def _note(self, changes: Json) -> None:
        known = {name: value for name, value in self._noted.items() if name != "checksum"}
        if known | changes != known:
            self.store.gate(self.gate).keep_note(_NOTE, known | changes)

    def _forget(self) -> None:
        for name in ("_places", "_new", "_late", "_labels", "_is_due"):
            vars(self).pop(name, None)
