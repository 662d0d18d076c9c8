"""What Slurm, the launcher's scripts, the evaluator and the model server write."""

from nelcraft.readers.launcher.signatures.kinds import EXCEPTION, Mark, Weight, fault, mark

_SLURM_SAYS = r"(?:\[[^\]]*\] ?)?(?:slurmstepd[\w.-]*: )?(?:error: )?"

JOB_SIGNATURES = (
    mark(("client",), r"RuntimeError: Evaluation failed! Please consult", Mark.EVALUATOR_FAILED),
    mark(
        ("slurm",),
        _SLURM_SAYS + r"\*\*\* JOB .* CANCELLED AT .* DUE TO (?:TIME LIMIT|PREEMPTION|NODE FAILURE)",
        Mark.CUT_OFF,
    ),
    mark(("slurm",), _SLURM_SAYS + r"\*\*\* JOB .* CANCELLED AT ", Mark.CANCELLED),
    mark(("client",), r"(?:\^C)?(?:KeyboardInterrupt|Aborted!|Terminated|Killed)$", Mark.INTERRUPTED),
    mark(("client", "model"), _SLURM_SAYS + r"\*\*\* STEP .* CANCELLED AT ", Mark.STEP_STOPPED),
    mark(
        ("slurm",),
        r"srun: error: \S+ tasks? \S+ (?:Exited with exit code|Killed|Segmentation|Aborted)",
        Mark.STEP_FAILED,
    ),
    mark(("slurm",), r"previous SLURM_JOB_ID \d+ finished with .* EXIT!", Mark.NOT_AN_ATTEMPT),
    fault(
        ("export",),
        r"Export completed: \{'error': .(?:Export failed: )?(?P<cause>.*).\}",
        "export-lost",
        Weight.CRASH,
        "{cause}",
    ),
    mark(("export",), r"Export completed: ", Mark.EXPORTED),
    fault(
        ("model",),
        r".*?(?P<cause>(?:CUDA out of memory|OutOfMemoryError|No available memory for the cache).*)",
        "model-server-died",
        Weight.CAUSE,
        "the model server ran out of GPU memory: {cause}; give it more GPUs, or lower --max-model-len or "
        "--max-num-seqs",
    ),
    fault(
        ("model",),
        r".*pass the argument `trust_remote_code=True`",
        "model-server-died",
        Weight.CAUSE,
        "the model needs to run its checkpoint's own Python; if you trust it, add --trust-remote-code to the "
        "server's flags",
    ),
    fault(
        ("model",),
        r"(?:ERROR [^\]]*\] )?(?:[\w.]*EngineDeadError|EngineCore encountered a fatal error)",
        "model-server-died",
        Weight.FATAL,
        "the model server's engine died: {quote}; read this log above that line, fix the deployment, and "
        "resume the run",
    ),
    fault(
        ("model",),
        rf"(?:ERROR [^\]]*\] )?(?P<cause>(?:{EXCEPTION}|[\w .]+: error: ).*)",
        "model-server-error",
        Weight.CRASH,
        "the model server died: {cause}; fix the deployment, and launch again",
    ),
    fault(
        ("slurm",),
        r"(?:\S+ )?server process \d+ died",
        "model-server-died",
        Weight.FATAL,
        "the model server died before it was ready; read the end of logs/server-*.log",
    ),
    fault(
        ("slurm",),
        r"Health check timeout after",
        "model-server-died",
        Weight.FATAL,
        "the model server never became ready: {quote}; read logs/server-*.log, or raise "
        "execution.endpoint_readiness_timeout",
    ),
    fault(("client",), r"(?:GDPVal|Job) setup failed: ", "setup-failed", Weight.FATAL, "{quote}"),
    fault(("client",), r"^Stopped early: ", "stopped-early", Weight.FATAL, "{quote}"),
    fault(("client",), r"^Benchmark \S+ failed: ", "job-crashed", Weight.CRASH, "{quote}"),
    fault(
        ("slurm", "client"),
        _SLURM_SAYS + r"(?:Detected \d+ oom[_-]kill|srun: error: .*Out Of Memory)",
        "out-of-memory",
        Weight.CRASH,
        "Slurm killed a process that ran out of memory: {quote}; ask for more, or lower the concurrency",
    ),
    fault(
        ("slurm", "client", "model"),
        _SLURM_SAYS + r"pyxis: (?:.*\[ERROR\]|couldn't|failed)",
        "container-failed",
        Weight.CRASH,
        "the container did not start: {quote}; check the image and the mounts with `nelcraft preflight`",
    ),
    fault(
        ("slurm",),
        r"ERROR: Maximum total walltime",
        "walltime-spent",
        Weight.FATAL,
        "the run and its resumed jobs have used up execution.max_walltime; raise it in run.sub, and resume the run",
    ),
    fault(
        ("client",),
        r"\S+: (?:-c: )?line \d+: ",
        "command-failed",
        Weight.CRASH,
        "the job's command or pre_cmd failed in bash: {quote}; `nelcraft lint` shows where a command is cut "
        "or misquoted",
    ),
    fault(
        ("client",),
        r"(?:hydra|omegaconf|jinja2|pydantic\w*|nemo_gym|nemo_evaluator)\.[\w.]*(?:Error|Exception|Found)\w*: "
        r"|Error: |(?:gym|nemo-evaluator)[\w ]*: error: "
        r"|ValueError: (?:Missing required configuration|Invalid parameter)"
        r"|LexerNoViableAlt|(?:mismatched|extraneous) input "
        r"|no viable alternative|Error parsing override|Ambiguous value for argument|Could not (?:override|append)",
        "config-error",
        Weight.CRASH,
        "the job rejected its configuration: {context}; correct it, and run `nelcraft lint` and `nelcraft rehearse`",
    ),
    fault(
        ("client",),
        EXCEPTION,
        "job-crashed",
        Weight.SYMPTOM,
        "the job stopped with an error: {context}; read the traceback above that line",
    ),
    fault(
        ("export",),
        rf"{EXCEPTION}|ERROR: |.*?(?:Error exporting job|Error logging artifacts|MLflow package not installed)",
        "export-error",
        Weight.CRASH,
        "{context}",
    ),
    fault(
        ("export", "slurm"),
        r"Export to \S+ failed|Some jobs failed to export|WARNING: Failed to submit export job",
        "export-lost",
        Weight.CRASH,
        "{quote}",
    ),
)
