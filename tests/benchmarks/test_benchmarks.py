"""Each benchmark's two sides do the same work. Nothing here is timed."""

import numpy as np
import pytest

from benchmarks import commands, measures, timing
from benchmarks.extraction import extraction
from benchmarks.training import training_step
from slotlens.measures.search.neighbours import best_backend

CUDA = "runtime.device=cuda"


def test_a_benchmark_takes_turns_and_reports_medians_without_the_warm_up(monkeypatch):
    clock, turns = [0], []
    monkeypatch.setattr(timing, "perf_counter", lambda: clock[0])

    def work(name, seconds):
        def spend():
            turns.append(name)
            clock[0] += seconds.pop(0)

        return spend

    row = timing.Benchmark(work("slow", [99, 6, 50, 8]), work("fast", [99, 2, 1, 3]), rounds=3).run()
    assert row == {"speedup": 4, "baseline_seconds": 8, "our_seconds": 2, "rounds": 3}
    assert turns == ["slow", "fast"] * 4


@pytest.mark.parametrize("replay", [False, True])
@pytest.mark.parametrize(
    ("settings", "tolerance"),
    [
        (["runtime.precision=float32", "runtime.chunk=1"], 1e-4),
        pytest.param(["runtime.precision=bfloat16"], 1e-2, marks=pytest.mark.slow),
        pytest.param([CUDA], 2e-2, marks=pytest.mark.gpu),
        pytest.param([CUDA, "runtime.compile=true"], 5e-2, marks=pytest.mark.gpu),
    ],
)
def test_training_follows_the_plain_network_step_for_step(settings, tolerance, replay):
    sides = training_step("optimiser.batch_size=2", *settings, replay=replay)
    plain, ours = np.array([(sides.baseline(), sides.ours()) for _ in range(3)]).T
    np.testing.assert_allclose(ours, plain, rtol=tolerance)
    assert abs(plain[-1] / plain[0] - 1) > 2 * tolerance


def homogeneity_on_the_gpu():
    if best_backend() != "faiss-gpu":
        pytest.skip("FAISS has no GPU")
    return measures.homogeneity(600, 20, "faiss-gpu")


@pytest.mark.parametrize(
    ("build", "tolerance"),
    [
        (lambda: measures.segmentation(40), 1e-12),
        # Three of these slots have two nearest neighbours whose cosines float32 cannot tell apart.
        (lambda: measures.homogeneity(600, 20), 3.5 / 600),
        (lambda: measures.slow_modes(500), 1e-12),  # whole images give a few more
        pytest.param(homogeneity_on_the_gpu, 3.5 / 600, marks=pytest.mark.gpu),
    ],
)
def test_the_measures_equal_those_of_scikit_learn_and_scipy(build, tolerance):
    sides = build()
    np.testing.assert_allclose(sides.ours(), sides.baseline(), atol=tolerance, rtol=0)


def test_extraction_stores_the_slots_of_the_bare_forward_pass(tmp_path):
    sides = extraction(tmp_path, 10)
    np.testing.assert_array_equal(sides.ours(), sides.baseline())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "size", "written"),
    [
        (commands.main_job, {"images": 30, "rounds": 1}, "*/redrawn/figures/homogeneity.pdf"),
        (commands.coco_extraction, {"images": 4}, "slots/*/untrained.scores.parquet"),
        (commands.square_extraction, {"images": 3}, "slots/*/untrained.scores.parquet"),
        (commands.user_model, {"images": 8}, "recorded/*/manifest.json"),
        (commands.tracking, {"checkpoints": 2, "images": 8}, "tracked.csv"),
        (commands.imported_measures, {"images": 30, "width": 8, "factors": 2}, "report/figures/probe_r2.csv"),
        (commands.plain_training, {"steps": 2, "rounds": 1}, "*/runs/*/T1.pt"),
    ],
)
def test_a_timed_command_does_its_work(tmp_path, task, size, written):
    task(tmp_path, **size)
    assert len(list(tmp_path.glob(written))) == 1


@pytest.mark.slow
def test_the_embedding_keeps_as_many_neighbours_as_that_of_scikit_learn():
    sides = measures.embedding(1200)
    recall = sides.extra_metrics(sides.baseline(), sides.ours())
    assert recall["our_recall"] > recall["baseline_recall"] - 0.02 > 0.5
