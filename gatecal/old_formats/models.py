"""The first release knew a model by fewer files and fewer probes. Its models keep their revisions."""

from gatecal.base.digests import Json
from gatecal.store.artifacts import Store


def revision_of_files(whole: str, partial: str, seen: list[Json], store: Store) -> str:
    """Return the digest of the files that it hashed, for as long as the others stay as they were first seen."""
    if not any(meta["revision"] == partial and "traits" not in meta for meta in seen):
        return whole
    return partial if store.memo(["all files", partial], lambda: {"digest": whole})["digest"] == whole else whole


def long_probes(known: Json, answer: Json, store: Store) -> Json | None:
    """Return the first answer since the upgrade, for a model that was sent no long probes, and else None."""
    first = store.memo(["long probes", known["revision"]], lambda: answer)
    return None if "tolerance" in known["probes"] else first
