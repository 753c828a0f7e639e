"""What a model's own files ask for, as sentence-transformers reads them."""

from pathlib import Path
from typing import Any

from gatecal.base.digests import Json
from gatecal.base.sections import suggest
from gatecal.encoders.base import DOCUMENT, PAIR, QUERY
from gatecal.encoders.local.hub import read_setting
from gatecal.encoders.local.settings import LocalSettings
from gatecal.errors import InputError

# The default model's ONNX export leaves out the files in which its makers state these.
ORIGINALS = {"sentence-transformers/all-MiniLM-L6-v2": {"pooling": "mean", "max_tokens": 256}}
OWN_ACTIVATION = "own"

_NO_LIMIT = 10**20  # transformers writes about 1e30


def modules_in(folder: Path) -> dict[str, str]:
    """Return the folder of each layer, by its class's name."""
    return {module["type"].rpartition(".")[2]: module["path"] for module in read_setting(folder / "modules.json")}


def pooling_in(folder: Path) -> Json:
    return dict(read_setting(folder / modules_in(folder).get("Pooling", "1_Pooling") / "config.json"))


def original_of(folder: Path) -> Json:
    return ORIGINALS.get(read_setting(folder / "config.json").get("_name_or_path"), {})


def prompt_traits(settings: LocalSettings, folder: Path) -> Json:
    """Pairs get what `encode` uses; queries and items what `encode_query` and `encode_document` use."""
    config = read_setting(folder / "config_sentence_transformers.json")
    own = config.get("prompts") or {}
    stated = {PAIR: "query_prefix", QUERY: "query_prefix", DOCUMENT: "document_prefix"}
    default = own.get(config.get("default_prompt_name")) or ""
    is_symmetric = not (own.get(QUERY) or own.get(DOCUMENT))
    prompts = {task: default if task == PAIR or is_symmetric else own.get(task) or "" for task in stated}
    prompts |= {task: settings.prefix(task) for task in stated if stated[task] in settings.model_fields_set}
    lengths = read_setting(folder / "sentence_bert_config.json")
    differs = (
        any(prompts[task] != settings.prefix(task) for task in stated)
        or (any(prompts.values()) and not pooling_in(folder).get("include_prompt", True))
        or {"Router", "Asym"} & set(modules_in(folder))
        or lengths.get("query_length")
        or lengths.get("document_length")
    )
    return {"prompts": prompts} if differs else {}


def onnx_traits(folder: Path) -> Json:
    side = read_setting(folder / "tokenizer_config.json").get("truncation_side") or (
        read_setting(folder / "tokenizer.json").get("truncation") or {}
    ).get("direction", "")
    found = {
        "truncate_dim": read_setting(folder / "config_sentence_transformers.json").get("truncate_dim"),
        "cuts_start": side.lower() == "left",
    }
    return {name: value for name, value in found.items() if value}


def named_activation(folder: Path) -> str | None:
    """Return the PyTorch class that a cross-encoder's files name as its last step."""
    config = read_setting(folder / "config.json")
    named = str(
        read_setting(folder / "config_sentence_transformers.json").get("activation_fn")
        or config.get("sentence_transformers", {}).get("activation_fn")
        or config.get("sbert_ce_default_activation_function")
    )
    return named if named.startswith("torch.") else None


def output_of(label: str, names: dict[Any, Any]) -> int:
    """Return the position of a cross-encoder's output, given their names by position."""
    labels = {str(name).lower(): int(index) for index, name in names.items()}
    if len(labels) > 1 and label.lower() not in labels:
        problem = f"no output '{label}'" if label else "several outputs"
        raise InputError(
            f"The second stage's model has {problem}. Pick one with `label`. {suggest(label, list(labels))}"
        )
    return labels.get(label.lower(), 0)


def activation_traits(wanted: str | None, folder: Path) -> Json:
    """Return a cross-encoder's traits. Without a trait, one output gets a sigmoid and several a softmax."""
    config = read_setting(folder / "config.json")
    named = named_activation(folder)
    is_causal = any(name.endswith("ForCausalLM") for name in config.get("architectures") or ())
    has_one = is_causal or len(config.get("id2label", "01")) == 1
    is_sigmoid = not named or named.endswith(".Sigmoid")
    if wanted == "softmax" and has_one:
        raise InputError('The second stage has one output, so a softmax is always 1. Set activation = "sigmoid".')
    if wanted:
        return {} if (wanted == "sigmoid") == has_one else {"activation": wanted}
    return {} if has_one and is_sigmoid else {"activation": OWN_ACTIVATION}


def token_limit(settings: LocalSettings, folder: Path) -> int | None:
    """Return the most tokens that the model reads, or None where nothing states that."""
    config = read_setting(folder / "config.json")
    positions = config.get("max_position_embeddings", config.get("n_positions"))
    if settings.max_tokens and settings.max_tokens > (positions or _NO_LIMIT) > 0:
        raise InputError(f"'{settings.name}' takes at most {positions} tokens. Lower max_tokens.")
    limits = (read_setting(folder / "tokenizer_config.json").get("model_max_length"), positions)
    return (
        settings.max_tokens
        or read_setting(folder / "sentence_bert_config.json").get("max_seq_length")
        or (None if modules_in(folder) else original_of(folder).get("max_tokens"))
        or min((int(limit) for limit in limits if limit and 0 < limit < _NO_LIMIT), default=None)
    )
