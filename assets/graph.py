"""All assets of a project, derived from the stages that its gates use."""

from collections import defaultdict
from functools import cached_property

from dagster import AssetKey, AssetsDefinition
from gatecal.assets import drift, record, stages
from gatecal.assets.budget import budget
from gatecal.assets.factory import asset
from gatecal.assets.keys import gate_key, stage_key
from gatecal.assets.merged_table import merged_rows, merged_table
from gatecal.assets.node import Node

from gatecal.errors import InputError
from gatecal.project.file import ProjectFile
from gatecal.project.settings import GateTable, PoolTable
from gatecal.project.workspace import Workspace

_OWN_ASSETS = {"table": [merged_table, merged_rows]}  # These follow the record of such a kind of gate.


class AssetGraph:
    def __init__(self, project: ProjectFile) -> None:
        users = defaultdict[AssetKey, list[tuple[str, str]]](list)
        deps = defaultdict[AssetKey, set[AssetKey]](set)
        nodes = list[Node]()
        writers = set[AssetKey]()
        for gate, config in project.gates.items():
            inputs = Workspace(project).inputs(gate)
            keys = {name: stage_key(project, gate, name) for name in inputs.record_stages()}
            for name, key in keys.items():
                users[key].append((gate, name))
                deps[key] |= {keys[other] for other in inputs.inputs_of(name).values()} - {key}
            last = set(keys.values()).difference(*(deps[key] for key in keys.values()))
            followers = [drift.drift(project, gate), *(own(gate) for own in _OWN_ASSETS.get(config.kind, ()))]
            followers += [budget(gate)] if config.labels_from else []
            made_from = {key: name for name, key in keys.items() if key in last}
            nodes += [record.record(project, gate, made_from, [node.key for node in followers]), *followers]
            for name, table in (("labels", config), ("pool", project.pool_of(gate))):
                if table and name in keys:
                    deps[keys[name]] |= _writers(project, table)
                    writers |= _writers(project, table)
        nodes += [stages.stage(project, key, users[key], deps[key]) for key in users]
        self.nodes = {node.key: node for node in nodes}
        for key in writers & set(self.nodes):
            raise InputError(
                f"{project.path.name}: deps: {key.to_user_string()} is an asset of gatecal. "
                "Name your own assets that write the data."
            )

    @cached_property
    def assets(self) -> list[AssetsDefinition]:
        return [asset(node, self.nodes) for node in self.nodes.values()]

    def keys_for(self, gate: str) -> list[AssetKey]:
        """Return the gate's assets, without the user's own."""
        found = set()
        waiting = self.following(gate)
        while waiting:
            found.add(key := waiting.pop())
            waiting += set(self.nodes[key].deps) & set(self.nodes)
        return sorted(found)

    def following(self, gate: str) -> list[AssetKey]:
        """Return the assets that show the gate's current record."""
        return list(self.nodes[gate_key(gate, "record")].followers) if gate_key(gate, "record") in self.nodes else []

    def can_run(self, gate: str, newer: "AssetGraph") -> bool:
        """Return whether this graph gives the gate the same assets and checks as one from a later project file."""
        keys = newer.keys_for(gate)
        same_checks = all(key in self.nodes and self.nodes[key].checks == newer.nodes[key].checks for key in keys)
        return same_checks and self.keys_for(gate) == keys


def _writers(project: ProjectFile, table: GateTable | PoolTable) -> set[AssetKey]:
    """Return the user's assets that write a table's data. Those named for another reader of the same data count too."""
    tables: list[GateTable | PoolTable] = [*project.gates.values(), *project.pools.values()]
    alike = [other for other in tables if other is table or (table.data and other.data == table.data)]
    return {AssetKey.from_user_string(key) for other in alike for key in other.deps}
