"""Templates to self-contained pages. Users' text is escaped, and the only script that may run is the page's own."""

import base64
import hashlib
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from gatecal.project.outputs import Output
from gatecal.report.markup import with_code
from gatecal.store import files
from gatecal.wording.subjects import subject_of

_TEMPLATES = Path(__file__).with_name("templates")


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    note: str = ""  # how to read it, and what is left out of it

    def without_empty_columns(self) -> "Table":
        kept = [i for i in range(len(self.header)) if any(row[i] not in ("", "-") for row in self.rows)]
        return Table([self.header[i] for i in kept], [[row[i] for i in kept] for row in self.rows], self.note)


def write_page(output: Output, template: str, **values: object) -> None:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.globals["subject_of"] = subject_of
    environment.filters["with_code"] = with_code
    values |= {"written": files.now()[:16].replace("T", " ")}
    script = (_TEMPLATES / "record.js").read_text(encoding="utf-8")
    checksum = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = environment.get_template(template).render(script=Markup(script), script_checksum=checksum, **values)
    with output.replacing() as temporary:
        temporary.write_bytes(page.encode())
