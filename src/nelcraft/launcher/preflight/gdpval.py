"""GDPVal's own probes: its sandbox, its search service, the deliverables that it judges against, and its judges."""

import base64
import copy
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from nelcraft.base.errors import NelcraftError
from nelcraft.base.locations import AGENTS
from nelcraft.base.wording import counted, some_of
from nelcraft.catalog.benchmarks import GDPVAL_TASKS
from nelcraft.config.launcher import JobConfig
from nelcraft.config.text import is_known
from nelcraft.launcher.gdpval_tasks import TASKS_VARIABLE
from nelcraft.launcher.lint.gym import GymCall, Judge
from nelcraft.launcher.lint.gym_keys import AGENT, DEFAULT_MODELS, PANEL, PROXY, RESOURCES
from nelcraft.launcher.preflight.calls import Call, JsonCall, Request, StatusError, answers_with_text, post, text_of
from nelcraft.launcher.preflight.endpoints import plan_policy
from nelcraft.launcher.preflight.paths import LINK_FAULT
from nelcraft.launcher.preflight.probe import ConfigOnHost, Probe, Step, Subject, host_path
from nelcraft.launcher.ssh import last_words, run_script
from nelcraft.machine import toolchain
from nelcraft.runner.endpoint import GREETING

_NO_APPTAINER = 3
# Without FUSE, Apptainer unpacks all of the image's gigabytes before it starts.
_SLOWER_THAN_OTHERS = 4

SEARCH_URL_VARIABLE = "NELCRAFT_SEARCH_URL"

_SEARCH_URL = "https://api.tavily.com/search"
_SEARCH_KEY = "TAVILY_API_KEY"

