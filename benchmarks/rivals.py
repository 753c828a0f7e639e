"""Splink and dedupe on one table, each set up as its own tutorial does. They need an environment of their own.

python rivals.py splink|dedupe ROWS.parquet OUT.parquet. The rows have `id`, `thing`, their fields and `side`.
"""

import sys

import pandas as pd

LABELS = 300


def with_splink(rows, fields):
    """The comparisons and blocking rules are written by hand, for people."""
    import splink.comparison_library as compare
    from splink import DuckDBAPI, Linker, SettingsCreator, block_on

    is_large = len(rows) > 10_000
    rules = [["first_name", "city"], ["surname", "dob"], ["first_name", "dob"], ["surname", "city"], ["email"]]
    settings = SettingsCreator(
        link_type="dedupe_only",
        unique_id_column_name="id",
        comparisons=[
            compare.NameComparison("first_name"),
            compare.NameComparison("surname"),
            compare.LevenshteinAtThresholds("dob", 1),
            compare.ExactMatch("city").configure(term_frequency_adjustments=True),
            compare.EmailComparison("email"),
        ],
        blocking_rules_to_generate_predictions=[
            block_on(*rule) for rule in (rules if is_large else [["first_name", "city"], ["surname"]])
        ],
    )
    linker = Linker(DuckDBAPI().register(rows[["id", *fields]]), settings)
    sure = [block_on("first_name", "surname", "dob"), block_on("email")]
    linker.training.estimate_probability_two_random_records_match(sure, recall=0.7)
    linker.training.estimate_u_using_random_sampling(max_pairs=1e6)
    for rule in (block_on("first_name", "surname"), block_on("dob")):
        linker.training.estimate_parameters_using_expectation_maximisation(rule)
    pairs = linker.inference.predict(threshold_match_probability=0.2)
    clusters = linker.clustering.cluster_pairwise_predictions_at_threshold(pairs, threshold_match_probability=0.5)
    return clusters.as_pandas_dataframe().set_index("id")["cluster_id"]


def with_dedupe(rows, fields):
    import dedupe

    def records(side):
        cells = rows[rows["side"] == side].set_index("id")[fields].apply(lambda column: column.str.lower().str.strip())
        return cells.astype(object).where(cells.notna() & (cells != ""), None).to_dict("index")

    tables = [records(side) for side in sorted(set(rows["side"]))]
    variables = [
        (dedupe.variables.Text if name == "description" else dedupe.variables.String)(name, has_missing=True)
        for name in fields
    ]
    things = {side: rows[rows["side"] == side].set_index("id")["thing"] for side in range(len(tables))}
    for side, table in enumerate(tables):
        for name, record in table.items():
            record["thing"] = things[side][name]
    linker = (dedupe.RecordLink if len(tables) == 2 else dedupe.Dedupe)(variables, num_cores=2)
    linker.prepare_training(*tables)
    for _ in range(LABELS):
        pair = linker.uncertain_pairs().pop()
        is_same = pair[0]["thing"] == pair[1]["thing"]
        linker.mark_pairs({"match": [pair] * is_same, "distinct": [pair] * (not is_same)})
    linker.train()
    if len(tables) == 2:
        return pd.Series({one: other for (one, other), _ in linker.join(*tables, 0.0)})
    return pd.Series({name: min(names) for names, _ in linker.partition(tables[0], 0.5) for name in names})


if __name__ == "__main__":
    rival, source, target = sys.argv[1:]
    table = pd.read_parquet(source)
    names = [name for name in table if name not in ("id", "thing", "side")]
    found = {"splink": with_splink, "dedupe": with_dedupe}[rival](table, names)
    found.rename_axis("id").rename("survivor").reset_index().to_parquet(target)
