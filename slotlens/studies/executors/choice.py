"""The executor that a command's options ask for."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from slotlens.studies.executors import Executor
from slotlens.studies.executors.cluster import DEFAULT_JOBS, ClusterExecutor
from slotlens.studies.executors.local import LocalExecutor
from slotlens.studies.study import Study


@dataclass(frozen=True)
class ExecutorChoice:
    name: str
    workers: int | None
    slurm: Sequence[str]

    def build(self, study: Study, out: Path) -> Executor:
        return self._local(study) if self.name == "local" else ClusterExecutor(out / "slurm", self.workers, self.slurm)

    def for_rendering(self, folder: Path) -> Executor:
        if self.name == "local":
            return LocalExecutor(self.workers, "cpu")
        return ClusterExecutor(folder / "logs", self.workers, self.slurm)

    def capacity_and_threads(self, study: Study) -> tuple[int, int]:
        """Return how many jobs would run at once, and the threads that one of them would have on this machine."""
        local = self._local(study)
        return local.capacity if self.name == "local" else self.workers or DEFAULT_JOBS, local.threads

    def _local(self, study: Study) -> LocalExecutor:
        return LocalExecutor(self.workers, study.lines[0].recipe.runtime.device)
