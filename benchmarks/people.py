"""Made-up people, of whom about a third have duplicates with slips and empty cells."""

import numpy as np
import pandas as pd

from benchmarks.datasets import Table

FIELDS = ["first_name", "surname", "dob", "city", "email"]
_SYLLABLES = [
    start + vowel + end for start in "bdfghjklmnprstvwz" for vowel in "aeiou" for end in ("", "n", "l", "r", "s")
]
_SLIP = 0.15
_EMPTY = 0.1


def made_up(count, seed=0):
    random = np.random.default_rng(seed)

    def names(distinct, parts):
        """Some are far more common than others."""
        known = np.array(["".join(chosen).title() for chosen in random.choice(_SYLLABLES, (distinct, parts))], object)
        chances = 1 / (np.arange(distinct) + 10)
        return pd.Series(random.choice(known, count, p=chances / chances.sum()))

    first, last = names(3000, 2), names(50_000, 3)
    days = np.datetime64("1940-01-01") + random.integers(0, 24_000, count)
    number = pd.Series(random.integers(1, 100, count).astype(str))
    email = (first.str[0] + "." + last + number + "@" + names(300, 2) + ".example").str.lower()
    people = pd.DataFrame(dict(zip(FIELDS, (first, last, days.astype(str), names(1000, 3), email), strict=True)))
    things = np.repeat(np.arange(count), random.choice([1, 2, 3, 5], count, p=[0.65, 0.22, 0.1, 0.03]))[:count]
    rows = people.iloc[things].reset_index(drop=True).astype(object)
    for field in FIELDS:
        luck = random.random(count)
        rows.loc[luck < _SLIP, field] = [_with_a_slip(cell, random) for cell in rows[field][luck < _SLIP]]
        rows.loc[luck > 1 - _EMPTY, field] = None
    rows = rows.assign(thing=things).sample(frac=1, random_state=seed).reset_index(drop=True)
    return Table(rows.assign(id=[f"p{number}" for number in range(count)]), FIELDS)


def with_few_duplicates(count=9000, duplicates=20, seed=0):
    table = made_up(count, seed)
    is_again = table.rows.duplicated("thing")
    return table._replace(rows=pd.concat([table.rows[~is_again], table.rows[is_again][:duplicates]]))


def _with_a_slip(cell, random):
    at = random.integers(len(cell) - 1)
    if cell[at].isdigit():
        return f"{cell[:at]}{random.integers(10)}{cell[at + 1 :]}"
    return cell[:at] + ("", cell[at + 1] + cell[at], "e" + cell[at + 1])[random.integers(3)] + cell[at + 2 :]
