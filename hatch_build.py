"""Build hook: put the top-level recipes, studies and checkpoints inside the wheel."""

from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ShipFiles(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # An editable install reads the checkout, where a copy would go stale.
        if version != "editable":
            for folder in ("models", "analyses"):
                build_data["force_include"][folder] = f"slotlens/_shipped/{folder}"
