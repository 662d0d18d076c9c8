"""Whether the result reached its store. The export job exits 0 even when it did not."""

from nelcraft.analysis.health.observation import Observation
from nelcraft.documents import Problem
from nelcraft.harnesses.launcher.signatures.kinds import LoggedFault, Mark, Weight

_REMEDY = "the results are not lost; fix the cause, then run `sbatch export.sbatch` in the job's folder"


def lost_export(observed: Observation) -> list[Problem]:
    logs, end = observed.logs, observed.status.export_end
    unsubmitted = [e for e in logs.events if isinstance(e.meaning, LoggedFault) and e.meaning.code == "export-lost"]
    # A later export, started by hand, makes up for one that could not be submitted.
    found = observed.logged(Weight.CRASH, logs.export_events if logs.export_log else unsubmitted)
    has_failed = any(problem.code == "export-lost" for problem in found)
    has_completed = any(event.meaning is Mark.EXPORTED for event in logs.export_events)
    if not has_failed and (has_completed or end is None):
        return []
    if found:
        return [
            Problem("export-lost", f"the export failed: {found[0].message}; {_REMEDY}", found[0].file, found[0].line)
        ]
    message = f"the export job ended ({end}) without exporting; {_REMEDY}"
    return [Problem("export-lost", message, str(logs.export_log) if logs.export_log else None)]
