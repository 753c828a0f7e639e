"""Gates that learn, on texts that name their own topic."""

import pandas as pd

from gatecal import Gate
from tests import topics

FALLBACK = 'traffic = "log"\nlabels_from = "fallback"\ntarget = { error = 0.05 }\n'
NO_POOL = topics.MODEL + '[gates.g]\nkind = "pool"\n' + FALLBACK
ROUTER = topics.MODEL + '[pools.items]\ndata = "pool.csv"\n[gates.g]\nkind = "pool"\npool = "items"\n' + FALLBACK
PAIRS = topics.MODEL + '[gates.g]\nkind = "pair"\n' + FALLBACK
SCORES = '[gates.g]\nkind = "scores"\n' + FALLBACK


def run(folder):
    record = folder.calibrate()
    folder.look()
    return record


def opened(folder, **options):
    return Gate.open(folder.file, "g", **options)


def started(folder, configuration):
    run(folder.configure(configuration))
    return opened(folder)


def intent(text):
    return f"answer {topics.topic_of(text)}"


def serve(gate, count, name, answer=intent, among=range(topics.TOPICS), gives_feedback=True, scope=None):
    """Returns the outcomes, with whether each one's answer is the fallback's."""
    texts, outcomes = list(topics.texts(count, name, among)), []
    for start in range(0, count, 10):
        batch = texts[start : start + 10]
        for text, outcome in zip(batch, gate.ask_many(batch, scope=scope), strict=True):
            outcomes.append(outcome)
            if outcome.action != "accept" and gives_feedback:
                gate.feedback(outcome.id, answer=answer(text))
    rows = pd.DataFrame(outcomes).assign(text=texts)
    return rows.assign(right=rows["answer"] == rows["text"].map(answer), served=rows["action"] == "accept")


def wrong_share(rows):
    return 1 - rows["right"][rows["served"]].mean()


def decide(gate, count, right=lambda score: score > 0, scores=(1.0, -1.0), gives_feedback=True):
    """Returns the decisions of a scores gate."""
    decisions = []
    for number in range(count):
        decisions.append(decision := gate.decide(score := scores[number % len(scores)]))
        if decision.action != "accept" and gives_feedback:
            gate.feedback(decision.id, right=right(score))
    return pd.DataFrame(decisions)


def budget_of(folder):
    return folder.status()["budget"]
