"""How a cell is spelled for comparing. Punctuation is dropped later, so all that carries meaning becomes a sign here.

The table gate and a pair gate's fields both read cells so. It needs only the standard library.
"""

import re
import unicodedata
from typing import NamedTuple

MINUS = "\N{MINUS SIGN}"
POINT = "\N{DOT OPERATOR}"

_SLASH = "\N{DIVISION SLASH}"
_RATIO = "\N{RATIO}"
_BETWEEN_DIGITS = str.maketrans({".": POINT, "/": _SLASH, ":": _RATIO, ",": " ", "-": " ", "'": " "})
_AFTER_A_DIGIT = {"'": "\N{MODIFIER LETTER PRIME}", '"': "\N{MODIFIER LETTER DOUBLE PRIME}"}
_LOOK_ALIKES = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2014" + MINUS, "-")
    | dict.fromkeys("\u2018\u2019\u2032", "'")
    | dict.fromkeys("\u201c\u201d", '"')
    | {"\N{FRACTION SLASH}": "/", "\N{ARABIC DECIMAL SEPARATOR}": ".", "\N{PER MILLE SIGN}": "%%"}
)
_CURRENCIES = "$\u00a2-\u00a5\u20a0-\u20bf"
_UNITS = (
    "mc?g|\u03bcg|[nk]?g|[mcd]?l|[mckn]?m|\u03bcm|oz|lb|ft|iu|[kmgt](?:b|bit)|[kmg]?hz|ms|min|"
    "(?:milli|[kmg])?(?:wh?|v|\u03c9|pa|j)|m?ah"
)
_LEAST_DIGITS_OF_A_CODE = 7  # of a phone number, say, whose groups may be written in any way
_DIGITS_OF_ANY_CODE = 9  # a shorter one with a group of one digit may be a date

