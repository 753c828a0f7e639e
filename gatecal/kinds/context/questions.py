"""From a gate's labelled rows to its questions: which of them train, and which count."""

from collections import Counter
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse  # It loads its `csgraph`, and with it all of SciPy's algebra, on first use.

from gatecal.base.arrays import Floats
from gatecal.base.digests import digest
from gatecal.errors import InputError
from gatecal.kinds.context.relevant import RelevantIds
from gatecal.kinds.context.scorer import training_count
from gatecal.record.settings import Settings
from gatecal.stats import binomial


class Question(NamedTuple):
    position: int  # of its first row in the snapshot
    text: str
    group: str
    relevant: frozenset[str]  # the ids of its passages; for one's own retriever, their texts
    requests: int = 1  # how often the file asks it
    is_conflicting: bool = False  # One row says that nothing answers it, and another that something does.
    documents: tuple[str, ...] = ()
    scores: tuple[float, ...] = ()  # the retriever's own


def same_question(text: str) -> str:
    return " ".join(text.casefold().split())


def _by_question(rows: pd.DataFrame) -> list[list[Any]]:
    """The same words in another conversation are another question."""
    found: dict[tuple[str, str], list[Any]] = {}
    for row in rows.assign(group=rows.get("group", "")).itertuples():
        found.setdefault((same_question(str(row.text)), str(row.group)), []).append(row)
    return list(found.values())


def questions_with_ids(rows: pd.DataFrame, known: Collection[str]) -> list[Question]:
    """A question has one row, or one for each of its passages."""
    ids_in = RelevantIds(known)
    found = []
    for own in _by_question(rows):
        first = own[0]
        cells = [frozenset(ids_in(row.relevant)) for row in own]
        relevant = frozenset[str]().union(*(ids for ids, row in zip(cells, own, strict=True) if _is_relevant(row)))
        requests = max(Counter(cells).values())
        found.append(
            Question(first.Index, first.text, first.group, relevant, requests, bool(relevant) and not all(cells))
        )
    return found


def _is_relevant(row: Any) -> bool:
    """A file of qrels grades each passage, and gives 0 to one that is not relevant."""
    return float(getattr(row, "grade", "") or 1) > 0


def questions_with_documents(rows: pd.DataFrame) -> list[Question]:
    """A question has a row for each candidate. A candidate with no label is not known to be relevant."""
    has_scores = "score" in rows and rows["score"].notna().any()
    if has_scores and len(lacking := rows[~np.isfinite(rows["score"])]):
        raise InputError(
            f"{len(lacking):,} candidates have no `score`, such as one of {lacking['text'].iloc[0][:40]!r}. "
            "Give each its retriever's score, or remove the column."
        )
    found = []
    for own in _by_question(rows):
        if all(row.label < 0 for row in own):
            continue
        first = own[0]
        scores = {row.document: row.score if has_scores else 0.0 for row in own}
        relevant = frozenset(row.document for row in own if row.label == 1)
        question = Question(
            position=first.Index,
            text=first.text,
            group=first.group,
            relevant=relevant,
            requests=min(Counter(row.document for row in own).values()),
            is_conflicting=any(row.label == 0 and row.document in relevant for row in own),
            documents=tuple(scores),
            scores=tuple(scores.values()) * bool(has_scores),
        )
        found.append(question)
    return found


def draw(*named: object) -> float:
    """Return a number between 0 and 1 that is as good as random, and depends on nothing but the arguments."""
    return int(digest(*named)[:12], 16) / 16**12


def split_draws(questions: list[Question], seed: int) -> Floats:
    """Return a draw for each question. Those that share their words or their group have the same one."""
    texts, distinct = pd.factorize(np.array([same_question(one.text) for one in questions], dtype=object), sort=True)
    groups = pd.factorize(np.array([one.group or None for one in questions], dtype=object))[0]
    size = len(distinct) + len(questions)
    partners = np.where(groups < 0, texts, len(distinct) + groups)
    parts = sparse.csgraph.connected_components(
        sparse.coo_array((np.ones(len(texts)), (texts, partners)), (size, size)), directed=False
    )[1]
    first_texts = pd.Series(texts).groupby(parts[texts]).transform("min")
    return np.array([draw("split", seed, distinct[text]) for text in first_texts])


def training_share(draws: Floats, settings: Settings) -> float:
    """Return the draw below which questions train, from the draws of those that could certify.

    It is 0 where training would leave too few to certify.
    """
    needed = binomial.rows_needed(0, settings.target.frr, settings.target.confidence)
    ordered = np.sort(draws)
    count = training_count(len(ordered), needed)
    return float(ordered[count]) if count else 0.0
