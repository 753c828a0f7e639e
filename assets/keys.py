"""Asset keys. Gates share the nodes of their models and pools."""

from dagster import AssetKey

from gatecal.base.digests import digest
from gatecal.project.file import ProjectFile
from gatecal.record.sampling import rows_called
from gatecal.stages.graph import STAGES


def stage_key(project: ProjectFile, gate: str, stage: str) -> AssetKey:
    """Return the stage's key, such as gates/router/scores, pools/faq/index or models/minilm."""
    scope, _, name = STAGES[stage].asset.partition("/")
    if stage == "labels":
        name = rows_called(project.gates[gate].sampling)
    owner = {"gates": gate, "pools": project.gates[gate].pool_name, "models": project.gate_model(gate)}[scope]
    return AssetKey([scope, str(owner), *filter(None, [name])])


def gate_key(gate: str, stage: str) -> AssetKey:
    return AssetKey(["gates", gate, stage])


def identifier(*parts: str) -> str:
    """Return a name for an op or a group. Dagster refuses "-", and `a-b` must not collide with `a_b`."""
    name = "__".join(parts)
    return name if "-" not in name else f"{name.replace('-', '_')}_{digest(parts)[:6]}"
