"""The data's factors, as a manifest lists them."""

from collections.abc import Mapping
from dataclasses import asdict

from slotlens.data.scenes import Factor
from slotlens.store.schema import FactorInfo


def factor_infos(factors: Mapping[str, Factor]) -> dict[str, FactorInfo]:
    return {name: FactorInfo.model_validate(asdict(factor), strict=False) for name, factor in factors.items()}
