"""Whether each set of deliverables that a run judges, or judges against, covers its tasks and can be read."""

from dataclasses import dataclass, field
from functools import partial

from nelcraft.base.errors import NelcraftError
from nelcraft.base.wording import counted, some_of
from nelcraft.catalog.benchmarks import GDPVAL_TASKS
from nelcraft.config.text import is_known
from nelcraft.launcher.lint.gym import GymCall
from nelcraft.launcher.lint.gym_keys import AGENT
from nelcraft.launcher.local_job import TASKS_VARIABLE
from nelcraft.launcher.preflight.paths import LINK_FAULT
from nelcraft.launcher.preflight.probe import Probe, Setting, Step, Subject, host_path
from nelcraft.launcher.ssh import last_words, run_script

# Arguments: the task file or nothing, then the folders. Gym counts a task only if it has a finish_params.json.
_SCRIPT = (
    LINK_FAULT
    + r"""
[[ -z $1 ]] || grep -o '"task_id" *: *"[^"]*"' "$1" | cut -d '"' -f 4 | sed 's/^/wanted /'
for folder in "${@:2}"; do
    echo folder
    if [[ ! -d $folder ]]; then
        echo "fault $folder is not a folder; correct the mount"
    elif closed=$(find -H "$folder" ! -type l \( ! -readable -o -type d ! -executable \) -print -quit)
        [[ $closed ]]; then
        echo "fault $(id -un) cannot read $closed; ask its owner for access"
    else
        link_fault "$folder" 6 | sed 's/^/fault /'
        (cd "$folder" && printf '%s\n' task_*/finish_params.json task_*/repeat_*/finish_params.json) |
            sed -n 's|^task_\([^*/]*\)/.*|task \1|p'
        (cd "$folder" && find -L task_* -maxdepth 2 -name reference_files -prune -o -type f -print 2>/dev/null) |
            sed -n 's|^task_|file |p'
    fi
done
exit 0
"""
)
_MANY_FILES = 2
# What Gym keeps beside a task's deliverables, and does not show the judge.
BOOKKEEPING = frozenset(
    {"finish_params.json", "history.json", "history.pkl", "inprogress_history.json", "log.txt", "metadata.json"}
)


@dataclass
class _Listing:
    tasks: set[str] = field(default_factory=set)
    with_files: set[str] = field(default_factory=set)
    fault: str | None = None


def plan_references(setting: Setting, gdpval: GymCall, own_tasks: list[str] | None) -> list[Probe | Step]:
    """`own_tasks` are the ids in a task file that takes the place of the config's tasks."""
    folders: dict[Subject, str] = {}
    settled: list[Probe | Step] = []
    for subject, path in _judged_folders(gdpval).items():
        if not is_known(path):
            settled.append(subject.skipped("its path is known only once the job runs"))
        elif folder := host_path(gdpval.job, path):
            folders[subject] = folder
        else:
            settled.append(subject.failed(f"no mount holds {path}; add one under execution.mounts.evaluation"))
    return [Step(list(folders), partial(_probe, folders, setting, gdpval, own_tasks)), *settled] if folders else settled


def _judged_folders(gdpval: GymCall) -> dict[Subject, str]:
    """Paths in the container. nelcraft's template hands Gym links and copies, so there the originals count."""
    is_template = gdpval.job.params.get("extra", "gdpval").present
    references = gdpval.references if gdpval.mode == "comparison" else {}
    folders = {
        Subject("reference", name): f"/references/{name}" if is_template else str(folder.value)
        for name, folder in references.items()
    }
    if not gdpval.generates:
        graded = "/graded" if is_template else str(gdpval.value(f"{AGENT}.persist_deliverables_dir", "/results"))
        folders[Subject("deliverables", "to be graded")] = graded
    return folders


def _probe(folders: dict[Subject, str], setting: Setting, gdpval: GymCall, own_tasks: list[str] | None) -> list[Probe]:
    named_file = None if own_tasks else setting.variable(gdpval.job, TASKS_VARIABLE)
    in_file, listings = _list(setting, host_path(gdpval.job, named_file) if named_file else None, [*folders.values()])
    if named_file and not in_file:
        return [subject.skipped(f"no task ids could be read from {named_file}") for subject in folders]
    limit = gdpval.value("limit")
    limit = limit if isinstance(limit, int) and limit > 0 else None
    wanted = (own_tasks or in_file)[:limit]
    # The published ids come with the data set, which only the job downloads. Their number is known.
    count = len(wanted) or min(limit or GDPVAL_TASKS, GDPVAL_TASKS)
    fullest = max(listings, key=lambda listing: len(listing.tasks)).tasks
    if not wanted and len(fullest) == count == GDPVAL_TASKS:
        wanted = sorted(fullest)
    return [_verdict(subject, listing, wanted, count) for subject, listing in zip(folders, listings, strict=True)]


def _list(setting: Setting, task_file: str | None, folders: list[str]) -> tuple[list[str], list[_Listing]]:
    done = run_script(setting.login, _SCRIPT, task_file or "", *folders, timeout=setting.timeout * _MANY_FILES)
    wanted: list[str] = []
    listings: list[_Listing] = []
    for line in done.stdout.splitlines():
        match line.split(" ", 1):
            case ["wanted", task]:
                wanted.append(task)
            case ["folder"]:
                listings.append(_Listing())
            case ["task", task]:
                listings[-1].tasks.add(task)
            case ["file", path] if _is_deliverable(path):
                listings[-1].with_files.add(path.partition("/")[0])
            case ["fault", fault]:
                listings[-1].fault = fault
    if len(listings) != len(folders):
        raise NelcraftError(f"the check could not run: {last_words(done.stderr)}")
    return list(dict.fromkeys(wanted)), listings


def _is_deliverable(path: str) -> bool:
    name = path.rpartition("/")[2]
    return name not in BOOKKEEPING and "_verify_response" not in name


def _verdict(subject: Subject, listing: _Listing, wanted: list[str], count: int) -> Probe:
    if listing.fault:
        return subject.failed(listing.fault)
    if not listing.tasks:
        return subject.failed("holds no task_<id>/repeat_<n>/finish_params.json; mount a run's folder of deliverables")
    absent = [task for task in wanted if task not in listing.tasks]
    covered = len(wanted) - len(absent) if wanted else len(listing.tasks)
    if absent or covered < count:
        names = f" (not {some_of(absent)})" if absent else ""
        return subject.failed(f"covers {covered} of {counted(count, 'task')}{names}; finish the run that it comes from")
    # A model may well deliver nothing for some tasks. With nothing at all, the other side would win every vote.
    empty = listing.tasks - listing.with_files
    if empty == listing.tasks:
        return subject.failed("its task folders hold only Gym's records and no deliverable; copy them whole")
    without_files = f"; {counted(len(empty), 'task')} delivered no file" if empty else ""
    return subject.passed(f"covers {counted(count, 'task')}, and can be read{without_files}")
