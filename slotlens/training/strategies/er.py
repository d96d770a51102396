"""Experience Replay: half of each batch is the current task's, and half comes from the buffer."""

from slotlens.training.loop import Objective
from slotlens.training.objectives import whole_model
from slotlens.training.phase import Phase, PhaseContext
from slotlens.training.replay import buffer_needs, buffers
from slotlens.training.strategies.sequential import task_budget


def learn_with_buffer(context: PhaseContext) -> Objective:
    old = buffers(context)
    return whole_model(context, [context.training_images(context.task), *old], replayed=sum(map(len, old)))


# As many steps as sequential training: Table 20's 50 epochs of half batches are its 100 of whole ones.
PHASE = Phase("er", "task", learn_with_buffer, task_budget, ("replay.buffer", "replay.images"), buffer_needs)