_RAISED = re.compile(r"(?<=\d)(?=[\u00b2\u00b3\u00b9\u2070\u2074-\u207b])")
_FRACTION = re.compile(r"(?<=\d)(?=[\u00bc-\u00be\u2150-\u215e])")
_MILLI = re.compile(r"(?<=\d)( ?)m(?=(?:Wh?|V|\u03a9|Pa|J)\b)")
_BITS = re.compile(r"(\d ?[KMGT])b\b")
# Only Latin and Greek are written with and without their accents, and the Russian yo with and without its dots.
_ACCENTS = re.compile("(?<=[a-z\u00e6\u00f8\u03b1-\u03c9])[\u0300-\u036f]+|(?<=\u0435)\u0308")
_ACCENTED = re.compile("[a-z][\u0300-\u036f]+")
_NEGATIVE = re.compile(rf"(?<![^\s(\[=:;<>{_CURRENCIES}])-([{_CURRENCIES}]?)(?=\.?\d)")
_LOSS = re.compile(rf"\(([{_CURRENCIES}]?\d[\d.,]*)\)|([{_CURRENCIES}]?\d[\d.,]*)-")  # as accountants write it
_GRADE = re.compile(r"(?<![\w-])([a-f]|ab|o)([-*])(?![^\s,;)])")
_BARE_POINT = re.compile(r"(?<![\w.)])\.(?=\d)")
_GROUPS = re.compile(r"(?<![\d.,/:])(?:\d+(?:[-) ]{1,2}\d+)+|\d{3}\.\d{3}\.\d{4})(?![.,/:]?\d)")
_DIGITS = re.compile(r"\d+(?:[-.,/:']\d+)+")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(?:(?:,\d{3})+|(?:'\d{3})+|(?:,\d\d)+,\d{3})(?:\.\d+)?")
_THOUSANDS_BY_POINTS = re.compile(r"[1-9]\d{0,2}(?:\.\d{3})+,\d+")
_DECIMAL_COMMA = re.compile(r"\d+,\d+")
_IDLE_ZEROS = re.compile(
    rf"(?<![\d{POINT}])(\d+)(?:{POINT}00?(?![\d{POINT}])|({POINT}\d*[1-9])0(?= ?(?:%|(?:{_UNITS})\b)))"
)
_INCHES = re.compile(r"""(?<=\d)(''|['"])(?![a-z])""")
_NUMBER = re.compile(rf"{MINUS}?\d+(?:[{POINT}{_SLASH}{_RATIO}^]{MINUS}?\d+)*")
_SIGN = re.compile(
    rf"[+#]+|[<>%\u00b1\u02b9\u02ba\u2217{_CURRENCIES}]\u0338?|=\u0338|[\u2264\u2265]|{MINUS}(?!\d)"
    rf"|(?:(?<=\d)|(?<=\d ))(?:{_UNITS})\b"
)
_AMOUNT = re.compile(rf"([^\w{POINT}]{{0,3}}?)({MINUS}?\d+)(?:{POINT}(\d+))?([^\w{POINT}]{{0,3}})")


class Details(NamedTuple):
    """What tells two cells apart, however alike their letters are."""

    numbers: frozenset[str]  # and letters with accents, which also count only where each side has its own
    signs: frozenset[str]  # and units


class Amount(NamedTuple):
    digits: str
    signs: str  # what stands around them, such as a currency
    value: float


def spelled(text: str) -> str:
    """In lower case, with one spelling for each number. `without_accents` comes after the details are taken."""
    if not text.isascii():
        text = _FRACTION.sub(" ", _RAISED.sub("^", text))
        text = unicodedata.normalize("NFKD", text).translate(_LOOK_ALIKES)
    text = _BITS.sub(r"\1bit", _MILLI.sub(r"\1milli", text)).lower().replace("\u03c2", "\u03c3")
    text = _GRADE.sub(lambda found: found[1] + (MINUS if found[2] == "-" else "\N{ASTERISK OPERATOR}"), text)
    if loss := _LOSS.fullmatch(text):
        text = f"-{loss[1] or loss[2]}"
    text = _BARE_POINT.sub("0.", _NEGATIVE.sub(rf"\1{MINUS}", text).replace("^-", f"^{MINUS}"))
    text = _IDLE_ZEROS.sub(r"\1\2", _DIGITS.sub(_as_a_number, _GROUPS.sub(_as_a_code, text)))
    return _INCHES.sub(lambda found: _AFTER_A_DIGIT[found[0].replace("''", '"')], text)


def without_accents(text: str) -> str:
    return text if text.isascii() else _ACCENTS.sub("", text)


def details_of(text: str) -> Details:
    """The text is spelled."""
    accents = () if text.isascii() else _ACCENTED.findall(text)
    return Details(frozenset((*_NUMBER.findall(text), *accents)), frozenset(_SIGN.findall(text)))


def amount_of(text: str) -> Amount | None:
    """None unless the spelled text is one number. Its digits are all kept, since a float would lose some."""
    if not (found := _AMOUNT.fullmatch(text)):
        return None
    before, whole, decimals, after = found.groups("")
    value = float(f"{whole.replace(MINUS, '-')}.{decimals}")
    # Three decimals may be a group of thousands, so 1.250 is not known to be 1.25.
    decimals = decimals if len(decimals) == 3 and whole.strip(f"{MINUS}0") else decimals.rstrip("0")
    return Amount(whole + POINT * bool(decimals) + decimals, re.sub(r"[-+().,\s]", "", before + after), value)


def is_currency(signs: str) -> bool:
    return bool(re.fullmatch(f"[{_CURRENCIES}]", signs))


def _as_a_code(found: re.Match[str]) -> str:
    groups = re.findall(r"\d+", found[0])
    least = _LEAST_DIGITS_OF_A_CODE if min(map(len, groups)) > 1 else _DIGITS_OF_ANY_CODE
    return "".join(groups) if sum(map(len, groups)) >= least else found[0]


def _as_a_number(found: re.Match[str]) -> str:
    digits = found[0]
    if _THOUSANDS.fullmatch(digits):
        digits = re.sub("[,']", "", digits)
    elif _THOUSANDS_BY_POINTS.fullmatch(digits) or _DECIMAL_COMMA.fullmatch(digits):
        digits = digits.replace(".", "").replace(",", ".")
    elif digits.count("-") > 1:  # a date or a code, whose parts have an order
        digits = digits.replace("-", "/")
    return digits.translate(_BETWEEN_DIGITS)
