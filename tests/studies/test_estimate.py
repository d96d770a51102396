"""A dry run's estimate, on a clock that the test controls."""

import re
from itertools import count
from types import SimpleNamespace

from slotlens.models.backbones.feature_cache import FeatureCache
from slotlens.studies import estimate
from slotlens.studies.grid import build_grid
from slotlens.studies.run import StudyPaths
from slotlens.studies.study import load_study


def test_features_that_are_cached_once_do_not_count_in_every_step(tiny_compslot, here, monkeypatch):
    monkeypatch.setenv("SLOTLENS_CACHE", str(here / "cache"))
    seconds, written, write = count(), [], FeatureCache._write
    monkeypatch.setattr(FeatureCache, "_write", lambda *arguments: written.append(write(*arguments)))
    monkeypatch.setattr(estimate, "time", SimpleNamespace(perf_counter=lambda: next(seconds) + 3600 * len(written)))
    (here / "mine.toml").write_text('strategies = ["concepts"]\nscales.quick.recipe = "compslot-quick"')
    study = load_study("mine.toml", "quick", [0], [tiny_compslot, "concepts.batch_size=2", "concepts.epochs=1"])
    paths = StudyPaths.choose(study, here / "out", here / "work", None)

    lines = estimate.describe_work(build_grid(study, paths.out, paths.work), workers=1, threads=1)

    stages = re.findall(r"(.+?) +(\d+) steps", "\n".join(lines))
    assert len(written) > 2
    assert len(stages) == 3
    assert [duration.strip() for duration, _ in stages] == [f"{steps} s" for _, steps in stages]


def test_arms_that_differ_in_their_learners_settings_are_timed_apart(tiny_compslot, here, monkeypatch):
    monkeypatch.setattr(estimate, "_time_step", lambda job: job.recipe.backbone.tuned_blocks)
    arms = [f'[[arms]]\nname = "{blocks} blocks"\nset.backbone.tuned_blocks = {blocks}' for blocks in (1, 2)]
    (here / "mine.toml").write_text(
        "\n".join(['strategies = ["plain"]', 'scales.quick.recipe = "compslot-quick"', *arms])
    )
    study = load_study("mine.toml", "quick", [0], [tiny_compslot, "learner=adam-adapter"])
    paths = StudyPaths.choose(study, here / "out", here / "work", None)

    lines = estimate.describe_work(build_grid(study, paths.out, paths.work), workers=1, threads=1)

    stages = re.findall(r"(\d+) s +([1-9]\d*) steps +(\d) blocks", "\n".join(lines))
    assert {blocks for _, _, blocks in stages} == {"1", "2"}
    assert all(int(seconds) == int(steps) * int(blocks) for seconds, steps, blocks in stages)
