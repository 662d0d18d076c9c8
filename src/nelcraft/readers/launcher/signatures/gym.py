"""What Gym and its servers write."""

from nelcraft.readers.launcher.signatures.kinds import EXCEPTION, LogSource, Mark, Weight, fault, mark
from nelcraft.readers.nested_errors import KEY_REFUSED


def _answered(status: str) -> str:
    return rf"(?:\[model_retry_stop|🚨 \[upstream_request_failed\]) .*?\bstatus=(?P<status>{status})\b"


# In the client log, a server's line may have lost its prefix to another's.
_GYM: tuple[LogSource, ...] = ("gym", "client")
_GRADING_FAILED = r"(?:(?:Visual r|R)ubric scoring failed: |\[gdpval\] judge failed for task )"
# The innermost of the servers that passed an error on is the judge's.
_FROM_THE_JUDGE = r".*? in \S*judge\S*(?<!_agent) calling an inner server: (?!.* calling an inner server: )"
_ROW_FAILED = r"\[stirrup-(?!reuse|rerun_incomplete|judge_only-cached)[\w-]+\] (?P<task>\S+): "
_UNREACHABLE = r"\[request_retry url=|Hit an exception while making a request"
_RETRY = r"\[model_retry url=\S+ status=(?P<status>\d+) "
_LONG_RETRY = _RETRY + r".*?\btry=(?P<tries>\d{3,})"

