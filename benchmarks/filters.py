"""How often a filter drops the right passage, with the RAG guide's gate: python -m benchmarks.filters"""

from pathlib import Path

import numpy as np
import pandas as pd

import gatecal
from benchmarks import datasets
from gatecal.adapters.filters import judge

EXAMPLE = Path(gatecal.__file__).with_name("example")
QUESTIONS = 400


def example():
    """The guide's own questions. A passage is right if it has the question's answer."""
    passages, questions = (pd.read_csv(EXAMPLE / f"{name}.csv") for name in ("faq", "queries"))
    right = passages.groupby("answer")["text"].agg(list)
    asked = questions.query("label == 1")
    return passages[["id", "text"]], questions, zip(asked["text"], right[asked["answer"]], strict=True)


def squad():
    """The gate is calibrated on some questions, and measured on others."""
    passages, questions = datasets.squad()
    questions = questions.sample(frac=1, random_state=0)
    asked = questions[2 * QUESTIONS :].query("label == 1")[:QUESTIONS]
    return passages, questions[: 2 * QUESTIONS], zip(asked["text"], ([text] for text in asked["passage"]), strict=True)


def losses(passages, labelled, asked):
    """The share of questions that keep no right passage: by default, and with keep="accepted"."""
    gate = gatecal.calibrate(labelled[["text", "label"]], pool=passages, far=0.05, frr=0.05).gate
    judged = [judge(gate, question, right, "unrejected") for question, right in asked]
    kept = [any(one.is_kept for one in found) for found in judged]
    accepted = [any(one.outcome.action == "accept" for one in found) for found in judged]
    return len(judged), 1 - np.mean(kept), 1 - np.mean(accepted)


if __name__ == "__main__":
    for data in (example, squad):
        print("{}: of {} questions, {:.1%} lose it, and {:.1%} with accepted".format(data.__name__, *losses(*data())))
