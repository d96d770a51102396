"""The continual strategies. A checkpoint that several of them share is named after the first one here."""

from slotlens.training.phase import Strategy
from slotlens.training.strategies import dpr, drwt, er, ewc, gr, joint, lwf, pr, sequential

STRATEGIES: dict[str, Strategy] = {
    "sequential": sequential.PHASES,
    "joint": joint.PHASES,
    "dpr": dpr.PHASES,
    "pr": pr.PHASES,
    "drwt": drwt.PHASES,
    "er": er.PHASES,
    "gr": gr.PHASES,
    "lwf": lwf.PHASES,
    "ewc": ewc.PHASES,
    "lwf+dpr": (*lwf.PHASES, dpr.DECODER_REPLAY),
    "ewc+dpr": (*ewc.PHASES, dpr.DECODER_REPLAY),
}
