"""This executor submits each job to Slurm through submitit. A pre-empted or timed-out job is requeued and resumes."""

import getpass
import os
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from slotlens.errors import SlotlensError, missing_extra
from slotlens.settings import parse_assignment
from slotlens.studies.job import Job

DEFAULT_JOBS = 64
DEFAULT_MINUTES = 240
MOST_TIMEOUTS = 100
QUEUE_SECONDS = 30


class ClusterExecutor:
    def __init__(self, folder: Path, workers: int | None, settings: Sequence[str], cluster: str = "slurm") -> None:
        """`settings` are `KEY=VALUE` or `FLAG` for sbatch. `cluster` may also be submitit's `local`."""
        try:
            import submitit
        except ImportError as error:
            raise missing_extra("Slurm", "submitit", "cluster") from error
        if cluster == "slurm" and not (all(map(shutil.which, ("sbatch", "srun", "squeue")))):
            raise SlotlensError("There is no sbatch here. Start the study on the cluster, or use --executor local.")
        self.capacity = workers or DEFAULT_JOBS
        self._submitted: list[_Submitted] = []
        self._queue = _Queue() if cluster == "slurm" else None
        self._executor = submitit.AutoExecutor(folder, cluster, slurm_max_num_timeout=MOST_TIMEOUTS)
        self._executor.update_parameters(name="slotlens", timeout_min=DEFAULT_MINUTES)
        options: dict[str, Any] = {}
        for setting in settings:
            key, equals, value = setting.lstrip("-").partition("=")
            if not key or (equals and not value):
                raise SlotlensError(f"--slurm {setting!r} is not KEY=VALUE. For example: --slurm gpus-per-node=1")
            options[key.replace("-", "_")] = value or True  # as submitit spells them, so that they replace its own
        # submitit must know the limit, to tell a timeout from a pre-emption.
        if "time" in options:
            minutes = parse_assignment(f"time={options.pop('time')}")["time"]
            if type(minutes) is not int or minutes < 3:
                raise SlotlensError("--slurm time is in minutes, from 3 up. For example: --slurm time=600")
            self._executor.update_parameters(timeout_min=minutes)
        if "cpus_per_task" in options:  # in Slurm 22.05 and 23.02, srun does not inherit it
            self._executor.update_parameters(slurm_srun_args=[f"--cpus-per-task={options['cpus_per_task']}"])
        self._executor.update_parameters(slurm_additional_parameters={"requeue": True, **options})

    def submit(self, job: Job) -> "_Submitted":
        from submitit.core.utils import FailedJobError

        try:
            with _outside_any_job():
                self._submitted.append(_Submitted(self._executor.submit(job), self._queue))
        except FailedJobError as error:
            raise SlotlensError(f"Slurm refused the job: {' '.join(str(error).split())}. Check --slurm.") from error
        return self._submitted[-1]

    def close(self) -> None:
        for submitted in self._submitted:
            if not submitted.job.paths.result_pickle.exists():
                submitted.job.cancel(check=False)


@contextmanager
def _outside_any_job() -> Iterator[None]:
    """Hide Slurm's variables, or a study that itself runs in a job would pass on that job's cores and binding."""
    names = [name for name in os.environ if name.startswith(("SLURM_", "SLURMD_")) and name != "SLURM_CONF"]
    hidden = {name: os.environ.pop(name) for name in names} if "SLURM_JOB_ID" in names else {}
    try:
        yield
    finally:
        os.environ.update(hidden)


class _Queue:
    """The jobs that squeue still lists. submitit asks sacct, which knows nothing on a cluster without accounting."""

    def __init__(self) -> None:
        self._asked = 0.0
        self._absences: dict[str, int] = {}

    def has_left(self, job: str) -> bool:
        """Return whether squeue has omitted the job twice, by when its result is visible on this machine's disk."""
        self._absences.setdefault(job, 0)
        if time.monotonic() - self._asked > QUEUE_SECONDS:
            command = ["squeue", "--all", "--noheader", "--format=%A", f"--user={getpass.getuser()}"]
            answer, self._asked = subprocess.run(command, capture_output=True, text=True, check=False), time.monotonic()
            if answer.returncode == 0:
                present = answer.stdout.split()
                self._absences = {each: 0 if each in present else count + 1 for each, count in self._absences.items()}
        return self._absences[job] > 1


class _Submitted:
    def __init__(self, job: Any, queue: _Queue | None) -> None:
        self.job, self._queue = job, queue

    def is_over(self) -> bool:
        if self.job.paths.result_pickle.exists():
            return True
        return self._queue.has_left(self.job.job_id) if self._queue else self.job.done()

    def failure(self) -> str | None:
        from submitit.core.utils import UncompletedJobError

        if not self.job.paths.result_pickle.exists():
            return f"Job {self.job.job_id} ended without a result, as when it is cancelled or runs out of memory."
        try:
            return self.job.result()
        except UncompletedJobError as error:  # around the job, as when its node cannot import slotlens
            trace = str(error).rpartition("\n-----")[0] or str(error)
            return f"Job {self.job.job_id} failed: {trace.strip().splitlines()[-1]} See {self.job.paths.stderr.name}."
