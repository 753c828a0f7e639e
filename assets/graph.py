"""All assets of a project, and which of them each gate needs."""

from dagster import AssetKey, AssetsDefinition
from gatecal.assets import drift, embeddings, pools, record, scores, snapshots
from gatecal.assets.keys import gate_key

from gatecal.project.file import ProjectFile


class AssetGraph:
    def __init__(self, project: ProjectFile) -> None:
        self.assets = {asset.key: asset for asset in _models(project) + _pools(project) + _gates(project)}

    def keys_for(self, gate: str) -> list[AssetKey]:
        found, waiting = set(), [gate_key(gate, "drift")]
        while waiting:
            found.add(key := waiting.pop())
            waiting += self.assets[key].dependency_keys
        return sorted(found)

    def can_run(self, gate: str, newer: "AssetGraph") -> bool:
        """Whether this graph gives the gate the same assets and checks as one from a later project file."""
        keys = newer.keys_for(gate)
        same_checks = all(
            key in self.assets and self.assets[key].check_keys == newer.assets[key].check_keys for key in keys
        )
        return same_checks and self.keys_for(gate) == keys


def _models(project: ProjectFile) -> list[AssetsDefinition]:
    users = {name: [gate for gate in project.gates if project.gate_model(gate) == name] for name in project.models}
    return [embeddings.model(project, name, gates) for name, gates in users.items() if gates]


def _pools(project: ProjectFile) -> list[AssetsDefinition]:
    assets = []
    for pool in project.pools:
        bound = [gate for gate, config in project.gates.items() if config.pool == pool]
        searching = [gate for gate in bound if project.gates[gate].kind == "pool"]
        deriving = [gate for gate in searching if project.gates[gate].beta == "auto"]
        if bound:
            assets.append(snapshots.pool_snapshot(project, pool, bound))
        if searching:
            assets += [embeddings.pool_embeddings(project, pool, searching), pools.index(project, pool, searching)]
        if deriving:
            assets.append(pools.temperature(pool, deriving))
    return assets


def _gates(project: ProjectFile) -> list[AssetsDefinition]:
    assets = []
    for gate, config in project.gates.items():
        assets.append(snapshots.labelled_snapshot(project, gate))
        if model := project.gate_model(gate):
            assets.append(embeddings.label_embeddings(gate, model))
        assets.append(scores.scores(project, gate))
        if config.second_stage:
            assets.append(scores.second_scores(gate))
        assets += [record.record(project, gate), drift.drift(project, gate)]
    return assets
