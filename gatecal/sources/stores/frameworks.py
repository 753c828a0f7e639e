"""What LangChain and LlamaIndex write into a store, beside their users' own fields."""

import json
from contextlib import suppress
from typing import Any

from gatecal.base.digests import Json
from gatecal.base.roles import EMBEDDED_AS, PLACE_OF_THE_TEXT

LANGCHAIN_ROWS = "langchain_pg_embedding"  # one table for all of its collections
LANGCHAIN_COLLECTIONS = "langchain_pg_collection"
NODE = "_node_content"  # the whole of a LlamaIndex node, as JSON
NODE_COLUMNS = {"node_id", "text", "metadata_"}


def node_fields(metadata: Any) -> Json:
    """Return a node's own text, and what LlamaIndex put around that to embed it. Any other row has neither."""
    with suppress(ValueError, TypeError, LookupError, AttributeError):
        node = json.loads((json.loads(metadata) if isinstance(metadata, str) else metadata)[NODE])
        text = node.get("text") or (node.get("text_resource") or {}).get("text")
        return {EMBEDDED_AS: _surroundings(node), **({"text": text} if text else {})}
    return {}


def _surroundings(node: Json) -> str:
    line = node.get("metadata_template", "{key}: {value}")
    left_out = node.get("excluded_embed_metadata_keys", ())
    lines = (line.format(key=key, value=str(value)) for key, value in node["metadata"].items() if key not in left_out)
    separator = str(node.get("metadata_separator", node.get("metadata_seperator", "\n")))  # as it was once spelt
    if not (shown := separator.join(lines).strip()):
        return ""
    whole = node.get("text_template", "{metadata_str}\n\n{content}")
    return str(whole.format(metadata_str=shown.replace(PLACE_OF_THE_TEXT, ""), content=PLACE_OF_THE_TEXT))
