"""Whether GDPVal's sandbox image executes, as gdpval-sif.sh sees it."""

import shlex
import shutil

from nelcraft.base.locations import AGENTS
from nelcraft.launcher.lint.gym import GymCall
from nelcraft.launcher.lint.gym_keys import AGENT
from nelcraft.launcher.preflight.probe import Probe, Setting, Step, Subject, host_path
from nelcraft.launcher.ssh import run_script
from nelcraft.machine import toolchain

_NO_APPTAINER = 3
# Without FUSE, Apptainer unpacks all of the image's gigabytes before it starts.
_SLOWER_THAN_OTHERS = 4


def plan_sandbox(setting: Setting, gdpval: GymCall) -> Probe | Step:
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
    return Step([subject], lambda: [_probe(subject, setting)])


def _probe(subject: Subject, setting: Setting) -> Probe:
    script = (AGENTS / "scripts" / "gdpval-sif.sh").read_text()
    timeout = setting.timeout * _SLOWER_THAN_OTHERS
    done = run_script(setting.login, script, "--check", subject.target, timeout=timeout)
    if done.returncode == _NO_APPTAINER and setting.here and not shutil.which("apptainer"):
        # The job will use the one that nelcraft keeps.
        script = f'PATH={shlex.quote(str(toolchain.apptainer().parent))}:"$PATH"\n{script}'
        done = run_script(None, script, "--check", subject.target, timeout=timeout)
    words = done.stderr.strip().replace("gdpval-sif: ", "").removeprefix(f"{subject.target} ")
    if done.returncode == _NO_APPTAINER:
        return subject.skipped(
            "it is a SIF file, but this host has no Apptainer to run it; the job tests it as it starts"
        )
    if done.returncode:
        return subject.failed(words.replace("ssh LOGIN_HOST ", f"ssh {setting.login} " if setting.login else ""))
    return subject.passed(f"runs; {words}" if words else "runs, and fits this Gym")
