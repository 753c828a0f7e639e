"""Writes the parts of the manual that follow from the code: `make reference`.

In a page, such a part lies between `<!-- generated: NAME -->` and `<!-- end -->`.
"""

import ast
import inspect
import json
import re
from dataclasses import fields, is_dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic import BaseModel
from typer.main import get_command

from gatecal.api import results
from gatecal.cli import app
from gatecal.encoders.backends import BACKENDS
from gatecal.project import kind_settings, settings
from gatecal.record.parts import HIDDEN
from gatecal.record.schema import json_schema
from gatecal.sources.settings import TableSettings
from gatecal.sources.spec import Limits

DOCS = Path(__file__).parent
PART = re.compile(r"(<!-- generated: ([\w -]+) -->\n).*?(<!-- end -->)", re.DOTALL)
COMMON_OPTIONS = {"--project", "--json"}
JSON_OF = {
    "run": [results.RunResult],
    "demo": [results.RunResult],
    "status": [results.Status],
    "check": [results.Checked],
    "history": [results.History],
    "promote": [results.Promotion],
    "apply": [results.Applied],
    "explain": [results.TextExplanation],
    "export": [results.Export],
    "report": [results.Report],
    "compare": [results.Comparison],
    "label": [results.Labelled, results.Sheet],
    "mine": [results.Sheet],
    "lineage": [results.Lineage],
    "diff": [results.Difference],
    "verify": [results.Verification],
    "copy-store": [results.Verification],
    "prune": [results.Pruning],
}


def table(header, rows):
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in (header, *rows)]
    lines.insert(1, " | ".join("---" for _ in header))
    return "".join(f"| {line} |\n" for line in lines)


def commands():
    return "\n".join(map(command_section, sorted(get_command(app).commands.items())))


def command_section(named):
    name, command = named
    arguments = [one for one in command.params if one.param_type_name == "argument"]
    options = [one for one in command.params if one not in arguments and one.opts[0] not in COMMON_OPTIONS]
    usage = [one.metavar for one in arguments] + [f"{one.opts[0]} {value_of(one)}" for one in options if one.required]
    rows = [(f"`{one.metavar.strip('[].')}`", one.help) for one in arguments if one.help]
    rows += [(f"`{', '.join(one.opts)}{' ' * bool(value_of(one))}{value_of(one)}`", help_of(one)) for one in options]
    parts = [f"### {name}\n", f"`{' '.join(['gatecal', name, *usage])}`\n", f"{command.help}\n"]
    if rows:
        parts.append(table(("argument", "meaning"), rows))
    if name in JSON_OF:
        parts.append(f"`--json` gives {', or '.join(f'`{shape_of(result)}`' for result in JSON_OF[name])}.\n")
    return "\n".join(parts)


def value_of(option):
    return "" if option.is_flag else option.metavar or option.name.upper()


def help_of(option):
    has_a_default = option.default not in (None, False, "")
    return option.help + f" The default is `{option.default}`." * has_a_default


def shape_of(result):
    def one(field):
        rows = next(filter(is_dataclass, get_args(field.type)), None)
        return f"{field.name}: [{shape_of(rows)}]" if rows else field.name

    return "{" + ", ".join(one(field) for field in fields(result) if field.metadata != HIDDEN) + "}"


@cache
def sentences_in(section):
    """Return the sentence under each key that this class declares itself."""
    body = ast.parse(inspect.getsource(section)).body[0].body
    return {
        key.target.id: sentence.value.value
        for key, sentence in pairwise(body)
        if isinstance(key, ast.AnnAssign) and isinstance(sentence, ast.Expr)
    }


def meaning_of(section, key):
    owners = (owner for owner in section.__mro__ if issubclass(owner, BaseModel) and owner is not BaseModel)
    sentence = next(sentences_in(owner)[key] for owner in owners if key in sentences_in(owner))
    choices = [f"`{json.dumps(choice)}`" for choice in choices_of(section.model_fields[key].annotation)]
    is_open = len(choices) < 2 or any(choice in sentence for choice in choices[:1])
    return sentence if is_open else f"{sentence} It takes {', '.join(choices[:-1])} or {choices[-1]}."


def choices_of(annotation):
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for part in get_args(annotation) for choice in choices_of(part)]


def default_of(field):
    if field.is_required():
        return "required"
    default = field.get_default(call_default_factory=True)
    if isinstance(default, settings.TargetTable):
        stated = default.model_dump(include={"error"} if default.error else {"far", "frr"}, exclude_none=True)
        return "`{ " + ", ".join(f"{key} = {value}" for key, value in stated.items()) + " }`"
    is_empty = isinstance(default, BaseModel) or default in (None, "", [], {})
    return "" if is_empty else f"`{json.dumps(default)}`"


def key_rows(section, keys):
    shown = (key for key in keys if not section.model_fields[key].exclude)
    return [(f"`{key}`", default_of(section.model_fields[key]), meaning_of(section, key)) for key in shown]


def keys_of(section, without=()):
    return table(
        ("key", "default", "meaning"), key_rows(section, (k for k in section.model_fields if k not in without))
    )


def own_keys_of(section):
    return table(("key", "default", "meaning"), key_rows(section, sentences_in(section)))


def model_keys():
    rows = {}
    for backend in sorted(BACKENDS, key=lambda backend: backend.model_fields["backend"].default != "onnx"):
        for key, *cells in key_rows(backend, backend.model_fields):
            rows.setdefault(key, (cells, []))[1].append(f"`{backend.model_fields['backend'].default}`")
    return table(
        ("key", "default", "meaning", "backends"),
        (
            (key, *cells, "all" if len(users) == len(BACKENDS) else ", ".join(users))
            for key, (cells, users) in rows.items()
        ),
    )


def parts():
    reading = set(TableSettings.model_fields)
    return {
        "commands": commands(),
        "project": keys_of(settings.ProjectOptions),
        "limits": keys_of(Limits),
        "models": model_keys(),
        "reading": keys_of(TableSettings),
        "pools": keys_of(settings.PoolTable, without=reading),
        "gates": keys_of(settings.GateTable, without=reading - {"data"}),
        "target": keys_of(settings.TargetTable),
        "require": keys_of(settings.RequireTable),
        "second stage": keys_of(settings.SecondStageTable),
        **{f"{gate.model_fields['kind'].default} gate": own_keys_of(gate.__base__) for gate in kind_settings.GATES},
    }


def files():
    """Return what each file that has generated parts should hold."""
    generated = parts()
    pages = {
        page: PART.sub(lambda found: f"{found[1]}\n{generated[found[2]]}\n{found[3]}", page.read_text())
        for page in DOCS.glob("*.md")
    }
    return pages | {DOCS / "record.schema.json": json.dumps(json_schema(), indent=2) + "\n"}


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
