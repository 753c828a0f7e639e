"""The procedure for a gate that its fallback labels. It is a queue's, but nobody is asked for a label."""

from gatecal.calibration import queue_wording
from gatecal.calibration.sequential import SequentialTest
from gatecal.record.schema import Record


class FallbackTest(SequentialTest):
    asks_for_labels = False

    @staticmethod
    def promise(record: Record) -> str:
        return queue_wording.promise(record, "differ from the fallback's answer", "however long feedback comes in")

    @staticmethod
    def facts(record: Record) -> dict[str, str]:
        return queue_wording.facts(record, "differ from the fallback's answer, or have had no feedback", "")

    @staticmethod
    def why_provisional(record: Record) -> str:
        return (
            "No cut is certified yet, so every request goes to the fallback. Pass each of its answers to "
            "`Gate.feedback`. A first cut takes a few hundred."
        )

    @staticmethod
    def how_to_label_afresh(gate: str) -> str:
        return "Every request now goes to the fallback, and the next runs certify the gate anew from its feedback"
