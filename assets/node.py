"""An asset as plain data, so that one asset can bring those above it up to date."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from dagster import AssetKey
from gatecal.assets.session import Session

from gatecal.errors import Check


class Built(NamedTuple):
    version: str
    metadata: Mapping[str, Any]
    checks: Sequence[Check] = ()
    inputs: Mapping[AssetKey, str] = {}  # the versions that it came from, where those need not be today's
    findings: Sequence[Check] | None = None  # what the run tells its caller, where the checks are about another record


class Node(NamedTuple):
    key: AssetKey
    description: str
    build: Callable[[Session], Built]
    gates: Sequence[str]  # those that cannot be calibrated if it fails
    deps: Collection[AssetKey]
    checks: Mapping[str, str]  # the statement of each
    blocking: bool = True
    kind: str = "python"
    # For an asset that is made only when it is asked for: how it stands now, if it exists.
    standing: Callable[[Session], Built | None] | None = None
    followers: Sequence[AssetKey] = ()  # the assets that must never lag behind this one
    io_manager: str | None = None
