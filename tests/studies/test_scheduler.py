from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

from slotlens._utils import progress
from slotlens.studies import scheduler
from slotlens.studies.scheduler import Job, JobGraph, run_jobs


@dataclass(frozen=True)
class Steps(Job):
    """A job of 100 steps. Each poll takes ten of them, and ten seconds of the clock."""

    taken: list[int]
    clock: list[int]
    weight = 100
    log = Path("unused.log")

    def weight_done(self):
        return sum(self.taken)

    def is_finished(self):
        return self.weight_done() == self.weight

    def run(self):
        self.taken.append(10)
        self.clock.append(10)

    def is_over(self):
        self.run()
        return self.is_finished()

    def failure(self):
        return None


def test_a_resumed_study_estimates_its_time_from_the_new_steps_alone(monkeypatch, capsys):
    clock = []
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: sum(clock)))
    monkeypatch.setattr(scheduler, "POLL_SECONDS", 0)
    graph = JobGraph({steps: Steps(f"from step {steps}", [steps], clock) for steps in (100, 50, 30)})
    executor = SimpleNamespace(capacity=1, submit=lambda job: job)

    assert run_jobs(graph, executor) == {}

    # The first line comes after 40 s. Of the 120 steps that were left, 80 remain, at one a second.
    assert capsys.readouterr().err.splitlines()[0] == "Study: 220/300 1 running, 1 waiting (0:01:20 left)"
