"""Decoder-only Post Replay (Algorithm 1): after each task, tune the decoder alone on old and current images."""

from slotlens.training.loop import Objective
from slotlens.training.objectives import decoder_only
from slotlens.training.phase import Phase, PhaseContext
from slotlens.training.replay import buffer_needs, replay_budget, replay_set


def replay_decoder(context: PhaseContext) -> Objective:
    return decoder_only(context, replay_set(context))


PHASE = Phase(
    "decoder replay",
    "replay",
    replay_decoder,
    replay_budget,
    ("replay.buffer", "replay.images"),
    lambda recipe: {"decoder", *buffer_needs(recipe)},
)
