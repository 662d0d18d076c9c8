"""The result of `stop`, as text."""

from nelcraft.launcher.stop import StopResult

_EARLIER_JOBS_SHOWN = 6


def as_text(result: StopResult) -> str:
    cancelled = [job for job in result.jobs if job.cancelled]
    if not result.stopped:
        headline = "NOT STOPPED"
    elif result.stopped_here:
        headline = f"STOPPED: {', '.join(result.stopped_here)}; the command that launched it will resume it"
    elif cancelled:
        headline = "STOPPED: Slurm confirms that every job has ended"
    else:
        headline = "STOPPED: no job was queued or running"
    lines = [headline]
    for job in cancelled if result.stopped and cancelled else result.jobs[-_EARLIER_JOBS_SHOWN:]:
        lines.append(f"  {job.task}  {job.role:<9}  job {job.slurm_id}  {job.state}")
    lines += [f"{problem.message} [{problem.code}]" for problem in result.problems]
    return "\n".join(lines)
