import math

import pytest
import torch
from torch import nn

import slotlens
from slotlens import SlotlensError


class Slots(nn.Module):
    """A stranger's slot module, whose GRU input is wider than its state."""

    def __init__(self, wrap=lambda slots: slots, cell=nn.GRUCell):
        super().__init__()
        self.gru, self.wrap = cell(7, 5), wrap

    def forward(self, inputs):
        self.states = [torch.full((len(inputs) * 3, 5), 2.0)]
        for _ in range(2):
            self.states.append(self.gru(hx=self.states[-1], input=inputs.flatten(0, 1)))
        self.result = (self.states[-1] + 10).unflatten(0, (-1, 3))
        return self.wrap(self.result)


def hook_count(model):
    return sum(len(module._forward_hooks) + len(module._forward_pre_hooks) for module in model.modules())


@pytest.mark.parametrize(("bias", "z"), [(30.0, 0.0), (-30.0, 1.0), (math.log(3), 0.25)])
def test_a_forced_gate_bias_shows_that_z_is_the_share_of_the_new_candidate(bias, z):
    model = Slots()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.zero_()
        model.gru.bias_ih[5:10] = bias
    with slotlens.record(model) as recording:
        model(torch.randn(4, 3, 7))
    # With zero weights the candidate is 0, so what remains of the state shows the share that the candidate got.
    torch.testing.assert_close(model.states[1], (1 - z) * model.states[0])
    torch.testing.assert_close(recording.update_gate, torch.full((4, 3, 2, 5), z))


def test_gates_of_each_iteration_and_slot_solve_equation_3():
    model, inputs = Slots(), torch.randn(4, 3, 7)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter[10:] = 0
    with slotlens.record(model) as recording:
        model(inputs)
    expected = torch.stack(
        [1 - after / before for before, after in zip(model.states, model.states[1:], strict=False)], 1
    )
    torch.testing.assert_close(recording.update_gate, expected.detach().unflatten(0, (4, 3)))


def test_very_slow_dimensions_keep_their_order():
    model = Slots()
    with torch.no_grad():
        model.gru.bias_ih[5:10] = torch.tensor([30.0, 40, 50, 60, 70])
    with slotlens.record(model) as recording:
        model(torch.randn(1, 3, 7))
    assert (recording.update_gate.diff(dim=-1) < 0).all()


@pytest.mark.parametrize("wrap", [lambda s: s, lambda s: (s[..., :2], s), lambda s: {"other": s * 2, "slots": s}])
def test_slots_are_the_modules_output_over_all_calls(wrap):
    model, results = nn.Sequential(Slots(wrap)), []
    with slotlens.record(model) as recording:
        for count in (2, 1):
            model(torch.randn(count, 3, 7))
            results.append(model[0].result)
    assert torch.equal(recording.slots, torch.cat(results))
    assert not recording.slots.requires_grad
    assert hook_count(model) == 0


def test_hooks_go_after_an_exception():
    model = Slots()
    with pytest.raises(RuntimeError), slotlens.record(model):
        model(torch.randn(1, 3, 99))
    assert hook_count(model) == 0


def test_a_cell_that_is_no_gru_is_caught():
    class Reversed(nn.GRUCell):
        def forward(self, input, hx):
            return super().forward(input, hx).flip(1) - 1

    model = Slots(cell=Reversed)
    with pytest.raises(SlotlensError, match="standard GRU"), slotlens.record(model):
        model(torch.randn(1, 3, 7))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (nn.Linear(7, 7), r"no nn\.GRUCell"),
        (nn.Sequential(Slots(), Slots()), r"several GRU cells: 0\.gru, 1\.gru"),
        (Slots(lambda slots: (slots, slots)), "Cannot tell which output"),
    ],
)
def test_an_unclear_model_is_refused(model, message):
    with pytest.raises(SlotlensError, match=message), slotlens.record(model):
        model(torch.randn(1, 3, 7))


def test_an_empty_recording_says_why():
    model = Slots()
    with slotlens.record(model) as recording:
        model.forward(torch.randn(1, 3, 7))
    with pytest.raises(SlotlensError, match="never ran"):
        _ = recording.slots
