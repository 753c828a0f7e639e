"""The learned score: the signals that rows give, and a fitted model applied to them. It needs no scikit-learn."""

from collections.abc import Iterable, Mapping
from itertools import repeat
from typing import Any

import numpy as np

from gatecal.base.arrays import Floats, Mask
from gatecal.base.roles import SIGNAL, field_role, is_field
from gatecal.errors import InputError, needs_ask
from gatecal.record.learned import LearnedModel
from gatecal.record.policy import is_score

Signals = dict[str, Floats]

FIELD = "field_"
_SUREST = 30  # in log-odds; beyond it, every probability would round to 1
_ROWS_AT_ONCE = 2048


def only_where(has_them: Mask, signals: Signals) -> Signals:
    """Return the signals, with NaN in the other rows."""
    if has_them.all():
        return signals
    return {name: np.where(has_them, values, np.nan) for name, values in signals.items()}


def compared_texts(rows: Any) -> list[str]:
    """Return the two columns whose words can be compared: a pair's, or a query and its nearest item."""
    return next((roles for roles in (["text_a", "text_b"], ["text", "nearest"]) if set(roles) <= set(rows)), [])


def field_numbers(rows: Any) -> list[int]:
    """Return the fields that both sides have."""
    sides = [
        {int(role[7:]) for role in rows if is_field(role) and role.startswith(side)} for side in ("text_a.", "text_b.")
    ]
    return sorted(sides[0] & sides[1])


def row_signals(
    rows: Any, word_weights: Mapping[str, float] | None, reads_signs: bool = True, reads_values: bool = True
) -> Signals:
    """Return all signals of a DataFrame or a dict of arrays. Those from vectors are among its columns already."""
    names = [name.removeprefix(SIGNAL) for name in rows if name.startswith(SIGNAL)]
    given = np.array([np.asarray(rows[SIGNAL + name], dtype=float) for name in names])
    is_given = is_score(given)
    signals = {f"{name}_missing": values for name, values in zip(names, ~is_given * 1.0, strict=True)}
    signals |= zip(names, np.where(is_given, given, np.nan), strict=True)
    if word_weights is not None and (roles := compared_texts(rows)):
        with needs_ask():
            from gatecal.scoring.field_signals import field_signals
            from gatecal.scoring.word_signals import word_signals

        signals |= _columns(
            word_signals(a, b, word_weights, reads_signs) for a, b in zip(*(rows[role] for role in roles), strict=True)
        )
        missing = []
        for number in field_numbers(rows):
            cells = (rows[field_role(role, number)] for role in roles)
            found = _columns(map(field_signals, *cells, repeat(reads_values)))
            signals |= {f"{FIELD}{number}_{name}": values for name, values in found.items()}
            missing += [found["missing"]] if found else []
        if missing and reads_values:  # rows that are half empty may be equal and still not the same thing
            signals["equal_texts"] = signals["equal_texts"] * (np.mean(missing, axis=0) < 0.5)
    return only_where(is_given.any(axis=0), signals)


def _columns(rows: Iterable[dict[str, float]]) -> Signals:
    listed = list(rows)
    matrix = np.array([list(row.values()) for row in listed], dtype=float)
    return dict(zip(listed[0], matrix.T, strict=True)) if listed else {}


class LearnedScore:
    """This estimates the probability that accepting is right. Each row's score is the same in any batch."""

    def __init__(self, model: LearnedModel) -> None:
        self.model = model
        self.names = [signal.name for signal in model.signals]
        self._low, self._high, self._mean, self._weight = (
            np.array([getattr(signal, name) for signal in model.signals]) for name in ("low", "high", "mean", "weight")
        )
        self._asked, self._thresholds, self._leaves = (
            np.array([getattr(tree, name) for tree in model.trees]) for name in ("signals", "thresholds", "leaves")
        )

    def signals(self, rows: Any) -> Signals:
        if self.model.word_weights is not None and not compared_texts(rows):
            raise InputError("This gate's learned score compares words. Give the texts beside the vectors.")
        return row_signals(rows, self.model.word_weights, self.model.reads_signs, self.model.reads_values)

    def score(self, signals: Signals) -> Floats:
        """Return each row's probability, or NaN for a row that has no signal at all."""
        values = self.matrix(signals)
        probabilities = 1 / (1 + np.exp(-self._log_odds(values).clip(-_SUREST, _SUREST)))
        if self.model.accepts_equal_texts:  # few labelled sets hold such pairs, so a fit cannot know
            probabilities[signals["equal_texts"] == 1] = 1
        return np.where(np.isfinite(list(signals.values())).any(axis=0), probabilities, np.nan)

    def effects(self, signals: Signals) -> Signals:
        """Return how far each row's log-odds would fall if one signal had its mean value."""
        values = self.matrix(signals)
        whole = self._log_odds(values)
        positions = np.arange(len(self.names))
        return {
            name: whole - self._log_odds(np.where(positions == i, self._mean, values))
            for i, name in enumerate(self.names)
        }

    def shares(self, signals: Signals) -> dict[str, float]:
        """Return how much each signal moves the score on these rows, the strongest first."""
        sizes = {name: float(np.abs(effect).mean()) for name, effect in self.effects(signals).items()}
        total = sum(sizes.values()) or 1
        return {name: round(sizes[name] / total, 4) for name in sorted(sizes, key=lambda name: -sizes[name])}

    def matrix(self, signals: Signals) -> Floats:
        """Return the values as the model reads them, with a column for each of its signals."""
        # A field that is empty in every row of a table is not among its columns.
        if lacking := [name for name in self.names if name not in signals and not name.startswith(FIELD)]:
            raise InputError(f"The learned score needs the signal '{lacking[0]}', which these rows do not give.")
        empty = np.full(len(next(iter(signals.values()))), np.nan)
        ones = np.ones(len(empty))
        columns = [signals.get(name, ones if name.endswith("_missing") else empty) for name in self.names]
        values = np.ascontiguousarray(np.array(columns).T)
        return np.where(np.isnan(values), self._mean, values.clip(self._low, self._high))

    def _log_odds(self, values: Floats) -> Floats:
        total = self.model.intercept + ((values - self._mean) * self._weight).sum(axis=1)
        trees = np.arange(len(self._leaves))
        for start in range(0, len(values) if len(trees) else 0, _ROWS_AT_ONCE):
            part = values[start : start + _ROWS_AT_ONCE]
            inner = self._asked.shape[1]
            nodes = np.zeros((len(part), len(trees)), dtype=np.int64)
            for _ in range(inner.bit_length()):
                asked = np.take_along_axis(part, self._asked[trees, nodes], axis=1)
                nodes = 2 * nodes + 1 + (asked > self._thresholds[trees, nodes])
            total[start : start + _ROWS_AT_ONCE] += self._leaves[trees, nodes - inner].sum(axis=1)
        return np.asarray(total)


def strongest(signals: Signals, effects: Signals, row: int, count: int) -> list[dict[str, Any]]:
    """Return the signals that moved one row's score most."""
    names = sorted((name for name in effects if effects[name][row]), key=lambda name: -abs(effects[name][row]))
    values = {name: float(signals[name][row]) if name in signals else 1.0 for name in names[:count]}
    return [{"signal": name, "value": value, "effect": float(effects[name][row])} for name, value in values.items()]
