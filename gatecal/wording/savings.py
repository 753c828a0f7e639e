"""What is said about the calls and tokens that a cache saves."""

from gatecal.base.digests import Json
from gatecal.learning.tally import Tally
from gatecal.record.learning import Savings


def figures_of_savings(savings: Savings, tally: Tally) -> Json:
    """`tally` is the budget's for the same period. The bound counts each unchecked repeat as wrong."""
    served = tally.served + savings.unchecked
    most_wrong = (tally.error_bound or 0) * tally.served + savings.unchecked
    return savings.to_json() | {
        "calls_saved": savings.calls_saved,
        "tokens_saved": savings.tokens_saved,
        "error": tally.error,
        "error_bound": most_wrong / served if served else None,
    }


def savings_in_words(savings: Savings, tally: Tally) -> str:
    sentences = [f"As a cache, it has answered {savings.answered:,} of {savings.requests:,} requests."]
    if savings.judge_calls:
        sentences.append(f"Less its judge's {savings.judge_calls:,}, that {_net(savings.calls_saved, 'calls')}.")
    if savings.tokens_avoided or savings.judge_tokens:
        sentences.append(
            f"It has avoided {savings.tokens_avoided:,} tokens and spent {savings.judge_tokens:,} on judging, "
            f"which {_net(savings.tokens_saved, 'tokens')}."
        )
    if (bound := figures_of_savings(savings, tally)["error_bound"]) is not None:
        estimate = "At" if tally.error is None else f"About {tally.error:.1%}, and at"
        sentences.append(f"{estimate} most {bound:.1%} of its answers differ from the fallback's.")
    return " ".join(sentences)


def _net(saved: int, unit: str) -> str:
    return f"saves {saved:,} {unit}" if saved >= 0 else f"costs {-saved:,} more {unit} than it saves"
