"""One config, with everything that the rules ask about it worked out once."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

from nelcraft.catalog.benchmarks import Benchmark, benchmark_of, on_gym
from nelcraft.config.inputs import NO_CLUSTER
from nelcraft.config.launcher import RESULTS_DIR, EnvVar, JobConfig, LauncherConfig, Mount
from nelcraft.config.text import Fault, SourceFile, Text, is_known
from nelcraft.config.tree import KeyPath, Node
from nelcraft.launcher.lint.containers import Container, containers_of, is_under
from nelcraft.launcher.lint.footnotes import ModelUnderTest, model_under_test
from nelcraft.launcher.lint.gym import GymCall, gym_calls
from nelcraft.launcher.lint.schema import UnknownKey, WrongValue, violations
from nelcraft.launcher.lint.server_command import ServerCommand, server_commands
from nelcraft.launcher.lint.shell.state import Effects


@dataclass(frozen=True)
class LintedConfig:
    config: LauncherConfig
    # Unfilled placeholders are allowed.
    template: bool
    # A part of a config, such as a block in a recipe.
    fragment: bool
    # Why the file is not YAML. The config is then empty, and only its text can be checked.
    syntax_fault: Fault | None = None

    @property
    def root(self) -> Node:
        """Composed and resolved."""
        return self.config.root

    @property
    def written(self) -> Node:
        """Composed, not resolved."""
        return self.config.composition.root

    @property
    def sources(self) -> list[SourceFile]:
        return [file.source for file in self.config.composition.files]

    @property
    def is_complete(self) -> bool:
        """Whether this is the whole config, so that a setting that is missing here is missing from the job."""
        return not self.fragment and self.config.composition.complete and not self.syntax_fault

    @property
    def executor(self) -> str:
        return self.root.get("execution", "type").text

    @property
    def is_for_this_machine(self) -> bool:
        return bool(self.root.get("execution", "account").value == NO_CLUSTER)

    @cached_property
    def faults(self) -> list[Fault]:
        of_jinja = [
            fault for container in self.containers if container.rendering for fault in container.rendering.faults
        ]
        return [*filter(None, [self.syntax_fault]), *self.config.faults, *of_jinja]

    @cached_property
    def violations(self) -> list[UnknownKey | WrongValue]:
        return list(violations(self.root))

    @cached_property
    def containers(self) -> list[Container]:
        return containers_of(self.config)

    @property
    def effects(self) -> list[Effects]:
        return [container.effects for container in self.containers]

    @property
    def scripts(self) -> list[Text]:
        return [script for effects in self.effects for script in effects.scripts]

    @cached_property
    def gym_calls(self) -> list[GymCall]:
        return [call for container in self.containers for call in gym_calls(container)]

    @property
    def fully_known_gdpval_runs(self) -> list[GymCall]:
        """The GDPVal runs whose settings are all visible."""
        return [run for run in self.gdpval_runs if self.is_complete and not run.hidden]

    @property
    def gdpval_runs(self) -> list[GymCall]:
        return [call for call in self.gym_calls if call.collects and call.is_gdpval]

    @property
    def generating_gdpval_runs(self) -> list[GymCall]:
        """Those in which the model does the tasks. The others only judge."""
        return [run for run in self.gdpval_runs if run.generates]

    @cached_property
    def server_commands(self) -> list[ServerCommand]:
        return [command for container in self.containers for command in server_commands(container)]

    @property
    def policy_commands(self) -> list[ServerCommand]:
        return [command for command in self.server_commands if command.server.name == "deployment"]

    @cached_property
    def model(self) -> ModelUnderTest:
        return model_under_test(self.root, self.sources[0].text)

    @property
    def template_name(self) -> str | None:
        return self.config.template_name

    @property
    def own_section(self) -> Node:
        """The settings of the template that the config was made from."""
        return self.root.get(self.template_name or "")

    @property
    def benchmark_jobs(self) -> list[tuple[Benchmark, JobConfig]]:
        """The jobs that run known benchmarks."""
        return [(benchmark, job) for job in self.config.jobs if (benchmark := benchmark_of(job.name))]

    @property
    def served_benchmarks(self) -> list[Benchmark]:
        """The known benchmarks that the model must answer, whether the suite or Gym runs them."""
        entries = self.root.get("gym", "benchmarks").items
        of_gym = (on_gym(entry.get("config").text) for entry in entries if entry.get("config").text)
        return [*(benchmark for benchmark, _ in self.benchmark_jobs), *filter(None, of_gym)]

    def declared_variables(self) -> Iterator[tuple[str, EnvVar]]:
        """Every entry of every `env_vars` that the launcher reads, even one that a later entry replaces."""
        sections = [self.root, self.root.get("evaluation"), self.root.get("export")]
        sections += [owner.node for owner in self.config.jobs_and_servers]
        for section in sections:
            yield from ((name, EnvVar.of(node)) for name, node in section.get("env_vars").entries.items())

    def is_read(self, path: KeyPath) -> bool:
        """Whether an interpolation or an alias uses this value, or a part of it."""
        if any(target[: len(path)] == path for _, target, _ in self.config.resolution.references):
            return True
        aliased = {at for file in self.config.composition.files for at in file.aliased}
        return len(path) == 1 and any(node.at in aliased for _, node in self.written.get(*path).walk())

    def is_unmounted(self, path: str, mounts: list[Mount]) -> bool:
        """Whether a container certainly lacks this path."""
        if not (self.is_complete and self.executor in ("slurm", "local") and path.startswith("/")):
            return False
        folders = [RESULTS_DIR, *(mount.container for mount in mounts)]
        if self.executor == "slurm" and self.root.get("execution", "mounts", "mount_home").value is not False:
            folders += ["/home", "/root", "/users"]
        is_certain = is_known("".join(PurePosixPath(path).parts[:2])) and all(map(is_known, folders))
        known_part = path.partition("__unknown")[0]
        may_reach_a_mount = known_part != path and any(folder.startswith(known_part) for folder in folders)
        return is_certain and not may_reach_a_mount and not any(is_under(path, folder) for folder in folders)
