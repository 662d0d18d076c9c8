"""Variables: how they are declared, where they are read, and names confused with values."""

import re
from collections.abc import Iterator

from nelcraft.base.redaction import SECRET_SHAPE, is_secret_name
from nelcraft.config.launcher import PREFIXES, EnvVar, JobConfig
from nelcraft.config.spelling import did_you_mean, nearest
from nelcraft.config.text import is_known
from nelcraft.config.tree import Node
from nelcraft.launcher.lint.containers import ALWAYS_SET, Container
from nelcraft.launcher.lint.gym import LEFT_TO_GYM
from nelcraft.launcher.lint.linted_config import LintedConfig
from nelcraft.launcher.lint.literal_secrets import VARIABLE_NAME, is_placeholder, looks_generated
from nelcraft.launcher.lint.rule import GYM_BLOCK, Hit, line_of, rule

# What sbatch and srun set inside a job. Users also start the names of their own variables with SLURM_.
_SET_BY_SLURM = re.compile(
    r"SLURMD_NODENAME|SLURM_(?:JOBID|NODELIST|NNODES|NTASKS\w*|NPROCS|PROCID|LOCALID|NODEID|GTIDS|RESTART_COUNT"
    r"|JOB_(?:ID|NAME|NODELIST|NUM_NODES|CPUS_PER_NODE|GPUS|ACCOUNT|PARTITION|QOS|USER|[UG]ID|(?:START|END)_TIME)"
    r"|(?:ARRAY|STEP|SUBMIT|TASK|TASKS|CPUS|GPUS|MEM)_\w+|GPUS)"
)


@rule("env-prefix", "error", "evaluation.env_vars")
def env_prefix(linted: LintedConfig) -> Iterator[Hit]:
    """Each value under `env_vars` must be `lit:TEXT`, `host:NAME` or `runtime:NAME`, with no space after the colon. The
    launcher writes a literal between double quotes without escaping it, so the cluster's shell expands any `$` in it.

    Before:
        HF_HOME: /cache/hf
    After:
        HF_HOME: lit:/cache/hf
    """
    for name, variable in linted.declared_variables():
        if hit := _prefix_fault(name, variable):
            yield hit


def _prefix_fault(name: str, variable: EnvVar) -> Hit | None:
    at, value = variable.node.at, variable.value
    if not name.isidentifier() and is_known(name):
        return Hit(variable.node.key_at, f"`{name}` cannot be the name of a variable", "use letters, digits and `_`")
    if variable.prefix is None and not value.startswith("__unknown"):
        meant = nearest(value.partition(":")[0], PREFIXES, 0.55) if ":" in value else None
        guess = meant or ("host" if is_secret_name(name) or re.fullmatch(r"\$?[A-Z_]+", value) else "lit")
        return Hit(at, f"the value of {name} lacks `lit:`, `host:` or `runtime:`", f"start it with `{guess}:`")
    if variable.prefix is None:
        was_resolved = "oc.env" in variable.node.written.origin().scalar.value
        return Hit(at, f"the value of {name} lacks its prefix", "write `host:NAME`") if was_resolved else None
    if variable.prefix != "lit":
        message = f"`{variable.prefix}:` takes the bare name of a variable, with no `$`, space or value"
        return (
            None if _is_a_name(value) or not is_known(value) else Hit(at, message, f"write `{variable.prefix}:{name}`")
        )
    if value[:1].isspace():
        return Hit(at, f"{name} starts with the space after `lit:`", "remove the space", severity="warning")
    if re.search(r'(?<!\\)(?:["`]|\$[A-Za-z_({])', value) and not re.search(r"\$\{?(?:HOME|USER|SLURM_\w+)\b", value):
        message = f"the job's batch script, not the container, interprets the `$`, quote or backtick in {name}"
        fix = "escape it with `\\`, or pass a variable with `host:NAME`"
        return Hit(at, message, fix).as_warning_if(not is_secret_name(name))
    return None


@rule("unset-variable", "warning", "evaluation")
def unset_variable(linted: LintedConfig) -> Iterator[Hit]:
    """Only the variables under `env_vars` reach a container, and `deployment` and `evaluation` each have their own. Any
    other variable is empty there unless the image sets it, and under `set -u` reading it ends the script. A new shell
    sees only exported variables.

    Before:
        pre_cmd: mkdir -p "$SCRATCH_DIR/work"
    After:
        env_vars:
          SCRATCH_DIR: lit:/cache/scratch
        pre_cmd: mkdir -p "$SCRATCH_DIR/work"
    """
    if linted.executor == "lepton" or not linted.is_complete:
        return
    for container in linted.containers:
        if not container.effects.sources_unknown_file:
            yield from _unset_in(linted, container)


