import platform
import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from slotlens.models.runtime import Runtime, RuntimeSettings
from slotlens.training.checkpoint import initial_model
from slotlens.training.loop import Batch, Loop, Objective
from slotlens.training.objectives import decoder_only, whole_model
from slotlens.training.optimisers import Budget, EpochSettings, OptimiserSettings
from slotlens.training.phase import PhaseContext
from slotlens.training.recipe import Schedule
from slotlens.training.strategies.sequential import learn_task
from tests.support import program, tiny_recipe

CPU = Runtime(torch.device("cpu"), "float32", chunk=100)


def gradient(recipe, runtime, channels_last=True):
    """Return the gradient of the first batch, as one vector."""
    model = runtime.to_device(initial_model(recipe, 0)) if channels_last else initial_model(recipe, 0)
    objective = learn_task(PhaseContext(recipe, runtime, 0, 0, model, []))
    batch = next(Loop(objective, Budget(1, 1), recipe.optimiser, CPU, 0).batches())
    batch = Batch(batch.indices.to(runtime.device), batch.noise.to(runtime.device))
    Loop(objective, Budget(1, 1), recipe.optimiser, runtime, 0).accumulate_gradients(batch)
    return torch.cat([parameter.grad.flatten().cpu() for parameter in model.parameters()])


@pytest.mark.parametrize("name", ["tetrominoes-quick", "tetrominoes-paper"])
def test_uneven_chunks_and_channels_last_leave_the_gradient_as_it_was(name):
    recipe = tiny_recipe("optimiser.batch_size=5", "data.size=32", name=name)
    plain, tuned = gradient(recipe, CPU, channels_last=False), gradient(recipe, replace(CPU, chunk=2))
    assert (tuned - plain).norm() < 1e-4 * plain.norm()


def test_bfloat16_gives_nearly_the_float32_gradient():
    recipe = tiny_recipe("optimiser.batch_size=4")
    exact, rounded = gradient(recipe, CPU), gradient(recipe, replace(CPU, precision="bfloat16"))
    assert not torch.equal(exact, rounded)
    assert F.cosine_similarity(exact, rounded, dim=0) > 0.99


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_cuda_gives_the_cpu_gradient(precision):
    on_gpu = gradient(tiny_recipe(), Runtime(torch.device("cuda"), precision, 100))
    assert F.cosine_similarity(gradient(tiny_recipe(), CPU), on_gpu, dim=0) > 0.99


