"""The ways in which a key reaches a log, a saved config or the process list."""

from collections.abc import Iterator

from nelcraft.base.redaction import is_secret_name
from nelcraft.config.pinned_launcher import harnesses_of
from nelcraft.config.text import Position
from nelcraft.launcher.lint.linted_config import LintedConfig
from nelcraft.launcher.lint.literal_secrets import could_be_secret, literal_secrets
from nelcraft.launcher.lint.repairs import pause_tracing
from nelcraft.launcher.lint.rule import GYM_BLOCK, Hit, line_of, rule
from nelcraft.launcher.lint.shell.state import SECRET_MARK, Leak

_SAVED = "run.sub, the saved configs and any export"


@rule("traced-secret", "error", "evaluation")
def traced_secret(linted: LintedConfig) -> Iterator[Hit]:
    r"""Under `set -x`, bash prints each command with its variables expanded, including tests and assignments. The job
    log is kept on a shared disk and exported. `(set +x)` lasts only until its closing parenthesis, and tracing that
    `pre_cmd` leaves on is still on in `post_cmd`.

    Before:
        pre_cmd: |
          set -x
          test -n "$HF_TOKEN"
    After:
        pre_cmd: |
          set -x
          test -n "\${HF_TOKEN:+set}"
    """
    traced = [leak for leak in _leaks(linted) if leak.tracing_from]
    # A loop or a function may reach one place many times.
    for leak in {(_place(leak)[0], leak.name): leak for leak in reversed(traced)}.values():
        at, source = _place(leak)
        yield Hit(
            at,
            f"the shell's trace prints ${leak.name} to the job log",
            "put `set +x` before this command; if this config has already run, rotate the key",
            "; ".join(filter(None, [f"tracing starts at {line_of(leak.tracing_from or at, at)}", source])),
            repair=pause_tracing(leak, traced),
        )


@rule("printed-secret", "error", "evaluation")
def printed_secret(linted: LintedConfig) -> Iterator[Hit]:
    """What a script prints goes to the job log, and what it writes under /results becomes part of the artifacts. Both
    are kept on a shared disk and exported.

    Before:
        pre_cmd: env | sort
    After:
        pre_cmd: env | cut -d= -f1 | sort
    """
    names: dict[tuple[Position, str], dict[str, None]] = {}
    for leak in _leaks(linted):
        if leak.way != "trace":
            names.setdefault((_place(leak)[0], leak.way), {})[f"${leak.name}"] = None
    for (at, way), leaked in names.items():
        where = "the job log" if way == "log" else "a file under /results"
        yield Hit(at, f"this writes {', '.join(leaked)} to {where}", "do not print the value")


@rule("secret-in-argument", "warning", GYM_BLOCK)
def secret_in_argument(linted: LintedConfig) -> Iterator[Hit]:
    r"""Every user of the node can read a program's arguments. Gym also saves its arguments in a world-readable folder
    and serves them without a password. Gym reads `HF_TOKEN`, `JUDGE_API_KEY` and `TAVILY_API_KEY` from the environment,
    and can resolve any other variable itself.

    Before:
        overrides: ++policy_api_key=$HF_TOKEN
    After:
        overrides: ++policy_api_key='\${oc.env:HF_TOKEN}'
    """
    gym_calls = [gym.call for gym in linted.gym_calls]
    reported: set[Position] = set()
    for call in (call for effects in linted.effects for call in effects.calls if not call.is_builtin):
        for word in call.words:
            for mark in SECRET_MARK.finditer(word):
                fix = "let the program read it from the environment or from standard input"
                if call in gym_calls:
                    fix = f"let Gym read it from the environment, for example with `='\\${{oc.env:{mark[1]}}}'`"
                if word.at(mark.start()) not in reported:
                    reported.add(word.at(mark.start()))
                    message = f"${mark[1]} is an argument of `{call.program}`, so `ps` shows it to everyone on the node"
                    yield Hit(word.at(mark.start()), message, fix)


@rule("resolved-secret", "error", "evaluation.env_vars")
def resolved_secret(linted: LintedConfig) -> Iterator[Hit]:
    """`${oc.env:...}` puts the value itself into the config, which is saved in `run.sub`, in the artifacts and in
    MLflow. `host:` passes the value through a separate file instead.

    Before:
        HF_TOKEN: lit:${oc.env:HF_TOKEN}
    After:
        HF_TOKEN: host:HF_TOKEN
    """
    for read in linted.config.resolution.host_reads:
        is_for_a_key = "env_vars" in read.path and is_secret_name(read.path[-1])
        is_a_name = linted.written.get(*read.path).text.startswith(("host:", "runtime:"))
        if is_secret_name(read.name) or (is_for_a_key and not is_a_name):
            fix = f"declare `{read.name}: host:{read.name}` under `env_vars`, and let the job read it there"
            yield Hit(read.at, f"the value of {read.name} is written into {_SAVED}", fix)


@rule("literal-secret", "error", "evaluation.env_vars")
def literal_secret(linted: LintedConfig) -> Iterator[Hit]:
    """The config, including its comments, is copied into `run.sub`, the artifacts and MLflow, and usually into git.

    Before:
        JUDGE_API_KEY: lit:7c1e55d09b2a4f63
    After:
        JUDGE_API_KEY: host:JUDGE_API_KEY
    """
    names = {source.at(offset): "NAME" for source in linted.sources for offset, _ in literal_secrets(source.text)}
    for name, variable in linted.declared_variables():
        if variable.prefix == "lit" and is_secret_name(name) and could_be_secret(variable.value):
            names[variable.value.at()] = name
    for at, name in names.items():
        fix = f"keep it in .env, pass it with `{name}: host:{name}`, and rotate it if this file was shared or run"
        yield Hit(at, f"a secret is written out here, and would be copied into {_SAVED}", fix)


@rule("exported-secret", "error")
def exported_secret(linted: LintedConfig) -> Iterator[Hit]:
    """tau2 writes the API keys of the model and the user simulator into its results. With `only_required: false`, the
    export uploads that file.

    Before:
        evaluation: {tasks: [name: tau2_bench_telecom]}
        export: {mlflow: {only_required: false}}
    After:
        evaluation: {tasks: [name: tau2_bench_telecom]}
        export: {mlflow: {only_required: true}}
    """
    if any("tau2_bench" in harnesses_of(job.name) for job in linted.config.jobs):
        for name, destination in linted.root.get("export").entries.items():
            if (setting := destination.get("only_required")).value is False:
                yield Hit(setting.key_at, f"the export to {name} would include the keys in tau2's results", "delete it")


def _leaks(linted: LintedConfig) -> Iterator[Leak]:
    return (leak for effects in linted.effects for leak in effects.leaks)


def _place(leak: Leak) -> tuple[Position, str | None]:
    """The command that leaks and, when Jinja pastes the secret into it, where from."""
    pasted_at = leak.use.origin().pasted_at
    if pasted_at is None or leak.use.origin().scalar.style == "|":
        return leak.use.at(), None
    return pasted_at, f"the secret is pasted from {line_of(leak.use.at(), pasted_at)}"
