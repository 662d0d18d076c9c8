"""A job's containers: their mounts, and their scripts, followed in the launcher's order and environment."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from nelcraft.base.redaction import is_secret_name
from nelcraft.config.launcher import Deployment, EnvVar, JobConfig, LauncherConfig, Mount
from nelcraft.config.render import Rendering
from nelcraft.config.text import UNKNOWN, LimitError, Text
from nelcraft.config.tree import KeyPath, Node
from nelcraft.launcher.lint.shell.base import Shell
from nelcraft.launcher.lint.shell.interpreter import Interpreter
from nelcraft.launcher.lint.shell.state import Effects, ShellState, joined, secret_mark

_ARGUMENTS = re.compile(r"""(?:\{%.*?%\}|#.*\n|\s)*+["']?(?:\+\+?[\w.]+=|--\w)""")
_RUNS_GYM = re.compile(r"\bng_\w*rollouts\b|\bgym eval\b")
# The variables that a container has without a declaration: from bash, the image, Slurm or the launcher.
ALWAYS_SET = re.compile(
    r"HOME|USER|LOGNAME|SHELL|TERM|LANG|PWD|OLDPWD|TMPDIR|HOSTNAME|HOSTTYPE|MACHTYPE|OSTYPE|E?UID|PPID|S?RANDOM|SECONDS"
    r"|LINENO|IFS|REPLY|OPT(?:ARG|IND)|PIPESTATUS|FUNCNAME|SHELLOPTS|SHLVL|PS\d|EPOCH\w+|MAPFILE|_|VIRTUAL_ENV"
    r"|(?:LD_LIBRARY_|LIBRARY_|PYTHON|MAN|CLASS|C|PKG_CONFIG_)?PATH"
    r"|(?:BASH|LC_|SLURM|CUDA_|NVIDIA_|CONDA_|PMIX?_|OMPI_)\w*(?<!PATH)|\w*MASTER_IP|\w*ALL_NODE_IPS|PROC_ID"
    r"|NODES_PER_INSTANCE|NEMO_EVALUATOR_DATASET_DIR|cmd|code"
)
# What any image has without a mount.
IMAGE_FOLDERS = re.compile(r"/(?:bin|dev|etc|lib\w*|opt|proc|root|run|sbin|srv|sys|tmp|usr|var|workspace|app)(?:/|$)")


@dataclass(frozen=True)
class Container:
    """The scripts of one container."""

    owner: JobConfig | Deployment | None
    env_vars: dict[str, EnvVar]
    effects: Effects
    # Of the task command: the config's own, or one assumed for the blocks of arguments that the image's command pastes.
    rendering: Rendering | None = None

    @property
    def templates(self) -> str:
        """Every version of the task command that Jinja was given."""
        return " ".join(self.rendering.templates) if self.rendering else ""


def containers_of(config: LauncherConfig) -> list[Container]:
    containers = [
        *(job_container(job, {}, config.servers) for job in config.jobs),
        *map(_server_container, config.servers),
    ]
    if install := config.root.get("execution", "auto_export", "launcher_install_cmd").text:
        env_vars = config.env_vars(config.root.get("export"))
        shell = _shell(env_vars, {})
        _follow(shell, install)
        containers.append(Container(None, env_vars, shell.effects))
    return containers


def job_container(job: JobConfig, host: Mapping[str, str], servers: list[Deployment]) -> Container:
    """`host` gives the values of `host:` variables that are no secrets."""
    shell = _shell(job.env_vars, host, job.endpoint.get("api_key_name").text)
    shell.effects.handled.update(name for server in servers for name in _addresses(server))
    shell.effects.bundled = job.files
    rendering = job.rendering or _assumed_command(job)
    _follow(shell, job.pre_cmd)
    if rendering:
        with shell.main_process(shell.state.child()):
            _follow(shell, rendering.text)
    _follow(shell, job.post_cmd)
    return Container(job, job.env_vars, shell.effects, rendering)


def argument_blocks(job: JobConfig) -> Iterator[tuple[KeyPath, Node]]:
    """Strings under `params.extra` that hold command-line arguments."""
    extra = job.params.get("extra")
    return ((path, node) for path, node in extra.walk() if "command" not in path and _ARGUMENTS.match(node.text))


def _assumed_command(job: JobConfig) -> Rendering | None:
    blocks = {path: node.text.cut(0, len(node.text.rstrip())) for path, node in argument_blocks(job)}
    if not blocks:
        return None
    place = next(iter(blocks.values()))
    gym = {path: block for path, block in blocks.items() if "nemo_gym" in path}
    lines = [[place.stand_in("harness"), block] for path, block in blocks.items() if path not in gym]
    for program, other_step in (("ng_prepare_benchmark", "collect|rollout"), ("ng_e2e_collect_rollouts", "prep")):
        if pasted := [block for path, block in gym.items() if not re.search(other_step, path[-1])]:
            lines.append([place.stand_in(program), *pasted])
    return job.render(joined([joined(line, place) for line in lines], place, "\n"))


def _server_container(server: Deployment) -> Container:
    shell = _shell(server.env_vars, {})
    pre_cmd, command = server.node.get("pre_cmd").text, server.node.get("command").text
    _follow(shell, pre_cmd)
    state = shell.state.child()
    if server.name != "deployment" and server.node.get("num_instances").value in (None, 1):
        # The launcher pastes this command into the shell of its pre_cmd, or else into its own traced script.
        state = shell.state if pre_cmd else replace(state, tracing=server.node.key_at)
    with shell.main_process(state):
        _follow(shell, command)
    return Container(server, server.env_vars, shell.effects)


def _addresses(server: Deployment) -> list[str]:
    """The variables in which the launcher tells a task of an auxiliary deployment."""
    prefix = server.node.get("env_prefix").text or server.name.upper()
    return [f"{prefix}_MODEL_ID", *(f"{prefix}_{name.upper()}_URL" for name in server.node.get("endpoints").entries)]


def _shell(env_vars: dict[str, EnvVar], host: Mapping[str, str], key_name: str = "") -> Shell:
    environment: dict[str, Text] = {}
    for name, variable in env_vars.items():
        source = variable.value
        if variable.prefix in ("lit", None):
            environment[name] = source
        elif name == key_name or is_secret_name(name) or is_secret_name(source):
            environment[name] = source.stand_in(secret_mark(name if name.isidentifier() else "KEY"))
        else:
            environment[name] = source.stand_in(host.get(source, UNKNOWN) if variable.prefix == "host" else UNKNOWN)
    return Interpreter(ShellState.of(environment))


def _follow(shell: Shell, script: Text) -> None:
    if not script:
        return
    try:
        shell.run_to_exit(script)
        for path in list(shell.effects.files):
            if written := _unstarted_script(shell.effects, path):
                with shell.subshell(shell.state.child()):
                    shell.run_to_exit(written)
    except RecursionError:
        raise LimitError(f"{script.at().file}: a script nests too deeply to follow; flatten it") from None


def _unstarted_script(effects: Effects, path: str) -> Text | None:
    """A script that the job writes, and must then start by some means that we do not follow."""
    written = effects.file(path)
    if not written or written.at() in {script.at() for script in effects.scripts}:
        return None
    is_data = path.endswith((".py", ".yaml", ".yml", ".json", ".txt", ".md", ".log"))
    return written if path.endswith(".sh") or (_RUNS_GYM.search(written) and not is_data) else None


def is_under(path: str, folder: str) -> bool:
    return PurePosixPath(path).is_relative_to(folder)


def mount_of(path: str, mounts: list[Mount]) -> Mount | None:
    """The innermost mount that holds this path of the container."""
    holding = (mount for mount in mounts if mount.container.startswith("/") and is_under(path, mount.container))
    return max(holding, key=lambda mount: len(mount.container), default=None)


def inside_name(path: str, mounts: list[Mount]) -> str | None:
    """What the container calls this path of the host."""
    for mount in mounts:
        if mount.host.startswith("/") and is_under(path, mount.host):
            return str(mount.container / PurePosixPath(path).relative_to(mount.host))
    return None


def mount_advice(path: str, mounts: list[Mount]) -> str:
    inside = inside_name(path, mounts)
    return f"write {inside}, its path inside the container" if inside else "mount its folder under `execution.mounts`"
