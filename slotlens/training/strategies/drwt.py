"""Decoder-only Replay without Task training (Algorithm 3): after the first task, only the decoder ever learns."""

from slotlens.training.strategies.dpr import DECODER_REPLAY

PHASES = (DECODER_REPLAY,)
