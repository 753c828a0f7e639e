"""What the adapters that filter documents have in common."""

from gatecal.errors import InputError
from gatecal.runtime.gate import Gate


def refuse_feedback(gate: Gate, user: str) -> None:
    if gate.takes_feedback:
        raise InputError(
            f"Gate '{gate.record['gate']}' needs feedback on the requests that it draws, which {user} cannot give. "
            "Open it without log=, or call ask_about and feedback yourself."
        )
