"""What gates decide on public data. Name sections to run only those."""

import subprocess
import sys

import numpy as np
import pandas as pd

from benchmarks import datasets
from benchmarks.learned import learned
from benchmarks.projects import PAIR_GATE, POOL_GATE, SEEDS, record_for, scratch

MPNET = '[models.mpnet]\nbackend = "sentence-transformers"\nname = "sentence-transformers/all-mpnet-base-v2"\n'
NLI = 'second_stage = { model = "cross-encoder/nli-MiniLM2-L6-H768", label = "entailment" }\n'


def print_gate(name, record):
    point = record["operating_point"]
    print(
        f"{name}: AUC {record['auc']:.4f}, cuts {point['t_low']:.4f} and {point['t_high']:.4f}, "
        f"{record['ambiguity_fraction']:.1%} escalated, equal-error threshold {record['eer']['threshold']:.2f}"
    )


def pools(folder):
    for name, (pool, queries) in {"CLINC150": datasets.clinc_gate(), "BANKING77": datasets.banking_gate()}.items():
        pool.to_csv(folder / "pool.csv", index=False)
        queries.to_csv(folder / "rows.csv", index=False)
        print_gate(name, record_for(folder, POOL_GATE))
        print("  coverage at an error rate of 5%:")
        for statistic in ("top1", "first_contact", "entropy", "ratio", "support"):
            record = record_for(folder, f'{POOL_GATE}target = {{ error = 0.05 }}\nstatistic = "{statistic}"')
            print(f"  {statistic}: {record['coverage']:.1%} ({record['verdict']})")
        print(f"  derived temperature {record['attention']['beta']:.1f}")
        for statistic in ("entropy", "first_contact"):
            record = record_for(folder, f'{POOL_GATE}beta = "per-query"\nstatistic = "{statistic}"')
            print(f"  {statistic} with a beta for each query: AUC {record['auc']:.3f}, {record['attention']}")


def pairs(folder):
    for name, rows in {"PAWS": datasets.paws(), "SICK": datasets.sick()}.items():
        rows.to_csv(folder / "rows.csv", index=False)
        print_gate(name, record_for(folder, PAIR_GATE))
        stages = [record_for(folder, f"{PAIR_GATE}{NLI}seed = {seed}")["second_stage"] for seed in reversed(SEEDS)]
        undecided, sent = ([stage[field] for stage in stages] for field in ("ambiguity_fraction", "share_sent"))
        print(
            f"  second stage, used in {sum(stage['used'] for stage in stages)} of {len(stages)} seeds: median "
            f"{np.median(sent):.1%} sent and {np.median(undecided):.1%} undecided "
            f"({min(undecided):.1%} to {max(undecided):.1%})"
        )
    datasets.sick("train").to_csv(folder / "train.csv", index=False)
    subprocess.run(
        [sys.executable, "-m", "gatecal", "apply", "gate", "train.csv", "-o", "out.csv"], cwd=folder, check=True
    )
    decided = pd.read_csv(folder / "out.csv")
    shares = pd.crosstab(decided["label"], decided["action"], normalize="index")
    print(f"  seed 0 on SICK_train.txt: FAR {shares.loc[0, 'accept']:.1%}, FRR {shares.loc[1, 'reject']:.1%}")
    print_gate("SICK with all-mpnet-base-v2", record_for(folder, MPNET + PAIR_GATE))


if __name__ == "__main__":
    sections = {"learned": learned, "pools": pools, "pairs": pairs}
    with scratch() as project_folder:
        for section in sys.argv[1:] or sections:
            sections[section](project_folder)
