"""A progress bar for long work. It is drawn on a terminal only, and is gone when the work ends."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn, TimeRemainingColumn


@contextmanager
def progress(doing: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yield the function that counts what is done. Without a total, the bar shows the time so far."""
    figures = (MofNCompleteColumn(), TimeRemainingColumn()) if total else (TimeElapsedColumn(),)
    console = Console(stderr=True)
    with Progress(
        doing, BarColumn(), *figures, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        yield partial(bar.advance, bar.add_task("", total=total))
