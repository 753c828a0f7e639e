"""The public data sets as gatecal's inputs. The tests use these too; docs/benchmarks.md says where to get them."""

import csv
import json
import os
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

HINT3_BOTS = ("curekart", "powerplay11", "sofmattress")


def data_folder():
    if not os.environ.get("GATECAL_DATA"):
        raise SystemExit("Set GATECAL_DATA to the folder of public data sets that docs/benchmarks.md describes.")
    return Path(os.environ["GATECAL_DATA"]).absolute()


def clinc(*parts):
    splits = json.loads((data_folder() / "clinc150" / "data_full.json").read_text())
    rows = [(text, intent, int(intent != "oos")) for part in parts for text, intent in splits[part]]
    return pd.DataFrame(rows, columns=["text", "answer", "label"])


def clinc_gate():
    """The pool and the labelled queries."""
    return clinc("train").drop(columns="label"), clinc("test", "oos_test")


def banking(part):
    return pd.read_csv(data_folder() / "banking77" / f"{part}.csv").rename(columns={"category": "answer"})


def banking_gate():
    pool = banking("train")
    queries = banking("test")
    known = sorted(pool["answer"].unique())[:50]
    return pool[pool["answer"].isin(known)], queries.assign(label=queries["answer"].isin(known).astype(int))


def hint3_gate(bot):
    """A chatbot's own examples as the pool, and what its real users wrote. Many of those have no answer."""
    names = {"sentence": "text", "label": "answer"}
    pool, queries = (
        pd.read_csv(data_folder() / "hint3" / f"{bot}_{part}.csv", usecols=list(names)).rename(columns=names)
        for part in ("train", "test")
    )
    return pool, queries.assign(label=(queries["answer"] != "NO_NODES_DETECTED").astype(int))


def squad():
    """The passages, and the questions with the passage that each was asked of. Those with label 0 have no answer."""
    articles = json.loads((data_folder() / "squad" / "dev-v2.0.json").read_text())["data"]
    rows = [
        (question["question"], paragraph["context"], int(not question["is_impossible"]))
        for article in articles
        for paragraph in article["paragraphs"]
        for question in paragraph["qas"]
    ]
    questions = pd.DataFrame(rows, columns=["text", "passage", "label"])
    return pd.DataFrame({"text": questions["passage"].unique()}), questions.drop_duplicates("text")


def sick(part="test_annotated"):
    """Entailments against contradictions."""
    rows = _tsv(f"sick/SICK_{part}.txt").query("entailment_judgment != 'NEUTRAL'")
    label = (rows["entailment_judgment"] == "ENTAILMENT").astype(int)
    return pd.DataFrame({"text_a": rows["sentence_A"], "text_b": rows["sentence_B"], "label": label})


def paws(rows=2000):
    pairs = _tsv("paws-wiki/test.tsv")[:rows]
    return pairs.rename(columns={"sentence1": "text_a", "sentence2": "text_b"})[["text_a", "text_b", "label"]]


def _tsv(name):
    return pd.read_csv(data_folder() / name, sep="\t", quoting=csv.QUOTE_NONE)


class Table(NamedTuple):
    """Rows to deduplicate, or to link `against` others. `thing` is equal for rows that are the same thing."""

    rows: pd.DataFrame
    fields: list[str]
    against: pd.DataFrame | None = None


def people():
    rows = pd.read_csv(data_folder() / "splink-people" / "fake_1000.csv", dtype=str)
    rows = rows.rename(columns={"unique_id": "id", "cluster": "thing"})
    return Table(rows, ["first_name", "surname", "dob", "city", "email"])


def abt_buy():
    abt, buy, pairs = (_barred(f"abt-buy/{name}.csv") for name in ("abt", "buy", "gt"))
    abt["thing"] = abt["id"].map(pairs.set_index("D1")["D2"])
    return Table(abt, ["name", "description", "price"], buy.assign(thing=buy["id"]))


def cora():
    rows = _barred("cora/cora.csv").rename(columns={"Entity Id": "id"})
    ends = pd.read_csv(data_folder() / "cora" / "cora_gt.csv", sep="|", header=None).to_numpy().T
    things = connected_components(coo_array(([True] * ends.shape[1], tuple(ends)), shape=(len(rows),) * 2))[1]
    return Table(rows.assign(thing=things[rows["id"].astype(int)]), ["author", "title", "venue", "pages", "year"])


def patents():
    rows, truth = (
        pd.read_csv(data_folder() / "patents" / f"patstat_{name}.csv", dtype=str) for name in ("input", "reference")
    )
    rows["thing"] = rows["person_id"].map(truth.set_index("person_id")["leuven_id"])
    return Table(rows.rename(columns={"person_id": "id"}), ["Lat", "Lng", "Coauthor", "Name", "Class"])


def _barred(name):
    return pd.read_csv(data_folder() / name, sep="|", dtype=str, quoting=csv.QUOTE_NONE)
