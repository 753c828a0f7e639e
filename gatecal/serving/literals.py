"""A prompt's literals: its numbers, codes, dates and signs. A model hardly sees them, and no rewording changes them."""

import re
import unicodedata
from itertools import accumulate, islice

from gatecal.serving.words import is_common, is_unspaced, starts_a_sentence

# A word with what joins its parts, as in 2.5, 03/04, AB-12 or jo@example.com; an option; or any other character.
_TOKEN = re.compile(r"((?:(?<![\w.])\.(?=\d)|(?<!\S)--?(?=[a-zA-Z]))?\w+(?:(?:[-.@/\\]|(?<=\d)[,:](?=\d))\w+)*|\S)")
_APOSTROPHE = re.compile(r"(?<=[^\W\d])['\u2019](?:s|t|d|m|ll|re|ve)\b", re.IGNORECASE)
_CODE = re.compile(r"^-|\w[_.@\\]\w|/.+/|^\w[-/]\w$")
_ORDINARY = re.compile("[A-Za-z][a-z]+")
_NUMBER_WITH_A_UNIT = re.compile(r"([\d.,:]+)-?([^\W\d_]+)")
_OPERATORS = frozenset("+-*/^=<>")
_DASHES = "-\u2010\u2011\u2012\u2013"


def _forms(text: str) -> dict[str, str]:
    """Return each spelling with the first of its group, from groups such as "jan/january"."""
    return {form: group.partition("/")[0] for group in text.split() for form in group.split("/")}


# These are literals wherever they stand.
_NUMBERS = _forms(
    "0/zero 2/two 3/three 4/four 5/five 6/six 7/seven 8/eight 9/nine 10/ten 11/eleven 12/twelve 13/thirteen "
    "14/fourteen 15/fifteen 16/sixteen 17/seventeen 18/eighteen 19/nineteen 20/twenty 30/thirty 40/forty 50/fifty "
    "60/sixty 70/seventy 80/eighty 90/ninety hundred thousand million billion trillion dozen half twice thrice "
    "2nd/second 3rd/third 4th/fourth 5th/fifth 6th/sixth 7th/seventh 8th/eighth 9th/ninth 10th/tenth 11th/eleventh "
    "12th/twelfth 13th/thirteenth 14th/fourteenth 15th/fifteenth 16th/sixteenth 17th/seventeenth 18th/eighteenth "
    "19th/nineteenth 20th/twentieth 30th/thirtieth"
)
_DATES = _forms(
    "january/jan february/feb march april/apr june/jun july/jul august/aug september/sep/sept october/oct "
    "november/nov december/dec monday/mondays/mon tuesday/tuesdays/tue/tues wednesday/wednesdays/wed "
    "thursday/thursdays/thu/thurs friday/fridays/fri saturday/saturdays sunday/sundays "
    "today tonight tomorrow yesterday noon midnight"
)
# These are literals beside a number, and words elsewhere.
_BESIDE_A_NUMBER = _forms(
    "1/one 1st/first may march/mar saturday/sat sunday/sun am pm ago +/plus -/minus/negative */times/multiplied "
    "divided squared cubed %/percent point not over/above under/below before after "
    "second/seconds/sec minute/minutes/min/mins hour/hours/h/hr/hrs day/days week/weeks month/months year/years "
    "mcg mg g/gram/grams kg/kilo/kilos/kilograms lb/lbs/pound/pounds oz/ounces ml l/litre/litres/liter/liters "
    "gallon/gallons cup/cups tsp/teaspoon/teaspoons tbsp/tablespoon/tablespoons mm cm m/metres/meters "
    "km/kilometres/kilometers mile/miles ft/foot/feet inch/inches k kb mb gb tb c/celsius f/fahrenheit "
    "$/dollar/dollars cent/cents €/euro/euros usd eur gbp"
)
_PERIODS = {"week", "weekend", "month", "quarter", "year", "night", *_DATES}
_DURATIONS = {"minute", "hour", "day", "week", "month", "year"}
_WHICH = _forms("this next last/previous")
_BEFORE_A_MONTH = {"in", "of", "for", "since", "until", "till", "from", "during", "by", *_WHICH}
_READ_IN_CONTEXT = {*_BESIDE_A_NUMBER, *_WHICH, *_PERIODS, *_DURATIONS}
_LISTED = {*_READ_IN_CONTEXT, *_NUMBERS}


