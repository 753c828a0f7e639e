"""Asking one person for one label after another, with undo."""

from collections.abc import Callable

from gatecal.labels.entries import RIGHT, SKIPPED, UNDONE, WRONG, Entry, Opinion

KEYS = {"y": RIGHT, "1": RIGHT, "n": WRONG, "0": WRONG, "s": SKIPPED, "u": UNDONE, "q": None}


def take_turns(
    upcoming: Callable[[], Entry | None],
    ask: Callable[[Entry], Opinion | None],
    keep: Callable[[Entry, Opinion], None],
    done: list[Entry],
) -> None:
    """Go on until no offer or no answer comes. `done` gets the labelled offers, and an undo takes the last one back."""
    while (offer := upcoming()) and (opinion := ask(offer)):
        if opinion.label != UNDONE:
            done.append(offer)
            keep(offer, opinion)
        elif done:
            keep(done.pop(), opinion)
