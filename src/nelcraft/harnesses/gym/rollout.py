"""A sample with Gym's own bookkeeping."""

from nelcraft.model.sample import Sample, Task

Key = tuple[int | None, Task, int]


class Rollout(Sample, gc=False):
    """`task` is Gym's task index wherever that serves. `at` is the line in the rollouts or the failures file."""

    agent: str | None = None
    plan_line: int | None = None
    stage: int | None = None
    # What a multistage row says of the plan.
    final_stage: int | None = None
    stage_size: int | None = None

    @property
    def key(self) -> Key:
        return self.stage, self.task, self.repeat
