"""Whether each set of deliverables that a run judges, or judges against, covers its tasks and can be read."""

from dataclasses import dataclass, field

from nelcraft.assemble.grading import TASKS
from nelcraft.config.launcher import Task
from nelcraft.errors import NelcraftError
from nelcraft.jobs.preflight.gdpval import Gdpval
from nelcraft.jobs.preflight.paths import LINK_FAULT
from nelcraft.jobs.preflight.probe import Probe, Setting, Step, Subject, host_path
from nelcraft.jobs.ssh import last_words, run_script
from nelcraft.runs.problems import counted, some_of

# Arguments: the task file or nothing, then the folders. Gym counts a task only if it has a finish_params.json.
_SCRIPT = (
    LINK_FAULT
    + r"""
[[ -z $1 ]] || grep -o '"task_id" *: *"[^"]*"' "$1" | cut -d '"' -f 4 | sed 's/^/wanted /'
for folder in "${@:2}"; do
    echo folder
    if [[ ! -d $folder ]]; then
        echo "fault $folder is no folder; correct the mount"
    elif closed=$(find -H "$folder" ! -type l \( ! -readable -o -type d ! -executable \) -print -quit)
        [[ $closed ]]; then
        echo "fault $(id -un) cannot read $closed; ask its owner for access"
    else
        link_fault "$folder" 6 | sed 's/^/fault /'
        (cd "$folder" && printf '%s\n' task_*/finish_params.json task_*/repeat_*/finish_params.json) |
            sed -n 's|^task_\([^*/]*\)/.*|task \1|p'
    fi
done
exit 0
"""
)
_MANY_FILES = 2


@dataclass
class _Listing:
    tasks: set[str] = field(default_factory=set)
    fault: str | None = None


def plan_references(setting: Setting, task: Task, gdpval: Gdpval, own_tasks: list[str] | None) -> list[Probe | Step]:
    """`own_tasks` are the ids in a task file that takes the place of the config's tasks."""
    inside = {Subject("reference", name): path for name, path in gdpval.references.items()}
    if gdpval.graded:
        inside[Subject("deliverables", gdpval.graded)] = gdpval.graded
    folders = {subject: folder for subject, path in inside.items() if (folder := host_path(task, path))}
    planned: list[Probe | Step] = [
        subject.failed(f"no mount holds {path}; add one under execution.mounts.evaluation")
        for subject, path in inside.items()
        if subject not in folders
    ]
    task_file = host_path(task, gdpval.task_file) if gdpval.task_file and own_tasks is None else None

    def run() -> list[Probe]:
        in_file, listings = _list(setting, task_file, list(folders.values()))
        wanted = (own_tasks or in_file)[: gdpval.limit]
        if gdpval.task_file and not wanted:
            return [subject.skipped(f"no task ids could be read from {gdpval.task_file}") for subject in folders]
        # The published ids come with the data set, which only the job downloads. Their number is known.
        count = len(wanted) or min(gdpval.limit or TASKS, TASKS)
        if not wanted and count == TASKS:
            wanted = sorted(max(listings, key=lambda listing: len(listing.tasks)).tasks)
        return [_verdict(*pair, wanted, count) for pair in zip(folders, listings, strict=True)]

    return [Step(list(folders), run), *planned] if folders else planned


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
            case ["fault", fault]:
                listings[-1].fault = fault
    if len(listings) != len(folders):
        raise NelcraftError(f"could not look: {last_words(done.stderr)}")
    return list(dict.fromkeys(wanted)), listings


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
    return subject.passed(f"covers {counted(count, 'task')}, and can be read")
