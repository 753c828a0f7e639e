"""Raw cells as the texts, labels, numbers and vectors that they stand for."""

import operator
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gatecal.base.arrays import Floats, Ints, Mask
from gatecal.base.texts import clean
from gatecal.errors import Check, InputError
from gatecal.sources.spec import TableSpec

POSITIVE = 1
NEGATIVE = 0
OTHER = -1
UNKNOWN = -2

_PLAIN_LABELS = {"1": POSITIVE, "true": POSITIVE, "yes": POSITIVE, "0": NEGATIVE, "false": NEGATIVE, "no": NEGATIVE}
_OPERATORS = {
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
    "≥": operator.ge,
    "≤": operator.le,
}
_COMPARISON = re.compile(rf"({'|'.join(_OPERATORS)})\s*(-?(?:\d+\.?\d*|\.\d+))")
_NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)$"
_DECIMAL_COMMA = r"(?i)^[+-]?\d+,\d+(e[+-]?\d+)?$"
_MAYBE_THOUSANDS = r"^[+-]?[1-9]\d{0,2},\d{3}$"


def texts(column: pa.Array, rows: Ints, spec: TableSpec) -> pa.Array:
    values = pc.fill_null(pc.cast(column, pa.large_string()), "")
    too_long = _mask(pc.greater(pc.utf8_length(values), spec.limits.text_length))
    if too_long.any():
        raise spec.limits.exceeded("text_length", f"row {rows[too_long][0]}: a text's length passes")
    return pa.array([clean(text) for text in values.to_pylist()], pa.large_string())


def grades(column: pa.Array, rows: Ints, spec: TableSpec) -> pa.Array:
    """Return the grades of qrels as texts that `float` reads. An empty one stays empty."""
    words = texts(column, rows, spec).to_pylist()
    for row, word in zip(rows, words, strict=True):
        if word and not is_number(word):
            raise InputError(f"row {row}: the grade {word[:40]!r} is no number. Write 0, 1 or more.")
    return pa.array(map(_with_a_point, words), pa.large_string())


def labels(words: pa.Array, spec: TableSpec, is_sheet: bool) -> Ints:
    named = {label_key(word): POSITIVE for word in spec.positive}
    for word in spec.negative:
        if named.setdefault(label_key(word), NEGATIVE) == POSITIVE:
            raise InputError(f"the label {word!r} is named as both positive and negative. Remove it from one list.")
    known = {**_PLAIN_LABELS, **named} if is_sheet or not named else named
    coded = pc.dictionary_encode(words)

    def code(word: str) -> int:
        if (key := label_key(word)) in known:
            return known[key]
        graded = {named[rule] for rule in named if _meets(word, rule)}
        if len(graded) > 1:
            raise InputError(f"the label {word!r} is both positive and negative. Mend `positive` or `negative`.")
        return graded.pop() if graded else OTHER if named or not key else UNKNOWN

    codes = list(map(code, coded.dictionary.to_pylist()))
    return np.asarray(np.array(codes, dtype=np.int8)[coded.indices.to_numpy()])


def is_label(word: str, spec: TableSpec) -> bool:
    named = list(map(label_key, (*spec.positive, *spec.negative)))
    return label_key(word) in {*_PLAIN_LABELS, *named} or (is_number(word) and any(map(_COMPARISON.fullmatch, named)))


def _meets(word: str, rule: str) -> bool:
    """Return whether a grade meets a rule such as ">=4"."""
    if not ((found := _COMPARISON.fullmatch(rule)) and is_number(word := word.strip())):
        return False
    grade, limit = (float(_with_a_point(number)) for number in (word, found[2]))
    return bool(_OPERATORS[found[1]](grade, limit))


def is_number(word: str) -> bool:
    return bool(re.match(_NUMBER, _with_a_point(word)))


def _with_a_point(number: str) -> str:
    return number.replace("\N{MINUS SIGN}", "-").replace(",", ".")


def label_key(word: str) -> str:
    """1, 1.0 and 1.0e+00 are one label."""
    word = clean(word).casefold()
    is_decimal = re.fullmatch(r"-?\d+([.,]0+(e\+?0+)?|e\+?0+)", word)
    return re.split("[.,e]", word)[0] if is_decimal else word


def numbers(column: pa.Array, rows: Ints, wanted: Mask) -> Floats:
    """Return numbers with a decimal point or comma; NaN for an empty cell. Only the wanted rows must be readable."""
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return np.asarray(pc.cast(column, pa.float64(), safe=False).to_numpy(zero_copy_only=False) + 0.0)
    raw = pc.utf8_trim_whitespace(pc.fill_null(pc.cast(column, pa.large_string()), ""))
    words = pc.replace_substring(raw, "\N{MINUS SIGN}", "-")
    commas = _matches(words, _DECIMAL_COMMA)
    unclear = commas & _matches(words, _MAYBE_THOUSANDS)
    if unclear.any() and (not (commas & ~unclear).any() or _matches(words, r"\.").any()):
        _refuse(raw, rows, unclear & wanted, "may hold a decimal comma or a thousands separator")
    words = pc.if_else(commas, pc.replace_substring(words, ",", "."), words)
    readable = _matches(words, _NUMBER)
    _refuse(raw, rows, ~readable & _matches(words, ".") & wanted, "is not a number")
    return np.asarray(pc.cast(pc.if_else(readable, words, "nan"), pa.float64()).to_numpy() + 0.0)  # -0.0 is 0.0


def _refuse(words: pa.Array, rows: Ints, bad: Mask, problem: str) -> None:
    if bad.any():
        message = f"row {rows[bad][0]}: {words[int(bad.argmax())].as_py()[:40]!r} {problem}. Write it like 0.81."
        raise InputError(message, [Check("finite_scores", False, message, blocking=True)])


def vectors(column: pa.Array, rows: Ints, dimensions: int | None) -> Floats:
    if not hasattr(column.type, "value_type") or pa.types.is_dictionary(column.type):
        raise InputError(
            f"the vector column holds {column.type}. Store vectors as a list column in Parquet, "
            "or name a model (--model) to embed the texts."
        )
    lengths = pc.fill_null(pc.list_value_length(column), 0).to_numpy()
    dimensions = dimensions or max(int(np.bincount(lengths).argmax()), 1)
    if not lengths.all():
        raise InputError(f"row {rows[lengths == 0][0]}: it has no vector. Embed that row, or remove it.")
    if (odd := lengths != dimensions).any():
        raise InputError(
            f"row {rows[odd][0]}: the vector has dimension {lengths[odd][0]} where the others have {dimensions}. "
            "Embed every row with one model."
        )
    flat = pc.cast(column.flatten(), pa.float32(), safe=False).to_numpy(zero_copy_only=False)
    return np.asarray(flat.reshape(len(column), dimensions))


def check_vectors(matrix: Floats, rows: Ints) -> None:
    squared = np.vecdot(matrix, matrix)
    for bad, problem in ((~np.isfinite(squared), "holds NaN or infinity"), (squared == 0, "is all zeros")):
        if bad.any():
            raise InputError(f"row {rows[bad][0]}: the vector {problem}. Embed that row again, or remove it.")


def _matches(words: pa.Array, pattern: str) -> Mask:
    return _mask(pc.match_substring_regex(words, pattern))


def _mask(flags: pa.Array) -> Mask:
    return np.asarray(flags.to_numpy(zero_copy_only=False))
