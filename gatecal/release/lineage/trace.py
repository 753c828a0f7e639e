"""The tree from a record to its source files, and which record was current when."""

import io
from collections.abc import Iterator
from datetime import UTC, date, datetime, time

from gatecal.base.digests import Json
from gatecal.errors import FindingError, InputError
from gatecal.record.sampling import rows_called
from gatecal.record.schema import Record
from gatecal.release.lineage.sources import checksum_of, files_in, name_of
from gatecal.stages.graph import FOLDERS, PROVENANCE
from gatecal.store.artifacts import SEGMENTS, Store
from gatecal.store.records import GateRecords

_SHOWN = (
    "rows",
    "items",
    "texts",
    "dimensions",
    "version",
    "revision",
    "index",
    "recall",
    "beta",
    "sent",
    "scored",
    "pairs",
    "unreadable",
    "by",
    "until",
)


def depends_on(record: Record) -> dict[str, str]:
    """Return every artifact that a record needs, as its key under its input name."""
    extra = {name: getattr(record.provenance, name) for name in PROVENANCE}
    return {**record.inputs, **{name: key for name, key in extra.items() if key}}


def current_at(records: GateRecords, moment: str) -> Record:
    """A bare date means its end, and a time without a zone is UTC."""
    try:
        when = (
            datetime.combine(date.fromisoformat(moment), time.max)
            if len(moment) <= 10
            else datetime.fromisoformat(moment)
        )
    except ValueError:
        raise InputError(f"{moment!r} is no date. Write it like 2026-12-01 or 2026-12-01T14:30Z.") from None
    when = when if when.tzinfo else when.replace(tzinfo=UTC)
    earlier = [entry for entry in records.history() if datetime.fromisoformat(entry["at"]) <= when]
    if not earlier:
        raise FindingError(
            f"Gate '{records.gate}' had no current record at {moment}. `gatecal history` lists its promotions."
        )
    return records.load(earlier[-1]["record"])


def lineage(store: Store, gate: str, record: Record) -> Json:
    keys = depends_on(record)
    names = {key: name for name, key in keys.items()}
    own = rows_called(record.sampling)
    called = {"labels": own, "labels_source": f"{own}_source", "label_embeddings": "embeddings", "judgements": "labels"}

    def node(name: str) -> Json:
        manifest = store.manifest(FOLDERS[name], keys[name])
        known = {"name": name, "called": called.get(name, name), "digest": keys[name]}
        if manifest is None:
            return {**known, "missing": True, "inputs": []}
        meta = manifest["meta"]
        inputs = [names[key] for key in manifest["inputs"].values() if key in names]
        if name.endswith("_source"):
            return {**known, "source_files": files_in(store, manifest), "inputs": []}
        source = "log_source" if name in ("labels", "feedback") and "log_source" in keys else f"{name}_source"
        inputs += [source] * (source in keys)
        shown = {field: meta[field] for field in _SHOWN if meta.get(field) is not None}
        return {
            **known,
            **shown,
            **({SEGMENTS: manifest[SEGMENTS]} if SEGMENTS in manifest else {}),
            "files": manifest["files"],
            "inputs": _direct(list(map(node, inputs))),
        }

    promotions = [entry for entry in store.gate(gate).history() if entry["record"] == record.id]
    return {
        "gate": gate,
        "record": record.id,
        **{field: record.json[field] for field in ("created_at", "verdict", "code_hash")},
        **{field: getattr(record.provenance, field) for field in ("run_id", "trigger")},
        "promotions": [
            {field: entry[field] for field in ("at", "trigger", "reasons", "run_id")} for entry in promotions
        ],
        "inputs": _direct([node(name) for name in record.inputs]),
    }


def _direct(nodes: list[Json]) -> list[Json]:
    """Return the nodes that are not further down another one's branch."""
    deeper = {below["name"] for node in nodes for below in _below(node)}
    return [node for node in nodes if node["name"] not in deeper]


def _below(node: Json) -> Iterator[Json]:
    for child in node["inputs"]:
        yield child
        yield from _below(child)


def tree_text(tree: Json) -> str:
    from rich.console import Console
    from rich.text import Text
    from rich.tree import Tree

    lines = [
        f"record {tree['record']} of gate {tree['gate']}, {tree['verdict']}, made {tree['created_at']}",
        f"code {tree['code_hash']}, Dagster run {tree['run_id'] or 'none'}, started by {tree['trigger']}",
    ]
    for entry in tree["promotions"]:
        reasons = f" ({', '.join(entry['reasons'])})" if entry["reasons"] else ""
        lines.append(f"promoted {entry['at']} by {entry['trigger']}{reasons}")
    root = Tree(Text("\n".join(lines)))
    seen = set[str]()

    def grow(parent: Tree, node: Json) -> None:
        is_new = node["name"] not in seen
        seen.add(node["name"])
        branch = parent.add(Text(f"{node['called']} {node['digest'][:12]}  {_facts(node) if is_new else '(as above)'}"))
        for file in node.get("source_files", []):
            branch.add(Text(_file_text(file)))
        for child in node["inputs"] * is_new:
            grow(branch, child)

    for node in tree["inputs"]:
        grow(root, node)
    Console(file=(text := io.StringIO()), width=10_000, force_jupyter=False).print(root)
    return "\n".join(map(str.rstrip, text.getvalue().splitlines()))


def _file_text(file: Json) -> str:
    facts = [f"{file[unit]:,} {unit}" for unit in ("rows", "bytes") if file.get(unit) is not None]
    if checksum := checksum_of(file):
        kind, value = checksum
        facts.append(f"{kind} {value if kind == 'version' else value[:12]}")
    return ", ".join([name_of(file), *facts])


def _facts(node: Json) -> str:
    shown = {field: node[field] for field in _SHOWN if field in node and field != "revision"}
    shown |= {"by": " and ".join(shown["by"]) or "nobody"} if "by" in shown else {}
    facts = (
        f"{field} {value:.4g}" if isinstance(value, float) else f"{field} {value}" for field, value in shown.items()
    )
    return "pruned or missing" if node.get("missing") else ", ".join(facts)
