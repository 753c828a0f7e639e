"""A gate that learns from its fallback, served in memory for a month of each stream.

python -m benchmarks.learning [SEEDS] [STREAM...]    a name that ends in "+" gets a new model on day 15
"""

import sys
import time

import numpy as np
import pandas as pd

from benchmarks import streams
from gatecal.base.arrays import seeded
from gatecal.learning.budget import DAY, Budget
from gatecal.learning.disagreement import disagreement
from gatecal.learning.events import Checked, Tick
from gatecal.learning.learner import Feedback, Learner
from gatecal.learning.misses import Misses
from gatecal.learning.replica import Replica
from gatecal.learning.terms import Terms

BETWEEN_LOOKS = 250
IN_FLIGHT = 25  # requests that are searched together, and so miss what the others of them teach
STREAMS = {
    "clinc-still": (streams.still, "clinc150", 0),
    "banking-still": (streams.still, "banking77", 0),
    "banking-month": (streams.month, "banking77", 0),
    "banking-month-noise": (streams.month, "banking77", 0.02),
    "small": (streams.small, "clinc150", 0),
    "small-noise": (streams.small, "clinc150", 0.03),
    **{name: (streams.messages, name, 0) for name in streams.HINT3},
}


def new_learner(stream, model):
    vectors = streams.vectors(stream.name, model)
    learner = Learner(vectors.shape[1])
    learner.set_pool(vectors[stream.pool_rows], list(streams.intents(stream.name)[stream.pool_rows]))
    return learner, vectors[stream.rows]


def serve(stream, seed, terms, second_model=None):
    """A row for each request, and the learner and the budget at the end. All fitting waits for a look."""
    learner, vectors = new_learner(stream, "L6")
    shared = Budget(terms)
    replica = Replica(shared.state())
    draws = seeded(seed, "draws").rand(len(vectors))
    times = np.arange(len(vectors)) * streams.DAYS * DAY / len(vectors)
    logged, taken, feedback, outcomes = [], 0, {}, []
    for start in range(0, len(vectors), IN_FLIGHT):
        if start % BETWEEN_LOOKS == 0:
            shared.apply(Tick(times[start]), *logged[taken:])
            replica.look(shared.state(), taken := len(logged))
            learner.refit()
        if second_model and stream.days[start] >= 15:
            (learner, vectors), second_model = new_learner(stream, second_model), None
            learner.replay([piece._replace(vector=vectors[row]) for row, piece in feedback.items()])
        for row, proposal in enumerate(learner.propose(vectors[start : start + IN_FLIGHT]), start):
            is_sure = proposal.probability >= learner.calibrator.cut(terms, replica.budget.balance)
            is_suspect = learner.misses.get((None, proposal.answer), Misses()).is_suspect
            action, chance, event = replica.decide(
                str(row), times[row], draws[row], is_sure=is_sure, is_suspect=is_suspect
            )
            is_right = proposal.answer == stream.answers[row]
            logged += [event] if event else []
            if action == "check":
                logged.append(Checked(times[row], event, is_right))
                replica.record(logged[-1])
            if action != "accept":
                feedback[row] = Feedback(vectors[row], stream.answers[row], None, proposal, is_sure, 1 / chance)
                learner.learn(feedback[row])
            outcomes.append((action == "accept", action == "check", action == "accept" and not is_right))
    table = pd.DataFrame(outcomes, columns=["answered", "checked", "wrong"]).assign(day=stream.days)
    return table, learner, replica.budget


def figures(name, seed):
    make, data, noise = STREAMS[name.rstrip("+")]
    stream = streams.with_noise(make(data, seed), noise, seed)
    started = time.process_time()
    table, learner, budget = serve(stream, seed, Terms(), "L12" if name.endswith("+") else None)
    return {
        "answered": 100 * table["answered"].mean(),
        "least day": 100 * table.groupby("day")["answered"].mean().loc[5:].min(),
        "wrong": 100 * table["wrong"].sum() / max(table["answered"].sum(), 1),
        "estimated": 100 * (budget.period().error or 0),
        "bound": 100 * (budget.period().error_bound or 0),
        "checked": 100 * table["checked"].mean(),
        "disagreement": 100 * disagreement(learner.calibrator).rate,
        "seconds": time.process_time() - started,
    }


def main(seeds, names):
    for name in names:
        runs = pd.DataFrame(figures(name, seed) for seed in range(seeds))
        medians = ", ".join(f"{column} {value:.1f}" for column, value in runs.median().items())
        print(f"{name}: {medians}, most wrong {runs['wrong'].max():.1f}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 3, sys.argv[2:] or STREAMS)
