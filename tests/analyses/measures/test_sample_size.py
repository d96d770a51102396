"""Copies, the number of slots and the order of rows must not pass for homogeneity."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr

import slotlens
from slotlens.analyses.measures.catalogue import all_measures
from slotlens.analyses.measures.homogeneity import analyse_homogeneity
from slotlens.analyses.measures.neighbours import NeighbourMeasures
from slotlens.analyses.measures.sample_size import analyse_purity_against_n, drop_small_samples
from slotlens.analyses.measures.slow_modes import analyse_slow_modes
from slotlens.measures.intervals import half_sample_margin
from tests.support import Cloud, make_context, make_pool, pick, read_metrics, run


def labelled(rng, images, types=40):
    """Slots (images * 3, 8) that lie near their type's code, and their table."""
    kind = rng.integers(types, size=3 * images)
    slots = np.random.default_rng(7).normal(size=(types, 8))[kind] + 0.2 * rng.normal(size=(len(kind), 8))
    index = np.arange(len(kind))
    columns = {"image": index // 3, "object": index % 3 + 1, "shape": [f"s{code % 4}" for code in kind]}
    return slots, pd.DataFrame(columns | {"colour": [f"c{code // 4}" for code in kind]})


def import_slots(slots, table, pair="E0/T0", *options):
    np.save("slots.npy", slots)
    table.to_csv("labels.csv", index=False)
    assert run("import", "slots.npy", "--labels", "labels.csv", "--task-pair", pair, *options) == 0


def measured(*options):
    assert run("report", "--no-figures", "--no-explorer", "-k", 5, *options) == 0
    return read_metrics(Path("report"))


def test_purity_without_copies_equals_brute_force_and_is_at_chance_for_random_slots(tmp_path, rng):
    before = Cloud(rng.normal(size=(600, 8)), {"shape": rng.integers(4, size=600)})
    after = before._replace(slots=before.slots + 0.01 * rng.normal(size=(600, 8)))
    metrics = analyse_homogeneity(make_context(tmp_path, {"E0/T0": before, "E0/T1": after}, k=3))["metrics"]
    purity = metrics.query("metric == 'purity' and task_pair == 'all' and by == 'shape'").set_index("variant")["value"]
    slots, shape, objects = (
        np.vstack([before.slots, after.slots]),
        np.tile(before.factors["shape"], 2),
        np.r_[:600, :600],
    )
    nearest = np.where(objects[:, None] == objects, np.inf, cdist(slots, slots, "cosine")).argsort(axis=1)[:, :3]
    assert purity["no_copies"] == pytest.approx((shape[nearest] == shape[:, None]).mean(), abs=1e-3)
    assert purity["no_copies"] == pytest.approx(purity["no_copies_chance"], abs=0.04)
    assert purity["paper"] == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("dropped", [[], ["object"]])
def test_a_report_headlines_purity_without_copies_even_where_objects_have_no_numbers(here, rng, dropped):
    table = labelled(rng, 100)[1].drop(columns=dropped)
    slots = rng.normal(size=(300, 8))
    for pair in ("E0/T0", "E0/T1"):
        import_slots(slots + 0.01 * rng.normal(size=slots.shape), table, pair)
    pooled = measured().query("metric == 'purity' and task_pair == 'all' and by == 'shape'")
    assert (
        pick(pooled, variant="paper") > 0.35 > max(pick(pooled, variant=name) for name in ("no_copies", "other_images"))
    )
    assert (
        f"Purity at T0 is {pick(pooled, variant='each_task_once_other_images'):.3f} ["
        in Path("report/index.html").read_text()
    )


def test_the_same_slots_at_two_sample_sizes_are_compared_at_the_smaller(here, rng):
    slots, table = labelled(rng, 400, types=120)
    import_slots(slots, table, "E0/T0", "--name", "many")
    import_slots(slots[:150], table[:150], "E0/T0", "--name", "few")
    pooled = measured().query("metric == 'purity' and task_pair == 'all' and by == 'colour'")
    value = pooled.set_index(["variant", "model"])["value"]
    assert value["paper", "many"] - value["paper", "few"] > 0.4
    samples = (table["image"].isin(rng.permutation(400)[:50]) for _ in range(20))
    typical = np.mean([slotlens.purity(slots[rows], table["colour"][rows], 5).mean() for rows in samples])
    low, high = (pick(pooled, end, variant="no_copies_equal_n", model="many") for end in ("low", "high"))
    assert low < typical < high < 0.5
    assert value["no_copies_equal_n", "few"] == value["paper", "few"]
    assert set(pooled.query("variant == 'no_copies_equal_n'")["n"]) == {150}
    assert "compared at n = 150 slots" in Path("report/index.html").read_text()
    shown = pd.read_csv("report/tables/purity.csv").query("By == 'Colour' and Model == 'many'")
    assert shown["Purity"].item().startswith(f"{value['other_images_equal_n', 'many']:.3f} [")


def test_each_point_of_purity_against_n_is_the_purity_of_that_many_slots(tmp_path, rng):
    slots, table = labelled(rng, 200)
    context = make_context(tmp_path, {"E0/T0": Cloud(slots, {"colour": pd.factorize(table["colour"])[0]})})
    curve = analyse_purity_against_n(context)["purity_against_n"].query("by == 'colour'")
    assert curve["n"].tolist() == [75, 150, 300]
    assert curve["value"].is_monotonic_increasing
    for count, value in zip(curve["n"], curve["value"], strict=True):
        part = context.pool.subsample(count)
        assert part.rows["image"].nunique() == count // 3
        assert value == pytest.approx(slotlens.purity(part.slots, part.rows["colour"], 10, images=part.units).mean())


def test_intervals_from_one_deep_search_equal_those_from_a_new_search_in_each_half(rng):
    clouds = {f"E{task}/T0": Cloud(rng.normal(size=(150, 6)), {"shape": rng.integers(3, size=150)}) for task in (0, 1)}
    pool = make_pool(clouds)

    def literal(half):
        part = pool.take(half)
        similarity = slotlens.inter_task_similarity(part.slots, part.groups, 3)
        return np.array([similarity.mean(), slotlens.purity(part.slots, part.rows["shape"], 3).mean()])

    means = NeighbourMeasures(pool, [6], has_intervals=True).means
    margins = [means[key].margins[0, 0] for key in (("inter_task_similarity", "task_pair"), ("purity", "shape"))]
    np.testing.assert_allclose(margins, half_sample_margin(literal, pool.images, pool.tasks), rtol=0.01)


@pytest.mark.slow
def test_every_control_of_the_shipped_checkpoints_has_an_interval_around_its_value(report):
    metrics = read_metrics(report).dropna(subset="value")
    measures = ["purity", "inter_task_similarity", "slow_mode_rho", "paired_cosine", "cka", "probe_accuracy"]
    controls = metrics[
        metrics["metric"].isin(measures)
        & ~metrics["variant"].str.endswith(("chance", "images_ceiling"))
        & (metrics["n"] > 50)
    ]
    assert {"pixels", "untrained", "shuffled", "noise_ceiling", "one_factor", "refit"} < set(controls["variant"])
    assert ((controls["low"] <= controls["value"]) & (controls["value"] <= controls["high"])).all()


def test_a_value_from_a_handful_of_slots_is_empty_and_the_report_says_why(here, rng, capsys):
    slots, table = labelled(rng, 40)
    import_slots(slots, table.assign(iou=np.where(np.arange(120) < 8, 0.9, 0.1)))
    scant = measured().query("metric == 'purity' and variant == 'well_matched' and task_pair == 'all'")
    assert set(scant["n"]) == {8}
    assert scant[["value", "low", "high"]].isna().all(axis=None)
    assert "fewer than 10 slots" not in capsys.readouterr().err  # it is only a control

    _, [note] = drop_small_samples(scant.assign(variant="paper", value=0.5), all_measures())
    assert "fewer than 10 slots, and are left empty (Purity)." in note


@pytest.mark.parametrize("brief", [False, True])
def test_rho_of_the_last_iteration_equals_scipys(tmp_path, rng, brief):
    cloud = Cloud(rng.normal(size=(30, 4)), {"shape": np.arange(30) % 2}, rng.random((30, 3, 6)).cumsum(axis=0) / 30)
    metrics = analyse_slow_modes(replace(make_context(tmp_path, {"E0/T0": cloud}), brief=brief))["metrics"]
    expected = spearmanr(cloud.gates[::2, -1], cloud.gates[1::2, -1], axis=1)[0][:15, 15:].mean()
    assert pick(metrics, variant="last_iteration", task_pair="all", by="different_factors") == pytest.approx(expected)


@pytest.mark.parametrize("dropped", [[], ["object"]])
def test_task_pairs_whose_factors_contradict_their_numbers_are_not_paired(here, rng, capsys, dropped):
    slots, table = labelled(rng, 40)
    order = (3 * rng.permutation(40)[:, None] + np.arange(3)).ravel()
    import_slots(slots, table.drop(columns=dropped))
    import_slots(slots[order], table.iloc[order].assign(image=table["image"].to_numpy()).drop(columns=dropped), "E0/T1")
    metrics = measured()
    assert not {"paired_cosine", "probe_accuracy"} & set(metrics["metric"])
    assert not {"no_copies", "procrustes"} & set(metrics["variant"])
    assert "do not number the same images" in capsys.readouterr().err


@pytest.mark.parametrize("seed", range(2))
def test_no_value_depends_on_row_order_label_names_or_the_numbers_of_objects_and_images(here, seed):
    rng = np.random.default_rng(seed)
    slots, table = labelled(rng, 40, types=12)
    gates, order = rng.random((120, 2, 8)), rng.permutation(120)
    renamed = table.assign(
        image=10 * table["image"] + 4,
        object=rng.permuted(table["object"].to_numpy().reshape(-1, 3), axis=1).ravel(),
        shape=table["shape"].map({"s0": "z", "s1": "b", "s2": "y", "s3": "a"}),
    )
    reports = []
    for store, labels, rows in (("plain", table, np.arange(120)), ("changed", renamed, order)):
        for pair, moved in (("E0/T0", slots), ("E0/T1", np.tanh(slots))):
            np.save("gates.npy", gates[rows])
            import_slots(
                moved[rows],
                labels.iloc[rows],
                pair,
                "--store",
                store,
                "--gates",
                "gates.npy",
                "--gate-convention",
                "new",
                "--row-order",
                "table",
            )
        reports.append(measured("--store", store))
    assert {"probe_accuracy", "slow_mode_rho", "mutual_knn"} < set(reports[0].dropna(subset="value")["metric"])
    pd.testing.assert_frame_equal(*reports, atol=1e-6)


def test_a_k_that_barred_neighbours_put_out_of_reach_is_empty_and_spoils_no_smaller_k(rng):
    slots = {pair: rng.normal(size=(12, 5)) for pair in ("E0/T0", "E1/T0")}
    pool = make_pool({pair: Cloud(values, {}) for pair, values in slots.items()})
    measures = NeighbourMeasures(pool, [2, 9, 10], keys=np.arange(24) // 3, has_intervals=True)
    means = {row.k: row.value for row in measures.within_task_rows("within_task") if row.task_pair == "E0/T0"}
    unit = slots["E0/T0"] / np.linalg.norm(slots["E0/T0"], axis=1, keepdims=True)
    others = np.sort((unit @ unit.T)[np.arange(12)[:, None] // 3 != np.arange(12) // 3].reshape(12, 9))
    assert means == pytest.approx({2: others[:, -2:].mean(), 9: others.mean(), 10: np.nan}, nan_ok=True, abs=1e-6)
