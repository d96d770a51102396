"""A summary of a data set, from its first images."""

from itertools import islice
from pathlib import Path

from slotlens.data.gathering import visible_objects
from slotlens.data.labels import choose_factors
from slotlens.data.readers import data_format, read_records
from slotlens.errors import SlotlensError
from slotlens.inspection.facts import Facts, command, several
from slotlens.reports.text import span

SAMPLE = 200
SHOWN_VALUES = 12


def describe_data(path: Path) -> Facts:
    sizes, counts, objects, read = set(), [], [], 0
    for record in islice(read_records(path), SAMPLE):
        read += 1
        sizes.add("x".join(map(str, record.image.shape[:2])))
        visible = visible_objects(record.objects, record.mask)
        counts += [] if record.mask is None else [len(visible)]
        objects += list(visible.values())
    if not read:
        raise SlotlensError(f"{path} holds no images. Check that it was written whole.")
    names = dict.fromkeys(name for known in objects for name in known)
    factors = choose_factors(
        {name: [each[name] for each in objects if name in each] for name in names}, None, str(path)
    )
    lines = [
        f"{name}: {', '.join(map(str, values[:SHOWN_VALUES]))}{', ...' * (len(values) > SHOWN_VALUES)}"
        if (values := factor.values)
        else f"{name}: continuous"
        for name, (_, factor) in factors.items()
    ]
    extract = ["extract", "CKPT", "--model", "FILE.py:build", "--data", path, "--task-pair", "E0/T0"]
    return [
        ("Data", str(data_format(path))),
        ("Images", f"{read}" if read < SAMPLE else f"{SAMPLE} or more; the rest describes the first {SAMPLE}"),
        ("Size", ", ".join(sorted(sizes)) if len(sizes) < 4 else f"{len(sizes)} different ones"),
        ("Masks", f"{span(counts)} objects an image" if counts else "none"),
        *several("Factors", lines or ["none"]),
        ("Try", command(*extract, *["--size", 128] * (len(sizes) > 1))),
    ]
