"""What `gatecal verify` and `gatecal copy-store` do."""

import shutil
from contextlib import ExitStack
from pathlib import Path

from gatecal.api.results import Verification
from gatecal.release.lineage import copying
from gatecal.release.lineage.verify import Verifier
from gatecal.store.artifacts import Store
from gatecal.store.layout import place_named


def verified(store: Store, gate: str | None = None, deep: bool = False) -> Verification:
    with ExitStack() as cleanup:
        found = Verifier(store, cleanup, deep)
        found.gate(gate) if gate else found.everything()
    problems = [{"path": store.storage.name(key), "problem": problem} for key, problem in found.problems.items()]
    return Verification(ok=not problems, records=found.records, files=found.files, problems=problems, notes=found.notes)


def copy_store(source: str, target: str) -> Verification:
    stores = [Store(place_named(name, Path.cwd())) for name in (source, target)]
    copying.copy_store(*stores)
    # It is the bucket that is to be verified, and not this machine's copy of what was sent.
    shutil.rmtree(stores[1].cache("copies"), ignore_errors=True)
    return verified(stores[1])
