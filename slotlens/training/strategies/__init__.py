"""The continual strategies. A checkpoint that several of them share is named after the first one here."""

from slotlens.training.phase import Strategy
from slotlens.training.strategies import dpr, sequential

STRATEGIES: dict[str, Strategy] = {"sequential": sequential.phases, "dpr": dpr.phases}
