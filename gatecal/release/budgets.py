"""The facts of a gate that learns, from its ledger and what its log holds beyond that."""

import time
from dataclasses import replace
from pathlib import Path

from gatecal.base.environment import secrets_in
from gatecal.labels.feedback_ledger import Head
from gatecal.labels.populations.fallback import FallbackAnswers
from gatecal.learning.budget import DAY, Budget
from gatecal.project.workspace import Workspace
from gatecal.record.facts import Facts
from gatecal.record.learning import BudgetFacts
from gatecal.record.schema import Record

_LEAST_NEW = 100  # pieces of feedback for a new record
_MANY_UNANSWERED = 20
_MANY_UNSURE = 500


def with_the_budget(workspace: Workspace, gate: str, facts: Facts, record: Record | None) -> Facts:
    population = workspace.population(gate)
    if not isinstance(population, FallbackAnswers):
        return facts if record and record.learning else replace(facts, budget=None)
    head = population.standing(facts.budget.looks if facts.budget else 0)
    budget = Budget.resume(head.budget)
    place = population.place
    found = BudgetFacts(
        state=head.budget,
        read=head.cursor.get("sizes", {}),
        looks=head.looks,
        log=str(place.absolute()) if isinstance(place, Path) else None if secrets_in(place) else place,
        has_served=budget.period().served > 0,
        is_sure_of_nothing=head.unsure >= _MANY_UNSURE,
        lacks_feedback=_lacks_feedback(head, budget, time.time()),
        run_is_due=_why_a_run_is_due(head, _last_fitted(workspace, gate, facts) or record),
        savings=head.savings(),
        recent_savings=head.savings(time.time() - 7 * DAY),
        log_in_project=_within(workspace.project.folder, place),
    )
    return replace(facts, budget=found)


def _within(folder: Path, place: Path | str) -> str | None:
    return place.relative_to(folder).as_posix() if isinstance(place, Path) and place.is_relative_to(folder) else None


def _lacks_feedback(head: Head, budget: Budget, now: float) -> bool:
    """Return whether feedback has stopped coming, or overdue checks have taken much of the budget."""
    terms = budget.terms
    has_stopped = (
        head.unanswered >= _MANY_UNANSWERED and now > (head.unanswered_since or now) + 60 * terms.feedback_minutes
    )
    return has_stopped or (budget.balance < terms.full / 2 and sum(budget.overdue(now - DAY)) >= terms.full / 4)


def _last_fitted(workspace: Workspace, gate: str, facts: Facts) -> Record | None:
    """Return the record that waits for a manual promotion, so that it is not made again at every look."""
    last = facts.last_run
    records = workspace.store.gate(gate)
    is_waiting = last and last.result == "candidate" and last.record and records.has(last.record)
    return records.load(str(last.record)) if last and is_waiting else None


def _why_a_run_is_due(head: Head, record: Record | None) -> str | None:
    if not (record and (fitted := record.learning)):
        return None
    if fitted.forgettings != head.forgettings:
        return "a scope was forgotten"
    size = max(fitted.remembered + (record.pool_size or 0), fitted.tested)
    has_grown = head.position - fitted.position >= max(_LEAST_NEW, (record.settings.growth_factor - 1) * size)
    return "its feedback has grown" if has_grown else None