GYM_SIGNATURES = (
    mark(
        ("client",),
        r"Collecting rollouts: +(?:\d+%\|.*?\| (?P<done>\d+)/(?P<total>\d+) |0it )\[(?P<elapsed>[\d:]+)",
        Mark.COLLECTING,
    ),
    mark(
        ("client",),
        r"Finished (?P<done>\d+) / (?P<total>\d+) rollouts \(\d+%\) in (?P<elapsed>[\d:]+)",
        Mark.COLLECTING,
    ),
    mark(("gym", "judge", "policy"), r"INFO: +Started server process", Mark.SERVER_START),
    mark(("client",), r"Waiting for \d+ model endpoint\(s\) to answer: (?P<urls>.*)", Mark.ENDPOINT_AWAITED),
    mark(("client",), r" *still waiting, (?P<seconds>\d+)s elapsed", Mark.STILL_WAITING),
    mark(_GYM, r"\[gdpval\] Using Apptainer container ", Mark.SANDBOX),
    mark(("worker",), r"(?:\[[\d/ :]+\])? *Started Apptainer shell", Mark.SANDBOX),
    mark(_GYM, rf"(?P<head>{_ROW_FAILED})(?:RayTaskError|UnserializableException)", Mark.RAY_TRACEBACK),
    mark(("worker",), r"│ <think>(?! *</think>)", Mark.REASONED),
    mark(("worker",), r"╭─ . ToolResult │", Mark.TOOL_CALLED),
    mark(_GYM, r"Stirrup agent running in (?:rerun_incomplete \+ )?judge_only mode", Mark.JUDGE_ONLY),
    mark(("client",), r"Resumed from cache\. |\[multistage-elo\] resuming ", Mark.RESUMED),
    mark(("client",), r"- 0 rows that still need to be run", Mark.NOTHING_TO_RUN),
    mark(("client",), r"Finished rollout collection!|\[multistage-elo\] finished multi-stage", Mark.GYM_FINISHED),
    # The body of a refusal is not quoted, since it may repeat the key.
    fault(
        ("judge",),
        _answered("40[13]"),
        "judge-refused",
        Weight.FATAL,
        "the judge refused the key (HTTP {status}) at {server}; stop the run, correct JUDGE_API_KEY or its "
        "access to that model, confirm it with `nelcraft preflight`, and launch again",
    ),
    fault(
        _GYM,
        rf"(?:{_GRADING_FAILED}|{_FROM_THE_JUDGE}).*{KEY_REFUSED}",
        "judge-refused",
        Weight.FATAL,
        "the judge refused the key (HTTP 401, which Gym may show as 500); stop the run, correct JUDGE_API_KEY, "
        "confirm it with `nelcraft preflight`, and launch again",
    ),
    fault(
        ("judge",),
        r"\[model_retry_stop ",
        "judge-quota",
        Weight.FATAL,
        "the judge's quota is used up, and {server} stays off until Gym restarts: {quote}; add credit, then "
        "resume the run",
    ),
    fault(
        ("judge",),
        _answered("404"),
        "judge-error",
        Weight.FATAL,
        "the judge does not know the address or model of {server} (HTTP 404); correct the judge's URL or model "
        "name, confirm it with `nelcraft preflight`, and launch again",
    ),
    fault(
        ("judge",),
        _answered("429"),
        "judge-throttled",
        Weight.CAUSE,
        "the judge throttled {server} (HTTP 429) until Gym gave up; raise the rate limit or lower the "
        "concurrency, then resume the run",
    ),
    fault(
        ("judge",),
        _answered(r"\d+"),
        "judge-error",
        Weight.CAUSE,
        "the judge answered {server} with HTTP {status}: {following}; try it with `nelcraft preflight`, then "
        "resume the run",
    ),
    fault(
        ("judge",),
        r"(?=.*? status=429 )" + _LONG_RETRY,
        "judge-throttled",
        Weight.CAUSE,
        "the judge has throttled one request of {server} {tries} times (HTTP 429); raise the rate limit or "
        "lower the concurrency",
    ),
    fault(
        ("judge",),
        _LONG_RETRY,
        "judge-error",
        Weight.CAUSE,
        "the judge has failed one request of {server} {tries} times (HTTP {status}); try it with `nelcraft preflight`",
    ),
    mark(("judge",), _RETRY, Mark.JUDGE_RETRY),
    fault(
        ("judge",),
        _UNREACHABLE,
        "judge-unreachable",
        Weight.CAUSE,
        "{server} cannot reach the judge: {quote}; check the judge's URL, and that compute nodes may connect to it",
    ),
    fault(
        _GYM,
        r"(?:Rubric|Visual judge) JSON was truncated|Could not extract score|Rubric judge returned no text"
        r"|(?:WARNING:\S*)?judge response has no BOXED|\[structured-rubric\] no valid scores",
        "judge-unparseable",
        Weight.CAUSE,
        "a judge's reply could not be parsed: {quote}; give the judge more output tokens or choose another, "
        "then resume the run",
    ),
    fault(
        _GYM,
        rf"(?:{_ROW_FAILED}|\[gdpval\] |WARNING|Warning).*"
        r"(?:Apptainer container not found at|requires the Apptainer sandbox)",
        "sandbox-missing",
        Weight.FATAL,
        "the Apptainer sandbox image is missing, or none is set; build it with gdpval-sif.sh, point "
        "GDPVAL_CONTAINER_PATH "
        "at it inside the container, and launch again",
    ),
    fault(
        _GYM,
        _ROW_FAILED + r".*(?:Failed to start Apptainer shell|Apptainer shell (?:died|is not))",
        "sandbox-broken",
        Weight.CAUSE,
        "the Apptainer sandbox does not run: {quote}; test the image with `gdpval-sif.sh --check`",
    ),
    fault(
        ("worker", *_GYM),
        r"Warning: failed to (?:copy local file|download) ",
        "input-file-lost",
        Weight.LASTING,
        "a task did not get its input file and was scored anyway: {quote}; make the file reachable from the "
        "job (HF_TOKEN, network or path), and launch a new run",
    ),
    fault(
        _GYM,
        r"(?:WARNING:\S*)?(?:apt-get (?:install libreoffice failed|timed out|is unavailable|install reported success)"
        r"|Unexpected error installing libreoffice|libreoffice --version failed)",
        "libreoffice-missing",
        Weight.LASTING,
        "Gym could not install LibreOffice, so the judge sees only the names of Office files: {quote}; install it in "
        "the container or in pre_cmd, and launch a new run",
    ),
    fault(
        _GYM,
        r"\[gdpval\] no reference deliverable for task",
        "reference-missing",
        Weight.CAUSE,
        "a reference lacks a task: {quote}; `nelcraft preflight` shows what each reference covers",
    ),
    fault(
        _GYM,
        r"\[stirrup-judge_only-missing\] (?P<task>\S+): |\[gdpval\] eval deliverable missing",
        "deliverable-missing",
        Weight.CAUSE,
        "there is nothing to judge: {quote}; check that PERSIST_DELIVERABLES_DIR is absolute and holds "
        "task_<id>/repeat_<n>/",
    ),
    fault(
        ("worker",),
        r"│ <error>Tavily exhausted ",
        "search-failed",
        Weight.NOTICE,
        "the search service refused requests, which lowers the score; check TAVILY_API_KEY with `nelcraft preflight`",
    ),
    fault(
        ("policy",),
        _answered("40[134]"),
        "policy-error",
        Weight.FATAL,
        "the model's endpoint refuses its key, address or model name (HTTP {status}); try it with `nelcraft preflight`",
    ),
    fault(
        ("policy",),
        _UNREACHABLE,
        "policy-unreachable",
        Weight.CAUSE,
        "the model server does not answer: {quote}; check logs/server-*.log for a crash, or check the endpoint's URL",
    ),
    fault(
        ("policy",),
        _answered(r"\d+"),
        "policy-error",
        Weight.CAUSE,
        "the model server answered HTTP {status}: {following}; check its log, its tool-call parser and its "
        "context length",
    ),
    fault(
        ("client",),
        r"- (?P<rows>[1-9]\d*) hit max_attempts",
        "attempts-spent",
        Weight.CAUSE,
        "Gym gave up on {rows} of the rollouts after too many failures; fix their cause, raise "
        "NEMO_GYM_MAX_ROLLOUT_ATTEMPTS, and resume the run",
    ),
    fault(
        _GYM,
        _GRADING_FAILED,
        "judge-failed",
        Weight.SYMPTOM,
        "the judge's grading failed: {quote}; try the judge with `nelcraft preflight`, then resume the run",
    ),
    fault(
        _GYM,
        r"(?=\[stirrup-verify-)" + _ROW_FAILED,
        "judge-failed",
        Weight.SYMPTOM,
        "the judge gave no usable result: {quote}; try the judge with `nelcraft preflight`, then resume the run",
    ),
    fault(
        _GYM,
        r"(?=\[stirrup-timeout_exceeded)" + _ROW_FAILED,
        "task-failed",
        Weight.SYMPTOM,
        "a task ran out of time: {quote}; resume the run, which is faster with fewer tasks left. "
        "If they time out again, raise STIRRUP_PER_TASK_TIMEOUT_S in a new run of both models",
    ),
    fault(_GYM, _ROW_FAILED, "task-failed", Weight.SYMPTOM, "a task failed: {quote}; fix that, then resume the run"),
    fault(
        _GYM,
        _answered(r"(?!500)\d+"),
        "gym-server-failed",
        Weight.SYMPTOM,
        "a request of Gym's server {server} got HTTP {status}; check the address, key and model that it uses",
    ),
    fault(
        ("gym", "judge", "policy"),
        EXCEPTION,
        "gym-server-failed",
        Weight.SYMPTOM,
        "Gym's server {server} failed: {context}; read the traceback above that line",
    ),
    fault(
        ("client",),
        r"Rollouts missing from the score: [1-9]|\[multistage-elo\] .* remains incomplete",
        "rows-lost",
        Weight.SYMPTOM,
        "Gym lost rollouts: {quote}; resume the run to try them again",
    ),
)
