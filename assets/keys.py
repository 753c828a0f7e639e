"""Asset keys. Gates share the nodes of their models and pools."""

from dagster import AssetKey

from gatecal.base.digests import digest


def model_key(model: str) -> AssetKey:
    return AssetKey(["models", model])


def pool_key(pool: str, stage: str) -> AssetKey:
    return AssetKey(["pools", pool, stage])


def gate_key(gate: str, stage: str) -> AssetKey:
    return AssetKey(["gates", gate, stage])


def identifier(*parts: str) -> str:
    """A name for an op or a group. Dagster refuses "-", and `a-b` must not collide with `a_b`."""
    name = "__".join(parts)
    return name if "-" not in name else f"{name.replace('-', '_')}_{digest(parts)[:6]}"
