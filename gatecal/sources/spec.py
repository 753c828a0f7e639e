"""Which files make a table, and which roles its columns play."""

import glob
from dataclasses import dataclass, field
from pathlib import Path

from gatecal.base.versions import versioned
from gatecal.errors import InputError
from gatecal.project.settings import Limits, Source
from gatecal.store.files import signature

TEXT_ROLES = ("text", "text_a", "text_b")
VECTOR_ROLES = ("vector", "vector_a", "vector_b")
NUMBER_ROLES = ("score", "second_score")
SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet", ".xlsx", ".txt")

# The column that marks a sheet written by gatecal.
SHEET_MARK = "review_reason"
CARRIED = "carried:"


def roles_for(kind: str, given_vectors: bool, labelled: bool = False) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The required and the optional roles of a gate's rows, or of a pool's ("items")."""
    texts = {"pair": ("text_a", "text_b"), "scores": ("score",)}.get(kind, ("text",))
    required: tuple[str, ...] = tuple(role.replace("text", "vector") for role in texts) if given_vectors else texts
    optional: tuple[str, ...] = texts if given_vectors else ()
    if kind == "items":
        return required, (*optional, "id", "answer")
    if labelled:
        about = ("slice", "negative_type", "group", SHEET_MARK, *(("answer",) if kind == "pool" else ()))
        return (*required, "label"), (*optional, *about)
    return required, (*optional, "slice")


def over_limit(what: str, name: str, limit: int) -> InputError:
    return InputError(
        f"{what} the limit of {limit:,}. If that is intended, raise limits.{name} in [project] (--limits)."
    )


def format_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


@dataclass(frozen=True)
class TableSpec:
    base: Path
    source: Source
    required: tuple[str, ...]
    optional: tuple[str, ...]
    positive: tuple[str, ...] = ()
    negative: tuple[str, ...] = ()
    limits: Limits = field(default_factory=Limits)
    secondary: bool = False  # traffic, an audit or rows to decide: not what a record is calibrated on
    sample: int | None = None  # keep at most so many of the rows that can be scored
    carry: bool = False  # also pass on the columns that have no role, each under CARRIED + its name

    @property
    def roles(self) -> tuple[str, ...]:
        return self.required + self.optional

    @property
    def texts(self) -> list[str]:
        """The texts that a row cannot be scored without."""
        return [role for role in self.required if role in TEXT_ROLES]

    @property
    def checks(self) -> list[str]:
        """The names of the rules that apply to this table, in the order in which failures are reported."""
        applies = {
            "columns_present": True,
            "known_labels": "label" in self.required,
            "no_empty_text": bool(self.texts),
            "finite_scores": "score" in self.required,
            "both_classes_present": "label" in self.required and not self.secondary,
            "unique_ids": "id" in self.optional,
        }
        return [name for name in applies if applies[name]]

    def files(self) -> list[Path]:
        path = self.base / Path(self.source.data).expanduser()
        if path.is_file():
            return [path]
        if path.is_dir():
            found = [file for file in path.rglob("*") if format_of(file) in SUFFIXES]
            found = [file for file in found if not any(part[0] in "._" for part in file.relative_to(path).parts)]
        else:
            pattern = str(Path(self.source.data).expanduser())
            found = [self.base / name for name in glob.glob(pattern, root_dir=self.base, recursive=True)]  # noqa: PTH207
        found = sorted(file for file in found if file.is_file() and not file.name.startswith("~$"))  # Excel's locks
        if not found:
            raise InputError(f"{self.source.data}: there is no such data file (looked for {path}). Mend the path.")
        return found

    def name_of(self, path: Path) -> str:
        return str(path.relative_to(self.base) if path.is_relative_to(self.base) else path)

    def reading(self) -> list[object]:
        """All that decides what the files read as."""
        how = self.source.model_dump(include={"columns", "header", "encoding"})
        labels, how = [self.positive, self.negative], versioned("snapshot", how)
        return [how, self.roles, labels, self.limits.model_dump(), self.secondary, self.sample]

    def signature(self) -> list[object]:
        """Changes whenever reading the table again could give other rows."""
        return [self.reading(), [signature(path) for path in self.files()]]