def literals(text: str) -> tuple[str, ...]:
    """Return the literals in order and in one spelling, so that "two hours" and "2 hours" give the same."""
    spaced = text if text.isascii() else text.translate({ord(one): f" {one} " for one in set(text) if is_unspaced(one)})
    spaced = _APOSTROPHE.sub("", spaced)
    parts = _TOKEN.split(spaced)  # gaps and tokens, in turn
    tokens = ["", *parts[1::2], ""]
    starts = islice(accumulate(map(len, parts)), 0, None, 2)
    has_case = not text.isupper()
    # Most words give the same wherever they stand, so a long text's are read once.
    anywhere = {token: _of_a_word(token, "", "", False) for token in set(tokens) if _stands_alone(token)}
    found = []
    for before, token, after, start in zip(tokens, tokens[1:], tokens[2:], starts, strict=False):
        if token in anywhere:
            found += anywhere[token]
        elif _is_a_word(token):
            is_marked = has_case and token[0].isupper() and not starts_a_sentence(spaced, start)
            found += _of_a_word(token, before.casefold(), after.casefold(), is_marked)
        elif _is_a_sign(token, before, after):
            found.append("-" if token in _DASHES else token)
    return tuple(found)


def _is_a_word(token: str) -> bool:
    return token[-1].isalnum() or token[-1] == "_"


def _stands_alone(token: str) -> bool:
    """Return whether it is a word whose literals do not turn on its neighbours."""
    return len(token) > 1 and _is_a_word(token) and token.casefold() not in _READ_IN_CONTEXT


def _of_a_word(token: str, before: str, after: str, is_marked: bool) -> list[str]:
    """`is_marked` says that it has a capital which its place in the sentence does not explain."""
    word = token.casefold()
    if _ORDINARY.fullmatch(token) and word not in _LISTED:
        return []
    if (parts := _NUMBER_WITH_A_UNIT.fullmatch(word)) and parts[2] in _BESIDE_A_NUMBER:
        return [parts[1], _BESIDE_A_NUMBER[parts[2]]]
    if any(map(str.isnumeric, token)) or _CODE.search(token):
        return [word if token.isupper() else token]  # an id in mixed case may differ by its case alone
    if len(pieces := re.split("[-/]", token)) > 1:
        return list(literals(" ".join(pieces)))
    if known := _NUMBERS.get(word) or _DATES.get(word):
        return [known]
    if word in _BESIDE_A_NUMBER and (_is_a_number(before) or _is_a_number(after) or before == "one"):
        return [_BESIDE_A_NUMBER[word]]
    if (word in _WHICH and after in _PERIODS) or (word in _PERIODS and before in _WHICH):
        return [_WHICH.get(word, word)]
    if word in _DURATIONS and before in ("a", "an"):
        return ["1", word]
    if word == "one" and after in _BESIDE_A_NUMBER:
        return ["1"]
    is_may = word == "may" and (is_marked or before in _BEFORE_A_MONTH)
    is_a_letter = len(token) == 1 and token != "I" and (is_marked or not _OPERATORS.isdisjoint((before, after)))
    is_an_acronym = len(token) > 1 and token.isupper() and not is_common(word)
    return [word] if is_may or is_a_letter or is_an_acronym else []


def _is_a_sign(token: str, before: str, after: str) -> bool:
    """Some characters are signs in a formula, and punctuation elsewhere."""
    if token in _DASHES:
        return _is_an_operand(after)
    if token in "([":
        return _is_an_operand(after)
    if token in ")]!":
        return _is_a_number(before) or after == "=" or (token != "!" and _is_an_operand(before))
    if token == "#":
        return not _is_a_number(after)
    if token == "&":
        return "&" in (before, after)
    return token in "*/%^\\" or unicodedata.category(token) in ("Sm", "Sc")


def _is_an_operand(token: str) -> bool:
    return _is_a_number(token) or (len(token) == 1 and token != "I")


def _is_a_number(token: str) -> bool:
    return token.lstrip(".")[:1].isnumeric() or token in _NUMBERS
