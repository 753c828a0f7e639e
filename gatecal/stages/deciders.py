"""From a gate's inputs to the `Decider` for new rows."""

from gatecal.kinds.registry import KINDS
from gatecal.kinds.steps import own_steps
from gatecal.record.schema import Record
from gatecal.scoring.decider import Decider, Search
from gatecal.stages.inputs import GateInputs


def decider_of(served: GateInputs, record: Record, keeps_vectors: bool = False) -> Decider:
    """`served` has the record's own settings. New rows' vectors are cached only with `keeps_vectors`."""
    plain = _plain_decider(served, record, keeps_vectors)
    own = own_steps(KINDS[record.kind]).decider
    return own(served, plain) if own else plain


def _plain_decider(served: GateInputs, record: Record, keeps_vectors: bool) -> Decider:
    search = _searching(served) if KINDS[record.kind].searches_pool else None
    model = served.model if served.has("model") else None
    second = served.second_model
    cross_encoder = served.engine.encoder(second, cached=second.settings.charges) if second else None
    if model is None or not model.settings.embeds_texts:
        return Decider(record, None, "", bool(model and model.settings.normalize), search, cross_encoder)
    return Decider(
        record, served.engine.encoder(model, cached=keeps_vectors), served.prefix, False, search, cross_encoder
    )


def _searching(inputs: GateInputs) -> Search:
    from gatecal.stages.pools import searching

    return searching(inputs)