def _unset_in(linted: LintedConfig, container: Container) -> Iterator[Hit]:
    effects = container.effects
    wanted = [name for name in effects.unset_reads if name not in effects.handled or is_secret_name(name)]
    wanted += effects.fatal_reads
    for gym in (gym for gym in linted.gym_calls if gym.container is container):
        for word in gym.call.words:
            left = (match for match in LEFT_TO_GYM.finditer(word) if match[2] is None)
            wanted += [word.cut(*match.span(1)) for match in left if match[1] not in gym.call.environment]
    if isinstance(container.owner, JobConfig):
        names = (node.text for node in _key_names(container.owner))
        wanted += [name for name in names if _is_a_name(name) and name not in container.env_vars | effects.exports]
    for name in {str(name): name for name in reversed(wanted)}.values():
        if is_known(name) and not ALWAYS_SET.fullmatch(name):
            message = f"${name} is used here, but the container does not get it{did_you_mean(name, container.env_vars)}"
            yield Hit(name.at(), message, "declare it under this container's `env_vars`, or export it first")


def _key_names(job: JobConfig) -> Iterator[Node]:
    """The settings that take the name of a key's variable."""
    yield job.endpoint.get("api_key_name")
    if job.command is None:
        extra = job.params.get("extra").walk()
        yield from (
            node for path, node in extra if path[-1:] in (("api_key",), ("api_key_name",)) and "nemo_gym" not in path
        )


@rule("host-variable", "warning", GYM_BLOCK)
def host_variable(linted: LintedConfig) -> Iterator[Hit]:
    """`${oc.env:NAME}` reads the environment of the shell that submits the job. It cannot see what `env_vars`,
    `pre_cmd` or Slurm set inside the job, so it either fails or silently gives its default.

    Before:
        overrides: ++cache_dir=${oc.env:HF_HOME,/tmp}
    After:
        overrides: ++cache_dir=$HF_HOME
    """
    declared = {name: variable.node.key_at for name, variable in linted.declared_variables()}
    declared |= {name: value.at() for effects in linted.effects for name, value in effects.exports.items()}
    reads = linted.config.resolution.host_reads
    passed_on = {name for name, each in linted.declared_variables() if (each.prefix, each.value) == ("host", name)}
    passed_on |= {read.name for read in reads if read.path[-2:] == ("env_vars", read.name)}
    for read in reads:
        if (read.name in declared or _SET_BY_SLURM.fullmatch(read.name)) and read.name not in passed_on:
            related = f"the job sets it at {line_of(declared[read.name], read.at)}" if read.name in declared else None
            message = f"{read.name} is read on the submitting host here, but it is set only inside the job"
            yield Hit(read.at, message, f"write `${read.name}`", related)


@rule("name-for-value", "error", "evaluation.env_vars")
def name_for_value(linted: LintedConfig) -> Iterator[Hit]:
    """Gym and `lit:` variables need the value of a key. If you give them its name, they send that name as the key, and
    every request is refused.

    Before:
        JUDGE_API_KEY: lit:JUDGE_API_KEY
    After:
        JUDGE_API_KEY: host:JUDGE_API_KEY
    """
    for name, variable in linted.declared_variables():
        value = variable.value
        is_a_name = value == name or (is_secret_name(name) and _names_a_key(value)) or value.startswith("host:")
        if variable.prefix == "lit" and is_a_name and not is_placeholder(value):
            yield Hit(variable.node.at, f"{name} is set to a name, not to a value", "write `host:` in place of `lit:`")
    for gym in linted.gym_calls:
        for setting in gym.settings.values():
            name = re.sub(r"^(?:host:|\$)", "", str(setting.value))
            is_a_name = name != setting.value or is_secret_name(setting.key) or name in gym.container.env_vars
            if is_a_name and (_names_a_key(name) or name in gym.container.env_vars) and not is_placeholder(name):
                is_harmless = is_placeholder(gym.call.environment.get(name, ""))
                is_harmless |= setting.key == "policy_api_key" and bool(linted.policy_commands)
                message = f"`{setting.key.rpartition('.')[2]}` gets the name {name}, but Gym needs its value"
                fix = f"write `='\\${{oc.env:{name}}}'`"
                yield Hit(setting.value_at, message, fix).as_warning_if(is_harmless)


def _is_a_name(text: str) -> bool:
    """Some keys are identifiers too."""
    return text.isidentifier() and not SECRET_SHAPE.search(text) and ("_" in text or not looks_generated(text))


def _names_a_key(value: str) -> bool:
    return bool(VARIABLE_NAME.fullmatch(value)) and is_secret_name(value)


@rule("value-for-name", "error", "evaluation.nemo_evaluator_config.target.api_endpoint")
def value_for_name(linted: LintedConfig) -> Iterator[Hit]:
    """`api_key_name` and a harness's `api_key` need the bare name of the variable that holds the key.

    Before:
        api_key_name: $JUDGE_API_KEY
    After:
        api_key_name: JUDGE_API_KEY
    """
    for node in (node for job in linted.config.jobs for node in _key_names(job)):
        if node.known and node.text and not _is_a_name(node.text) and not is_placeholder(node.text):
            fix = "write only the name, and declare that variable under `env_vars`"
            yield Hit(node.at, "this setting needs the name of a variable, not its value", fix)
