"""The real model on public data, against values that were computed independently."""

import os

import numpy as np
import pandas as pd
import pytest

from gatecal.record.policy import Policy
from gatecal.record.schema import Record
from gatecal.stages.scores import record_rows, rows_behind
from gatecal.stats.shift import traffic_shifts
from tests.helpers import Folder, require_torch

pytestmark = pytest.mark.xdist_group("public data")

NLI = 'second_stage = { model = "cross-encoder/nli-MiniLM2-L6-H768", label = "entailment" }'
PROJECT = """
[pools.clinc]
data = "clinc-pool.csv"
[pools.banking]
data = "banking-pool.csv"
[gates.clinc]
kind = "pool"
pool = "clinc"
data = "clinc.csv"
[gates.banking]
kind = "pool"
pool = "banking"
data = "banking.csv"
[gates.sick]
kind = "pair"
data = "{data}/sick/SICK_test_annotated.txt"
columns = {{ text_a = "sentence_A", text_b = "sentence_B", label = "entailment_judgment" }}
positive = ["ENTAILMENT"]
negative = ["CONTRADICTION"]
[gates.paws]
kind = "pair"
data = "paws.tsv"
columns = {{ text_a = "sentence1", text_b = "sentence2" }}
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory, public_data, share_vectors):
    project, data = share_vectors(Folder(tmp_path_factory.mktemp("public"))), public_data.data_folder()
    for name, (pool, queries) in {"clinc": public_data.clinc_gate(), "banking": public_data.banking_gate()}.items():
        project.write(f"{name}-pool.csv", pool)
        project.write(f"{name}.csv", queries)
    (project.path / "paws.tsv").write_bytes(
        b"".join((data / "paws-wiki/test.tsv").read_bytes().splitlines(True)[:2001])
    )
    assert project.configure(PROJECT.format(data=data)).cli("run").code == 0
    return project


def variant(project, settings, rows=None):
    """The record of one more gate: on CLINC150, or on these pairs."""
    name = f"v{os.urandom(4).hex()}"
    source = (
        'kind = "pool"\npool = "clinc"\ndata = "clinc.csv"'
        if rows is None
        else f'kind = "pair"\ndata = "{project.write(name + ".csv", rows)}"'
    )
    return project.add(f"[gates.{name}]\n{source}\n{settings}").calibrate(name)


@pytest.mark.parametrize(
    ("gate", "counts", "excluded", "figures"),
    [
        ("clinc", (4498, 1000), {"in_pool": 2}, (0.9625, 0.5497, 0.6783, 0.1462)),
        ("banking", (1993, 1080), {"in_pool": 6, "repeated": 1}, (0.9329, 0.7312, 0.8736, 0.2952)),
        ("sick", (1408, 712), {"other_label": 2793, "repeated": 14}, (0.7705, 0.6075, 0.9209, 0.6679)),
        ("paws", (889, 1111), {}, (0.6495, 0.8778, 0.9971, 0.8685)),
    ],
)
def test_reference_values(project, gate, counts, excluded, figures):
    record = project.cli("show", gate, "--json").json
    point = record["operating_point"]
    assert (record["positive_set"]["n"], record["negative_set"]["n"]) == counts
    assert {reason: count for reason, count in record["excluded"].items() if count} == excluded
    assert (record["auc"], point["t_low"], point["t_high"], record["ambiguity_fraction"]) == pytest.approx(
        figures, abs=0.001
    )


def test_pool_statistics_on_clinc(project):
    assert variant(project, 'statistic = "support"')["attention"]["beta"] == pytest.approx(16.9, abs=0.05)
    records = {
        name: variant(project, f'statistic = "{name}"\nbeta = 20') for name in ("first_contact", "entropy", "settled")
    }
    assert (records["first_contact"]["auc"], records["entropy"]["auc"]) == pytest.approx((0.965, 0.68), abs=0.01)
    assert records["settled"]["verdict"] == "uninformative"
    assert project.status(records["settled"]["gate"])["state"] == "missing"
    decay = [point["auc"] for point in records["entropy"]["load_curve"]]
    assert decay == sorted(decay, reverse=True)
    assert decay[0] == pytest.approx(0.86, abs=0.02)


def test_automatic_selection_on_clinc(project):
    record = variant(project, 'statistic = "auto"\ntarget = { error = 0.05 }')
    assert record["verdict"] == "certified"
    assert record["coverage"] >= 0.62


def test_banking_traffic_and_labels_trip_a_clinc_gate(project, public_data):
    project.write("traffic.csv", public_data.clinc("test")[::2])
    gate = variant(project, 'traffic = "traffic.csv"\naudit = "audit.csv"')["gate"]
    banking = public_data.banking_gate()[1]
    for traffic, audit, passes in (
        (public_data.clinc("test")[1::2], public_data.clinc("val", "oos_val")[::6], True),
        (banking, banking.assign(answer=""), False),
    ):
        project.write("traffic.csv", traffic)
        project.write("audit.csv", audit)
        checks = project.status(gate)["checks"]
        assert (checks["traffic"]["passed"], checks["audit"]["passed"]) == (passes, passes)


@pytest.mark.parametrize("size", [50, 300, 2000])
def test_unchanged_traffic_rarely_warns(project, size):
    record, random = project.calibrate("clinc"), np.random.default_rng(size)
    with project.workspace() as workspace:
        evidence = record_rows(workspace.store, Record.of(record))
        texts = rows_behind(workspace.inputs("clinc"), evidence)["text"]
    accepted, rejected = evidence.decisions(Policy.of(Record.of(record)))
    signals = {
        "scores": evidence.scores,
        "share escalated": 1.0 - accepted - rejected,
        "text length": texts.str.len().to_numpy(float),
    }

    def sample():
        rows = random.integers(len(texts), size=size)
        return {name: values[rows] for name, values in signals.items()}

    warned = np.mean([any(found.matters for found in traffic_shifts(sample(), sample()).values()) for _ in range(1000)])
    print(f"traffic of {size} rows: warned in {warned:.1%} of unchanged trials")
    assert warned <= 0.05


def test_sick_and_paws_as_slices(project, public_data):
    rows = pd.concat([public_data.sick().assign(slice="sick"), public_data.paws().assign(slice="paws")])
    record = variant(project, "", rows)
    assert record["threshold_spread"] > 0.1
    assert "slices_meet_target" in project.cli("show", record["gate"]).out
    for entry in variant(project, "per_slice = true", rows)["slices"].values():
        assert entry["served"]
        assert max(entry["far_bound"], entry["frr_bound"]) <= 0.05


def test_only_re_paired_negatives_are_called_easy(project, public_data):
    rows = public_data.sick()
    negative = rows["label"] == 0
    rows.loc[negative, "text_b"] = np.random.default_rng(0).permutation(rows["text_b"][negative])
    assert "no harder than randomly re-paired" in project.cli("show", variant(project, "", rows)["gate"]).out
    assert "re-paired" not in project.cli("show", "sick").out


def test_a_cross_encoder_closes_the_band_on_sick(project, public_data):
    require_torch()
    record = variant(project, NLI, public_data.sick())
    assert record["verdict"] == "certified"
    assert record["second_stage"]["ambiguity_fraction"] <= 0.1
    fresh = project.write("sick-train.csv", public_data.sick("train"))
    project.cli("apply", record["gate"], fresh, "-o", project.path / "decided.csv")
    decided = project.read("decided.csv")
    shares = decided.groupby("label")["action"].value_counts(normalize=True)
    assert shares.get((0, "accept"), 0) <= 0.05
    assert shares.get((1, "reject"), 0) <= 0.05
    assert decided["second_score"].notna().mean() == pytest.approx(record["second_stage"]["share_sent"], abs=0.06)
    assert project.edit('label = "entailment"', 'label = "neutral"').status(record["gate"])["reasons"] == ["model"]
