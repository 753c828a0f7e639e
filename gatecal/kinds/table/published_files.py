"""What `ask` needs of a table gate's record, by its names in a release."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from gatecal.encoders.backends import stored_model
from gatecal.kinds.table import asking
from gatecal.kinds.table.agreement import agreed_columns, of_clusters
from gatecal.kinds.table.layers import WEIGHTS_FILE, Layers, TableVersion
from gatecal.kinds.table.scores_stage import proposals_in
from gatecal.kinds.table.settling import settle
from gatecal.labels.judgements import Judgements
from gatecal.record.parts import not_none
from gatecal.record.schema import Record
from gatecal.stages.graph import stored_inputs
from gatecal.store.artifacts import Store


def table_files(store: Store, record: Record, scratch: Path) -> dict[str, Path]:
    found = stored_inputs(store, record)
    version = found["candidates"]
    layers = Layers.of(version)
    proposals = proposals_in(found["scores"], record.settings)
    judgements = Judgements.load(found["judgements"])
    settled = settle(proposals, record.operating_point.t_high, judgements.right, judgements.own)
    snapshots = [found[name] for name in ("labels", "against") if name in found]
    rows = TableVersion(snapshots, not_none(record.table).fields).rows().set_index("key").loc[proposals.rows["key"]]
    places = pd.Index(layers.rows["key"]).get_indexer(rows.index)
    is_searched = (rows["side"] == len(snapshots) - 1).to_numpy()
    survivors = np.arange(is_searched.sum()) if proposals.is_linked else settled.survivors
    files = {name: scratch / Path(name).name for name in (asking.ROWS, asking.BESTS, asking.ABOUT)}
    np.save(files[asking.BESTS], layers.bests(len(layers.rows))[..., places[is_searched]])
    values = of_clusters(proposals.values, settled.survivors)[is_searched]
    rows[is_searched].assign(survivor=survivors, **agreed_columns(values)).to_parquet(files[asking.ROWS], index=False)
    embedding = version.meta["embedding"]
    about = {"kinds": version.meta["kinds"], "model": embedding and {**embedding, "folder": None}}
    about["harmless"] = found["scores"].meta.get("harmless", [])
    files[asking.ABOUT].write_text(json.dumps(about))
    if (vectors := layers.vectors()) is not None:
        np.save(path := scratch / "vectors.npy", vectors[places[is_searched]])
        model = stored_model(embedding)
        files |= {asking.VECTORS: path, **{f"model/{name}": one for name, one in model.settings.files(model).items()}}
    return files | {asking.WEIGHTS: layers.layers[0].folder / WEIGHTS_FILE}
