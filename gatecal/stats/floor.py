"""What the AUC reads when the labels carry no information."""

import numpy as np

from gatecal.base.arrays import Floats, Mask, seeded

_PERMUTATIONS = 200
_MOST_ROWS = 20_000


def permuted_auc(scores: Floats, is_positive: Mask, seed: int) -> tuple[float, float]:
    """Return the mean and the 97.5th percentile of the AUC over seeded shuffles of the labels."""
    random = seeded(seed, "permuted labels")
    if len(scores) > _MOST_ROWS:
        sample = random.randint(len(scores), size=_MOST_ROWS)
        scores = scores[sample]
        is_positive = is_positive[sample]
    ordered = np.sort(scores)
    ranks = (ordered.searchsorted(ordered) + ordered.searchsorted(ordered, "right") + 1) / 2
    positives = int(np.clip(np.count_nonzero(is_positive), 1, len(ranks) - 1))
    sums = np.array([random.permutation(ranks)[:positives].sum() for _ in range(_PERMUTATIONS)])
    aucs = (sums - positives * (positives + 1) / 2) / (positives * (len(ranks) - positives))
    return float(aucs.mean()), float(np.quantile(aucs, 0.975))
