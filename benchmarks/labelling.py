"""The labelling queue beside the bargain package, on simulated logs and at 500 labels."""

import numpy as np
from BARGAIN import BARGAIN_P

from benchmarks.logs import LOGS, TARGET, queue_cuts

LABELS = 500
SEEDS = range(200)


class Given:
    """Stands in for both of bargain's models, whose own classes would start threads for each row."""

    def __init__(self, scores, right):
        self.scores = scores
        self.right = right

    def reset(self):
        pass

    def get_preds_and_scores(self, rows, _records):
        return np.ones(len(rows)), 1 / (1 + np.exp(-self.scores[rows]))

    def get_pred(self, _records, rows):
        return self.right[rows].astype(int)


def bargain_cut(scores, right, thresholds, seed):
    """It returns a set: the top rows, and those below that it has seen to be right. Its threshold is the former's."""
    given = Given(scores, right)
    chosen = BARGAIN_P(given, given, 0.05, 1 - TARGET, LABELS, thresholds, seed=seed).process(np.arange(len(scores)))
    order = np.argsort(-scores)
    step = len(scores) // thresholds
    count = (np.isin(order, chosen).argmin() + 1) // step * step
    return scores[order[count - 1]] if count else None


if __name__ == "__main__":
    print("share of the best coverage, and of the seeds in which a served cut ever missed its target")
    for name, log in LOGS.items():
        runs = {"gatecal": [queue_cuts(*log.draw(seed), LABELS) for seed in SEEDS]}
        for thresholds in (20, 200):
            runs[f"bargain, M = {thresholds}"] = [
                [bargain_cut(*log.draw(seed), thresholds, seed)] for seed in SEEDS[:50]
            ]
        for method, cuts in runs.items():
            share = np.mean([log.share_of_best(run[-1]) for run in cuts])
            missed = [any(map(log.misses, run)) for run in cuts]
            print(f"| {name} | {method} | {share:.0%} | {np.mean(missed):.1%} of {len(cuts)} |", flush=True)