# Arguments: the task file or nothing, then the folders. Gym counts a task only if it has a finish_params.json.
_LIST_FOLDERS = (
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

Fields = dict[str, Any]

_GPT, _GEMINI, _CLAUDE = PANEL
_THINKING = {"thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}}
# Two tables from Gym's config, against which a test checks them.
PROXY_FIELDS: dict[str, Fields] = {
    _GEMINI: {"reasoning_effort": "high"},
    _CLAUDE: _THINKING | {"timeout": 900, "request_timeout": 900},
}
MEMBER_FIELDS: dict[str, Fields] = {
    _GPT: {"reasoning_effort": "medium"},
    _GEMINI: {"extra_body": {"reasoning_effort": "high"}},
    _CLAUDE: {"temperature": None, "extra_body": _THINKING},
}
_MAX_TOKENS = 65535
_DEFAULT_KEY = "dummy"
WORD = "marmalade"
_PDF_QUESTION = "Which one word is written in the attached document? Reply with that word."
# These would be the answer to any request.
_NOT_ABOUT_THE_CONTENT = (401, 403, 404, 429)
_PDF_FIX = (
    "choose a judge that reads PDFs, or send it page images: set gdpval.judge_media to images_and_text, or in a "
    f"config without that setting, add ++{RESOURCES}.judge_media_mode=images_and_text"
)


def plan_gdpval(
    host: ConfigOnHost, gdpval: GymCall, own_tasks: list[str] | None
) -> tuple[list[Probe | Step], list[Probe | Call]]:
    """What to ask of the job's host, and of endpoints. `own_tasks` are ids that replace the config's tasks."""
    job = gdpval.job
    if gdpval.generates:
        policy = plan_policy(host, job, calls_tools=True, must_reason=True)
    else:
        policy = Subject("policy", job.endpoint.get("model_id").text).skipped("a run that only judges does not call it")
    on_host = [_plan_sandbox(host, gdpval), *_plan_references(host, gdpval, own_tasks)]
    return on_host, [policy, *plan_judges(host, gdpval), *_plan_search(host, job, is_used=gdpval.generates)]


def _plan_sandbox(host: ConfigOnHost, gdpval: GymCall) -> Probe | Step:
    """Whether the image executes, as gdpval-sif.sh sees it."""
    named = gdpval.get(f"{AGENT}.gdpval_container_path")
    subject = Subject("sandbox", "GDPVAL_CONTAINER_PATH")
    if not gdpval.generates:
        return subject.skipped("a run that only judges needs none")
    if (named and not named.known) or (named is None and gdpval.hidden):
        return subject.skipped("its path is known only once the job runs")
    if not (named and named.value):
        return subject.failed(
            "no image is set; mount the folder of gdpval-sif.sh's image, and name it in this variable"
        )
    image = host_path(gdpval.job, str(named.value))
    if image is None:
        return subject.skipped(f"no mount holds {named.value}, so it has to be inside the task's container image")
    subject = Subject("sandbox", image)
    return Step([subject], lambda: [_probe_sandbox(subject, host)])


def _probe_sandbox(subject: Subject, host: ConfigOnHost) -> Probe:
    script = (AGENTS / "scripts" / "gdpval-sif.sh").read_text()
    timeout = host.timeout * _SLOWER_THAN_OTHERS
    done = run_script(host.login, script, "--check", subject.target, timeout=timeout)
    if done.returncode == _NO_APPTAINER and host.here and not shutil.which("apptainer"):
        # The job will use the one that nelcraft keeps.
        script = f'PATH={shlex.quote(str(toolchain.apptainer().parent))}:"$PATH"\n{script}'
        done = run_script(None, script, "--check", subject.target, timeout=timeout)
    words = done.stderr.strip().replace("gdpval-sif: ", "").removeprefix(f"{subject.target} ")
    if done.returncode == _NO_APPTAINER:
        return subject.skipped(
            "it is a SIF file, but this host has no Apptainer to run it; the job tests it as it starts"
        )
    if done.returncode:
        return subject.failed(words.replace("ssh LOGIN_HOST ", f"ssh {host.login} " if host.login else ""))
    return subject.passed(f"runs; {words}" if words else "runs, and fits this Gym")


def _plan_search(host: ConfigOnHost, job: JobConfig, *, is_used: bool) -> Iterator[Probe | Call]:
    if _SEARCH_KEY not in job.env_vars or not is_used:
        yield Subject("search", "Tavily").skipped("the run does not use it")
        return
    url = host.environment.get(SEARCH_URL_VARIABLE) or _SEARCH_URL
    # Gym takes a list of keys, with or without brackets, and uses them in turn.
    keys = [key.strip() for key in (host.variable(job, _SEARCH_KEY) or "").strip().strip("[]").split(",")]
    for number, key in enumerate(keys, 1):
        subject = Subject("search", "Tavily" if len(keys) == 1 else f"Tavily, key {number}")
        request = Request(url, {"query": "gross domestic product", "max_results": 1}, key)
        yield JsonCall(subject, request, _finds).if_sendable()


def _finds(reply: dict[str, Any]) -> str:
    if "results" not in reply:
        raise NelcraftError(f"the reply has no `results`; correct or unset {SEARCH_URL_VARIABLE}")
    return "answers"


@dataclass
class _Listing:
    tasks: set[str] = field(default_factory=set)
    with_files: set[str] = field(default_factory=set)
    fault: str | None = None


def _plan_references(host: ConfigOnHost, gdpval: GymCall, own_tasks: list[str] | None) -> list[Probe | Step]:
    """Whether each set of deliverables that a run judges, or judges against, covers its tasks and can be read."""
    folders: dict[Subject, str] = {}
    settled: list[Probe | Step] = []
    for subject, path in _judged_folders(gdpval).items():
        if not is_known(path):
            settled.append(subject.skipped("its path is known only once the job runs"))
        elif folder := host_path(gdpval.job, path):
            folders[subject] = folder
        else:
            settled.append(subject.failed(f"no mount holds {path}; add one under execution.mounts.evaluation"))
    return (
        [Step(list(folders), partial(_probe_folders, folders, host, gdpval, own_tasks)), *settled]
        if folders
        else settled
    )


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


def _probe_folders(
    folders: dict[Subject, str], host: ConfigOnHost, gdpval: GymCall, own_tasks: list[str] | None
) -> list[Probe]:
    named_file = None if own_tasks else host.variable(gdpval.job, TASKS_VARIABLE)
    in_file, listings = _list_folders(
        host, host_path(gdpval.job, named_file) if named_file else None, [*folders.values()]
    )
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
    return [_coverage(subject, listing, wanted, count) for subject, listing in zip(folders, listings, strict=True)]


def _list_folders(host: ConfigOnHost, task_file: str | None, folders: list[str]) -> tuple[list[str], list[_Listing]]:
    done = run_script(host.login, _LIST_FOLDERS, task_file or "", *folders, timeout=host.timeout * _MANY_FILES)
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


def _coverage(subject: Subject, listing: _Listing, wanted: list[str], count: int) -> Probe:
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


def plan_judges(host: ConfigOnHost, gdpval: GymCall) -> Iterator[Probe | Call]:
    """The request that Gym would send to each."""
    for judge in gdpval.judges:
        model = str(judge.model or DEFAULT_MODELS.get(judge.server, judge.server))
        subject = Subject("judge", model if is_known(model) else judge.server)
        if not (judge.url and is_known(judge.url) and is_known(model)):
            yield subject.skipped("the config leaves it at Gym's default host, or sets it as the job runs")
            continue
        body = {"messages": GREETING, **_fields(gdpval, judge.server), "model": model}
        request = Request(f"{judge.url}/chat/completions", body, _key(host, gdpval, judge))
        # Otherwise Gym turns PDFs into page images for it.
        gets_pdfs = _media_mode(gdpval, judge.server) != "images_and_text"
        call = PdfJudgeCall(subject, request) if gets_pdfs else JsonCall(subject, request, answers_with_text)
        yield call.if_sendable()


def _key(host: ConfigOnHost, gym: GymCall, judge: Judge) -> str:
    """Empty when only the job knows it."""
    if judge.key_variable:
        return host.variable(gym.job, judge.key_variable) or ""
    written = gym.value(f"{judge.server}.{PROXY}.openai_api_key", _DEFAULT_KEY)
    return str(written) if is_known(written) else ""


def _fields(gym: GymCall, server: str) -> Fields:
    """The grader's defaults, changed by the panel member, on top of what its proxy adds."""
    own: Fields = {"temperature": 1.0 if gym.mode == "comparison" else 0.1, "max_tokens": _MAX_TOKENS}
    own |= _member(gym, server)
    extra = own.pop("extra_body", None) or {}
    asked = {name: value for name, value in own.items() if value is not None and name not in ("model", "api_key")}
    return _overridden(gym, f"{server}.{PROXY}.extra_body", PROXY_FIELDS.get(server, {})) | asked | extra


def _listed_member(gym: GymCall, server: str) -> Fields | None:
    """Its entry in a panel that the config spells out. A member that names no server uses the single judge's."""
    panel = gym.value(f"{RESOURCES}.judge_panel", None)
    members = [member for member in panel if isinstance(member, dict)] if isinstance(panel, list) else []
    seated = [member for member in members if server in str(member.get("model_server", server))]
    return next(iter(seated or members), None)


def _media_mode(gym: GymCall, server: str) -> object:
    own = (_listed_member(gym, server) or {}).get("media_mode") if gym.mode == "comparison" else None
    return own or gym.value(f"{RESOURCES}.judge_media_mode", None)


def _member(gym: GymCall, server: str) -> Fields:
    if gym.get(f"{RESOURCES}.judge_panel") is None:
        return MEMBER_FIELDS.get(server, {})
    member = _listed_member(gym, server)
    if member is None:
        return _overridden(gym, f"{RESOURCES}.judge_responses_create_params_overrides", {})
    overrides = member.get("create_params_overrides")
    return overrides if isinstance(overrides, dict) else {}


def _overridden(gym: GymCall, key: str, default: Fields) -> Fields:
    """A map of Gym's config once the job's settings are merged into it."""
    merged = copy.deepcopy(default)
    for name, given in gym.settings.items():
        if name.startswith(f"{key}.") and given.known:
            *parents, leaf = name.removeprefix(f"{key}.").split(".")
            holder = merged
            for parent in parents:
                if not isinstance(holder.get(parent), dict):
                    holder[parent] = {}
                holder = holder[parent]
            holder[leaf] = given.value
    return merged


@dataclass(frozen=True)
class PdfJudgeCall(Call):
    """Asks a judge to read a PDF, which is how Gym shows it the model's office files.

    `request` is the request with text alone. It is sent only if the judge refuses the one with the PDF.
    """

    def probe(self, timeout: float) -> list[Probe]:
        pdf = Subject("judge-pdf", self.subject.target)
        attachment = {"url": f"data:application/pdf;base64,{base64.b64encode(one_page_pdf(WORD)).decode()}"}
        content = [{"type": "text", "text": _PDF_QUESTION}, {"type": "image_url", "image_url": attachment}]
        body = (self.request.body or {}) | {"messages": [{"role": "user", "content": content}]}
        try:
            reply = post(replace(self.request, body=body), timeout)
        except StatusError as refusal:
            if refusal.status in _NOT_ABOUT_THE_CONTENT:
                raise
            answered = self.subject.passed(answers_with_text(post(self.request, timeout)))
            return [answered, pdf.failed(f"answers text but refuses a PDF: {refusal.cause}; {_PDF_FIX}")]
        answered = self.subject.passed(answers_with_text(reply))
        if WORD in text_of(reply).lower():
            return [answered, pdf.passed("reads a PDF")]
        return [
            answered,
            pdf.skipped(f"took a PDF but did not repeat the word in it; if it cannot read one, {_PDF_FIX}"),
        ]


def one_page_pdf(word: str) -> bytes:
    drawing = f"BT /F1 36 Tf 40 90 Td ({word}) Tj ET"
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        "<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
        "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 300 200] /Contents 4 0 R /Resources <</Font <</F1 5 0 R>> >> >>",
        f"<< /Length {len(drawing)} >>\nstream\n{drawing}\nendstream",
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>",
    ]
    text, index = "%PDF-1.4\n", "0000000000 65535 f \n"
    for number, content in enumerate(objects, 1):
        index += f"{len(text):010} 00000 n \n"
        text += f"{number} 0 obj\n{content}\nendobj\n"
    size = len(objects) + 1
    trailer = f"trailer\n<< /Size {size} /Root 1 0 R >>\nstartxref\n{len(text)}\n%%EOF\n"
    return f"{text}xref\n0 {size}\n{index}{trailer}".encode()
