"""The manual's tables of results, from the values that `slotlens reproduce` keeps in `reports/`.

Each function returns a header and rows. A score is a mean over all of a study's seeds.
"""

from pathlib import Path

import pandas as pd

from slotlens.studies.claims.claim import Quantity
from slotlens.studies.claims.evidence import Evidence, open_evidence

ROOT = Path(__file__).parent.parent
LEARNED = Quantity(task_pair="E0/T0")
AFTER_T1 = Quantity(task_pair="E0/T1")
AFTER_DPR = Quantity(task_pair="E0/T1", strategy="dpr")
MODEL_NAMES = {
    "slot-attention": "Slot Attention",
    "learned-queries": "Learned queries",
    "bo-qsa": "BO-QSA",
    "residual": "Residual update",
    "slot-mlp": "SlotMLP",
    "no-gru": "No GRU",
    "monet": "MONet",
}

Table = tuple[list[str], list[list[str]]]


def recipe_scores() -> Table:
    rows = []
    for recipe, scale in (("tetrominoes", "clean"), ("tetrominoes-plain", "plain")):
        evidence = _evidence("forgetting", scale)
        learned = evidence.by_seed(LEARNED)
        fg_ari = [_mean(evidence, quantity) for quantity in (LEARNED, AFTER_T1, AFTER_DPR)]
        msc = [_mean(evidence, quantity, metric="msc") for quantity in (LEARNED, AFTER_DPR)]
        rows.append([f"`{recipe}`", str(len(learned)), *fg_ari, *msc, f"{learned.min():.3f}"])
    header = ["Recipe", "Seeds", "FG-ARI", "After T1", "After DPR", "mSC", "After DPR", "Lowest seed's FG-ARI"]
    return header, rows


def rival_scores() -> Table:
    evidence = _evidence("models", "plain")
    rows = [
        [name, *(_mean(evidence, quantity, arm=arm) for quantity in (LEARNED, AFTER_T1, AFTER_DPR))]
        for arm, name in MODEL_NAMES.items()
    ]
    return ["FG-ARI", "E0/T0", "E0/T1", "E0/T1, DPR"], rows


def dinosaur_scores() -> Table:
    variants = {"Trained": "paper", "Untrained": "untrained", "Fixed blocks": "blocks", "k-means": "kmeans"}
    rows = []
    for study, images in (("pasted", "250 pasted scenes"), ("photographs-whole", "120 photographs")):
        evidence = _evidence(study, "quick")
        means = [_mean(evidence, LEARNED, metric="mbo_i", variant=variant) for variant in variants.values()]
        rows.append([images, *means])
    return ["mBO-i, held out", *variants], rows


def compslot_gains() -> Table:
    """Set each learner's gains in AA side by side, copied from the tables of the CompSLOT study's report."""
    baselines = {row["Learner"]: row for row in _compslot_table("learners") if row["Strategy"] == "plain"}
    gains = {(row["Learner"], row["Difference"]): row["AA"] for row in _compslot_table("gains")}
    teachers = dict.fromkeys(teacher for _, teacher in gains)
    rows = [
        [learner, baseline["Seeds"], baseline["AA"], *(gains.get((learner, teacher), "") for teacher in teachers)]
        for learner, baseline in baselines.items()
    ]
    return ["Learner", "Seeds", "AA without L_a", *teachers], rows


def _evidence(study: str, scale: str) -> Evidence:
    return open_evidence(ROOT / f"analyses/{study}.toml", scale, ROOT / f"reports/{study}-{scale}")


def _mean(evidence: Evidence, quantity: Quantity, **changes: str) -> str:
    mean = evidence.by_seed(quantity.updated(Quantity(**changes))).mean(skipna=False)
    if pd.isna(mean):
        raise ValueError(f"A seed has no value for {quantity} with {changes}.")
    return f"{mean:.3f}"


def _compslot_table(name: str) -> list[dict[str, str]]:
    lines = (ROOT / f"reports/compslot/tables/{name}.md").read_text(encoding="utf-8").splitlines()
    header, _, *rows = (line[2:-2].split(" | ") for line in lines if line.startswith("|"))
    return [dict(zip(header, row, strict=True)) for row in rows]
