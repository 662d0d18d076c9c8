"""A run's files on this machine, wherever the run is."""

import os
from pathlib import Path

from nelcraft.base.progress import Progress, silent


def local_copy(run: str | Path, progress: Progress = silent) -> Path:
    """The path itself if it exists. For a launcher id, an up-to-date copy without deliverables, caches or keys.

    An id that names one job gives that job's folder, and one that names several their invocation's folder.
    """
    if os.path.exists(run):  # noqa: PTH110 - to pathlib, an empty argument is the working folder
        return Path(run)

    # Imported late: reading a local run should not pay for these.
    from nelcraft.launcher.launched import jobs_by_id
    from nelcraft.launcher.mirror import mirror

    folders = [mirror(job.login, job.folder, progress) if job.login else job.folder for job in jobs_by_id(str(run))]
    return folders[0] if len(folders) == 1 else folders[0].parent
