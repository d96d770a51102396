"""One Slurm job for each of the study's, through submitit. A pre-empted or timed-out job is requeued, and resumes."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from slotlens.errors import SlotlensError
from slotlens.settings import parse_assignment
from slotlens.studies.jobs import Job

DEFAULT_JOBS = 64
DEFAULT_MINUTES = 240
MOST_TIMEOUTS = 100


class ClusterExecutor:
    def __init__(self, folder: Path, workers: int | None, settings: Sequence[str], cluster: str = "slurm") -> None:
        """`settings` are `KEY=VALUE` for sbatch. `cluster` may also be submitit's `local`."""
        try:
            import submitit
        except ImportError as error:
            raise SlotlensError('Slurm needs submitit. Install it with: pip install "slotlens[cluster]"') from error
        if cluster == "slurm" and not (shutil.which("sbatch") and shutil.which("srun")):
            raise SlotlensError("There is no sbatch here. Start the study on the cluster, or use --executor local.")
        self.capacity = workers or DEFAULT_JOBS
        self._submitted: list[_Submitted] = []
        self._executor = submitit.AutoExecutor(folder, cluster, slurm_max_num_timeout=MOST_TIMEOUTS)
        self._executor.update_parameters(name="slotlens", timeout_min=DEFAULT_MINUTES)
        options: dict[str, Any] = {}
        for setting in settings:
            key, equals, value = setting.lstrip("-").partition("=")
            if not (key and equals and value):
                raise SlotlensError(f"--slurm {setting!r} is not KEY=VALUE. For example: --slurm gpus-per-node=1")
            options[key.replace("_", "-")] = value
        # submitit must know the limit, to tell a timeout from a pre-emption.
        if "time" in options:
            minutes = parse_assignment(f"time={options.pop('time')}")["time"]
            if not isinstance(minutes, int) or minutes < 3:
                raise SlotlensError("--slurm time is in minutes, from 3 up. For example: --slurm time=600")
            self._executor.update_parameters(timeout_min=minutes)
        self._executor.update_parameters(slurm_additional_parameters={"requeue": True, **options})

    def submit(self, job: Job) -> "_Submitted":
        from submitit.core.utils import FailedJobError

        try:
            self._submitted.append(_Submitted(self._executor.submit(job)))
        except FailedJobError as error:
            raise SlotlensError(f"Slurm refused the job: {' '.join(str(error).split())}. Check --slurm.") from error
        return self._submitted[-1]

    def close(self) -> None:
        for submitted in self._submitted:
            if not submitted.is_over():
                submitted.job.cancel(check=False)


class _Submitted:
    def __init__(self, job: Any) -> None:
        self.job = job

    def is_over(self) -> bool:
        return self.job.done()

    def failure(self) -> str | None:
        from submitit.core.utils import UncompletedJobError

        try:
            return self.job.result()
        except UncompletedJobError:
            return f"Job {self.job.job_id} ended as {self.job.state} with no result: see {self.job.paths.stderr.name}."
