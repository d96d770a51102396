"""Experience Replay: half of each batch is the current task's, and half comes from the buffer."""

from slotlens.training.loop import Objective
from slotlens.training.objectives import whole_model
from slotlens.training.phase import Phase, Situation
from slotlens.training.replay import buffer_needs, buffers
from slotlens.training.strategies.sequential import task_pace


def learn_with_buffer(situation: Situation) -> Objective:
    old = buffers(situation)
    return whole_model(situation, [situation.training_images(situation.task), *old], replayed=sum(map(len, old)))


# As many steps as sequential training: Table 20's 50 epochs of half batches are its 100 of whole ones.
PHASES = (Phase("er", "task", learn_with_buffer, task_pace, ("replay.buffer", "replay.images"), buffer_needs),)
