"""Probes, DCI and the variance share, on slots whose answer is known."""

import numpy as np
import pytest
from scipy.stats import special_ortho_group

from slotlens.analyses.measures.catalogue import MEASURES, analysis_of
from slotlens.analyses.measures.probes import held_out_score
from slotlens.analyses.splits import Split
from slotlens.measures.arrays import BLOCK_CELLS
from slotlens.measures.probes import in_blocks
from tests.analyses.made_up import aligned_cloud
from tests.support import Cloud, make_context, make_pool, pick

pytestmark = pytest.mark.usefixtures("here")
COUNT = 900


@pytest.fixture
def aligned(rng):
    return aligned_cloud(rng, COUNT)


def measured(folder, name, cloud, **options):
    tables = analysis_of(name, MEASURES[name]).run(make_context(folder, {"E0/T0": cloud}, **options))
    return tables["metrics"].query("task_pair == 'E0/T0'"), " ".join(tables["left_out"]["reason"])


@pytest.mark.parametrize("is_rotated", [False, True])
def test_dci_tells_axes_from_a_rotation_while_the_linear_probe_reads_both(tmp_path, rng, aligned, is_rotated):
    slots = aligned.slots + np.r_[0, 0, 0, [1] * 5] * rng.normal(size=(COUNT, 8))
    aligned = aligned._replace(slots=slots @ special_ortho_group.rvs(8, random_state=0) if is_rotated else slots)
    metrics, _ = measured(tmp_path / "dci", "dci_disentanglement", aligned)
    value = pick(metrics, metric="dci_disentanglement", variant="plain")
    assert value < 0.6 if is_rotated else value > 0.9
    assert pick(metrics, metric="dci_disentanglement", variant="rotated") < 0.6
    assert is_rotated or pick(metrics, metric="dci_informativeness", variant="plain") > 0.95
    for name in ("dci_disentanglement", "dci_completeness"):
        assert pick(metrics, metric=name, variant="shuffled") < 0.05
    for name in ("probe_accuracy", "probe_r2"):
        metrics, _ = measured(tmp_path / name, name, aligned)
        assert metrics.query("variant == 'linear'")["value"].min() > 0.95


def test_only_the_mlp_reads_xor_and_the_untrained_network_gets_both_probes(tmp_path, rng):
    bits = rng.integers(2, size=(COUNT, 2))
    cloud = Cloud(np.c_[bits, np.zeros((COUNT, 6))] + 0.1 * rng.normal(size=(COUNT, 8)), {"xor": bits.sum(axis=1) % 2})
    noise = cloud._replace(slots=rng.normal(size=(COUNT, 8)))
    metrics, _ = measured(tmp_path, "probe_accuracy", cloud, controls={"untrained": {"E0/T0": noise}})
    values = metrics.set_index("variant")["value"]
    assert values.pop("mlp") > 0.95
    assert values.to_dict() == pytest.approx(
        dict.fromkeys(["linear", "chance", "untrained_linear", "untrained_mlp"], 0.5), abs=0.12
    )
    assert (metrics["low"] <= metrics["value"]).all()
    assert set(metrics["n"]) == {COUNT // 2}


@pytest.mark.parametrize(
    ("name", "chance"),
    [("probe_accuracy", 1 / 3), ("probe_r2", 0), ("variance_share", 0), ("dci_informativeness", 2 / 9)],
)
def test_shuffled_labels_are_at_chance(tmp_path, rng, aligned, name, chance):
    metrics, _ = measured(tmp_path, name, aligned._replace(slots=rng.permutation(aligned.slots)))
    values = metrics.loc[metrics["metric"] == name, "value"]
    assert len(values) > 1
    np.testing.assert_allclose(values, chance, atol=0.08)


def test_variance_share_gives_each_factor_its_part(tmp_path, aligned):
    metrics, _ = measured(tmp_path, "variance_share", aligned)
    for by, variance in (("shape", 2 / 3), ("color", 2 / 3), ("x", 3 / 4)):
        assert pick(metrics, variant="plain", by=by) == pytest.approx(variance / (25 / 12), abs=0.04)


@pytest.mark.parametrize("name", ["probe_accuracy", "dci_completeness", "variance_share"])
def test_a_factor_with_one_value_is_left_out_and_a_rare_value_works(tmp_path, rng, name):
    factors = {"same": np.zeros(90, dtype=int), "rare": np.r_[2, np.arange(89) % 2], "once": np.r_[1, [0] * 89]}
    metrics, reasons = measured(tmp_path, name, Cloud(rng.normal(size=(90, 4)) + 9 * factors["rare"][:, None], factors))
    assert "same has only one value" in reasons
    assert "same" not in set(metrics["by"])
    assert metrics.query("variant in ('plain', 'linear', 'mlp') and by != 'once'")["value"].gt(0).all()


def test_a_split_keeps_images_whole_and_is_the_same_at_each_checkpoint(aligned):
    split = Split.of(make_pool({"E0/T0": aligned, "E0/T1": aligned}))
    for mask in (split.is_test, *split.halves):
        by_image = mask.reshape(2, -1, 3)
        assert (by_image == by_image[:1, :, :1]).all()
        assert mask.mean() == 0.5


def test_a_model_of_many_labels_is_given_few_rows_at_a_time_and_scored_on_the_test_rows(rng):
    labels = rng.permutation(20_000)
    is_right, is_test, half = rng.random((3, len(labels))) < 0.5
    sizes = []

    def predict(slots):
        sizes.append(len(slots))
        return slots[:, 0]

    slots = np.where(is_right, labels, -1)[:, None]
    score = held_out_score(in_blocks(predict, labels), slots, labels, Split(is_test, [half]))
    assert (score.value, score.n) == (is_right[is_test].mean(), is_test.sum())
    assert score.differences == [is_right[is_test & half].mean() - is_right[is_test & ~half].mean()]
    assert max(sizes) * len(labels) <= BLOCK_CELLS
