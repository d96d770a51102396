"""The factors that several extractions have in common."""

from collections.abc import Iterable, Sequence

from slotlens.store.schema import FactorInfo, Manifest


def common_factors(manifests: Iterable[Manifest]) -> dict[str, FactorInfo]:
    """Those that all have. One is a label only if it is in all, and then has the values of all."""
    each_ones = [manifest.factors for manifest in manifests]
    shared = [name for name in each_ones[0] if all(name in factors for factors in each_ones)]
    merged = {name: merge_factor([factors[name] for factors in each_ones]) for name in shared}
    return {name: info for name, info in merged.items() if info.values or not any(_is_text(f[name]) for f in each_ones)}


def merge_factor(infos: Sequence[FactorInfo]) -> FactorInfo:
    if all(info == infos[0] for info in infos):
        return infos[0]
    if not all(info.values for info in infos):
        return FactorInfo()
    as_text = any(map(_is_text, infos))
    colours = {
        str(value) if as_text else value: colour
        for info in infos
        for value, colour in zip(info.values or [], info.colours or [""] * len(info.values or []), strict=True)
    }
    values = sorted(colours)
    return FactorInfo(values=values, colours=[colours[value] for value in values] if all(colours.values()) else None)


def _is_text(info: FactorInfo) -> bool:
    return any(isinstance(value, str) for value in info.values or [])
