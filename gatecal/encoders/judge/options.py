"""The keys of a judge."""

from gatecal.encoders.endpoint.address import AtEndpoint

CALLS_AT_ONCE = 8


class JudgeOptions(AtEndpoint):
    backend: str = "judge"
    prompt: str = "Do these two texts say or ask the same thing, so that one could stand in for the other?"
    max_calls: int = 1000
