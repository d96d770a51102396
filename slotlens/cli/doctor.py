import platform
import re
import subprocess
import sys
from importlib.metadata import PackageNotFoundError, distributions, version

from slotlens import __version__

EXTRAS = {
    "clevr": ("mitsuba", "trimesh"),
    "cluster": ("submitit",),
    "datasets": ("h5py", "pycocotools", "tfrecord"),
    "vit": ("transformers",),
}


def doctor() -> None:
    """Show the devices, the FAISS build, the extras and known clashes."""
    from slotlens.training.runtime import available_devices, find_device, has_bfloat16

    devices = [
        f"{name} ({'bfloat16' if has_bfloat16(find_device(name)) else 'float32'})" for name in available_devices()
    ]
    builds = faiss_builds()
    facts = {
        "slotlens": __version__,
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "torch": _installed("torch"),
        "Devices": ", ".join(devices),
        "FAISS": ", ".join(f"{name} {found}" for name, found in builds.items()) or "not installed",
        "Extras": ", ".join(
            f"{extra} {'yes' if all(map(_installed, needs)) else 'no'}" for extra, needs in EXTRAS.items()
        ),
        "Neighbours": _neighbour_backend(),
    }
    for name, fact in facts.items():
        print(f"{name:<11} {fact}")
    print("\n".join(["", *clashes(list(builds), sys.platform)]))


def faiss_builds() -> dict[str, str]:
    """Return the version of each installed FAISS build, such as faiss-cpu, faiss-gpu-cu12, or conda's faiss."""
    names = {re.sub(r"[-_.]+", "-", each.name or "").lower(): each.version for each in distributions()}
    return {name: names[name] for name in sorted(names) if re.fullmatch(r"faiss(-(cpu|gpu)(-.+)?)?", name)}


def clashes(builds: list[str], system: str) -> list[str]:
    found = []
    if not builds:
        found.append(
            "Without FAISS, neighbours come from NumPy, with the same results. To add it: pip install faiss-cpu"
        )
    if len(builds) > 1:
        found.append(
            f"{' and '.join(builds)} overwrite each other's files. "
            f"Run `pip uninstall {' '.join(builds)}`, then install one."
        )
    if builds and system == "darwin":
        found.append(
            "On macOS, FAISS can crash beside torch or scikit-learn. slotlens uses NumPy here, with the same results."
        )
    return found or ["No known clash."]


def _neighbour_backend() -> str:
    """Ask another process which backend the search uses, since a broken FAISS crashes the process that imports it."""
    code = "from slotlens.measures.neighbours import best_backend; print(best_backend())"
    answer = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True, check=False)
    return answer.stdout.strip() if answer.returncode == 0 else "FAISS crashes when it is imported: install it again"


def _installed(name: str) -> str | None:
    try:
        return version(name)
    except PackageNotFoundError:
        return None
