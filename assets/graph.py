"""All assets of a project, derived from the stages that its gates use."""

from collections import defaultdict

from dagster import AssetKey, AssetsDefinition
from gatecal.assets import drift, record, stages
from gatecal.assets.keys import gate_key, stage_key

from gatecal.project.file import ProjectFile
from gatecal.project.workspace import Workspace


class AssetGraph:
    def __init__(self, project: ProjectFile) -> None:
        users, deps = defaultdict[AssetKey, list[tuple[str, str]]](list), defaultdict[AssetKey, set[AssetKey]](set)
        self.assets: dict[AssetKey, AssetsDefinition] = {}
        for gate in project.gates:
            inputs = Workspace(project).inputs(gate)
            keys = {name: stage_key(project, gate, name) for name in inputs.record_stages()}
            for name, key in keys.items():
                users[key].append((gate, name))
                deps[key] |= {keys[other] for other in inputs.inputs_of(name).values()} - {key}
            last = set(keys.values()).difference(*(deps[key] for key in keys.values()))
            self.assets |= {
                asset.key: asset for asset in (record.record(project, gate, last), drift.drift(project, gate))
            }
        self.assets |= {key: stages.stage_asset(project, key, users[key], deps[key]) for key in users}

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