class HostReads(TorchDispatchMode):
    """Records each operation that would make a GPU wait for the host: its result's value or shape is read there."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        is_indexing = operation is torch.ops.aten.index.Tensor
        by_mask = is_indexing and any(index is not None and index.dtype == torch.bool for index in arguments[1])
        reads = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operation.tags)
        if by_mask or (reads and not is_indexing):
            self.operations.append(str(operation))
        return operation(*arguments, **(keywords or {}))


def steps_of(*assignments, build=whole_model):
    recipe = tiny_recipe(*assignments)
    runtime = Runtime.choose(recipe.runtime, recipe.data.size)
    context = PhaseContext(recipe, runtime, 0, 0, runtime.to_device(initial_model(recipe, 0)), [])
    return Loop(build(context, [context.training_images(0)]), Budget(6, 1e-3), recipe.optimiser, runtime, 0).run()


STEPS = [
    ("model.name=slot-attention", whole_model),
    ("model.name=slot-attention", decoder_only),
    ("model.name=monet", whole_model),
    ("model.name=vae", whole_model),
    ("optimiser.muon=0.2", whole_model),
]


@pytest.mark.parametrize(("setting", "build"), STEPS)
def test_a_step_reads_no_value_on_the_host(setting, build):
    steps = steps_of(setting, build=build)
    with HostReads() as reads:
        losses = next(steps)
        assert reads.operations == []
        next(iter(losses.values())).item()
    assert len(reads.operations) == 1


@pytest.mark.gpu
@pytest.mark.parametrize(("setting", "build"), STEPS)
def test_a_step_never_waits_for_the_gpu(setting, build):
    steps = steps_of(setting, "runtime.device=cuda", build=build)
    next(steps)
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = next(steps)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(loss.is_cuda for loss in losses.values())


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_compiled_steps_give_the_losses_of_plain_ones(device):
    program("g++")
    plain, compiled = (
        [sum(losses.values()).item() for losses in steps_of("model.slots.iterations=2", *settings)]
        for settings in ([f"runtime.device={device}"], [f"runtime.device={device}", "runtime.compile=true"])
    )
    np.testing.assert_allclose(compiled, plain, rtol=1e-2)


@pytest.mark.parametrize(("has_it", "expected"), [(True, "bfloat16"), (False, "float32")])
def test_bfloat16_is_chosen_only_where_the_hardware_has_it(monkeypatch, has_it, expected):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_it)
    assert Runtime.choose(RuntimeSettings(device="cpu"), 64) == Runtime(torch.device("cpu"), expected, chunk=8)


@pytest.mark.parametrize(("size", "expected"), [(32, 32), (35, 32), (48, 16), (96, 4), (224, 1), (1024, 1)])
def test_the_default_chunk_leaves_no_short_pass_of_a_usual_batch(size, expected):
    assert Runtime.choose(RuntimeSettings(device="cpu"), size).chunk == expected


def line_fit(schedule, replayed=0, **settings):
    weight, targets = torch.nn.Parameter(torch.zeros(3)), torch.arange(30.0).reshape(10, 3)
    objective = Objective(
        10, [weight], (2,), lambda batch: {"fit": (weight - targets[batch.indices]).square().mean()}, replayed
    )
    optimiser = OptimiserSettings(batch_size=4, **settings)
    return (
        Loop(objective, schedule.budget(lambda: 10, optimiser), optimiser, replace(CPU, chunk=3), seed=0),
        weight,
        targets,
    )


def test_the_loop_equals_adam_with_clipping_and_a_schedule_by_hand():
    settings = {"learning_rate": 0.1, "beta2": 0.9, "clip_norm": 12.0, "warm_up": 0.2, "decay": 0.4}
    loop, weight, targets = line_fit(Schedule(steps=10), **settings)
    expected = torch.nn.Parameter(torch.zeros(3))
    adam = torch.optim.Adam([expected], betas=(0.9, 0.9))
    for batch, share in zip(loop.batches(), [0.5, 1, 1, 1, 1, 1, 1, 0.75, 0.5, 0.25], strict=True):
        adam.zero_grad()
        (expected - targets[batch.indices]).square().mean().backward()
        expected.grad *= min(1, 12 / expected.grad.norm())
        adam.param_groups[0]["lr"] = 0.1 * share
        adam.step()
    assert len(list(loop.run())) == 10
    torch.testing.assert_close(weight, expected)


def test_a_phase_may_have_its_own_learning_rate():
    assert line_fit(Schedule(steps=10, learning_rate=0.5), learning_rate=0.1)[0].learning_rate(5) == 0.5


def test_each_epoch_visits_every_example_once_in_a_new_order_with_new_noise():
    batches = list(line_fit(Schedule(epochs=2))[0].batches())
    first, second = torch.cat([batch.indices for batch in batches]).reshape(2, 10).tolist()
    assert sorted(first) == sorted(second) == list(range(10))
    assert first != second
    assert len(torch.cat([batch.noise for batch in batches]).unique()) == 40


def test_mixed_batches_are_half_and_half_go_round_each_group_evenly_and_resume():
    loop = line_fit(Schedule(steps=21), replayed=3)[0]
    batches = torch.stack([batch.indices for batch in loop.batches()])
    assert batches[:, :2].flatten().bincount().tolist() == [6] * 7
    assert batches[:, 2:].flatten().bincount().tolist() == [0] * 7 + [14] * 3
    loop.step = 8
    assert torch.equal(torch.stack([batch.indices for batch in loop.batches()]), batches[8:])


def test_a_batch_whose_images_interact_is_never_chunked():
    recipe = tiny_recipe("model.name=vae")
    assert torch.equal(gradient(recipe, CPU), gradient(recipe, replace(CPU, chunk=2)))


@pytest.mark.parametrize("schedule", ["cosine", "drop"])
def test_whole_epochs_of_sgd_are_torchs_own_with_its_scheduler_and_a_group_at_a_scaled_rate(schedule):
    fit = EpochSettings(
        epochs=5, batch_size=4, learning_rate=0.1, weight_decay=0.01, schedule=schedule, full_batches=True
    )
    actual, expected = ([torch.nn.Parameter(torch.ones(())) for _ in range(2)] for _ in range(2))
    objective = Objective(
        10,
        actual,
        (0,),
        lambda batch: {"loss": (actual[0] + actual[1]) ** 2},
        scaled_parameters=actual[1:],
        lr_scale=0.1,
    )
    assert len(list(Loop(objective, Budget(1, 1), fit, CPU, 0).run())) == 10
    groups = [{"params": expected[:1]}, {"params": expected[1:], "lr": 0.01}]
    optimiser, schedulers = torch.optim.SGD(groups, 0.1, momentum=0.9, weight_decay=0.01), torch.optim.lr_scheduler
    scheduler = (
        schedulers.CosineAnnealingLR(optimiser, 5) if schedule == "cosine" else schedulers.MultiStepLR(optimiser, [4])
    )
    for _ in range(5):
        for _ in range(2):
            optimiser.zero_grad()
            ((expected[0] + expected[1]) ** 2).backward()
            optimiser.step()
        scheduler.step()
    torch.testing.assert_close(actual, expected)


def test_a_batchs_images_are_read_during_the_step_before_and_belong_to_it():
    weight, reads = torch.nn.Parameter(torch.ones(())), [threading.Event() for _ in range(3)]

    def read(indices, seed):
        next(event for event in reads if not event.is_set()).set()
        return np.array([*indices, seed % 1000])

    def losses(batch):
        assert batch.pixels.tolist() == [*batch.indices.tolist(), batch.seed % 1000]
        assert reads[min(loop.step + 1, 2)].wait(timeout=30)
        return {"loss": weight**2}

    objective, fit = (
        Objective(5, [weight], (0,), losses, mixes_images=True, load_pixels=read),
        EpochSettings(epochs=1, batch_size=2),
    )
    loop = Loop(objective, fit.budget(5), fit, CPU, 0)
    assert len(list(loop.run())) == 3


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="elsewhere only the calling thread flushes")
def test_every_thread_flushes_subnormals_in_a_step_and_none_afterwards():
    def subnormals():
        return int((torch.full((2**20,), 1e-30) * 1e-10).view(torch.int32).count_nonzero())

    def losses(batch):
        seen.append(subnormals())
        return {"loss": weight.sum()}

    weight, threads = torch.nn.Parameter(torch.ones(1)), torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        seen = [subnormals()]
        list(Loop(Objective(1, [weight], (1,), losses), Budget(1, 1), EpochSettings(epochs=2), CPU, 0).run())
        assert [*seen, subnormals()] == [2**20, 0, 0, 2**20]
    finally:
        torch.set_num_threads(threads)
