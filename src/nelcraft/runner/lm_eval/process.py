"""The process in which lm-eval runs. It has an environment of its own, and the runner talks to it over a pipe."""

import asyncio
import fcntl
import os
import platform
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec

from nelcraft.base import pins
from nelcraft.base.errors import NelcraftError
from nelcraft.base.redaction import redact, without_secret_variables
from nelcraft.base.wording import excerpt
from nelcraft.runner.job import JobError, digest

_QUIET = {"HF_HUB_DISABLE_TELEMETRY": "1", "TQDM_DISABLE": "1", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class LmEvalError(NelcraftError):
    """lm-eval could not do what it was asked."""


class LmEvalProcess:
    """It starts when it is first needed, and again after it has ended. `python` installs its environment."""

    def __init__(self, python: Callable[[], Path], environment: Mapping[str, str], *, run_model_code: bool) -> None:
        self._python, self._turn = python, asyncio.Lock()
        # A caller that is cancelled gives up its turn while its thread still uses the pipe.
        self._pipe_lock = threading.Lock()
        self._environment = {**environment, **_QUIET, "HF_ALLOW_CODE_EVAL": str(int(run_model_code))}
        self._running: tuple[subprocess.Popen[bytes], tempfile.TemporaryDirectory[str]] | None = None

    @classmethod
    def for_grading(cls, python: Callable[[], Path], *, run_model_code: bool) -> "LmEvalProcess":
        """Without any key, since it may run the model's code."""
        return cls(python, without_secret_variables(os.environ), run_model_code=run_model_code)

    def __enter__(self) -> "LmEvalProcess":
        return self

    def __exit__(self, *_: object) -> None:
        if self._running:
            (process, scratch), self._running = self._running, None
            with process, scratch:
                process.kill()

    def start(self) -> tuple[subprocess.Popen[bytes], Path]:
        """It takes seconds to load, which can pass while the first requests are made. Also gives its log."""
        if self._running is None:
            python, scratch = self._python(), tempfile.TemporaryDirectory(prefix="nelcraft-")
            program = Path(scratch.name, "program.py")
            program.write_bytes((files("nelcraft.runner.lm_eval") / program.name).read_bytes())
            with Path(scratch.name, "log").open("wb") as log:
                pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
                environment = self._environment | {"TMPDIR": scratch.name}
                process = subprocess.Popen([python, "-I", program], env=environment, cwd=scratch.name, **pipes)
            self._running = process, scratch
        return self._running[0], Path(self._running[1].name, "log")

    async def ask_in_turn(self, action: str, seconds: float | None, **arguments: object) -> Any:
        """First come, first served. Among threads an early task could starve, and so hold back a look."""
        async with self._turn:
            return await asyncio.to_thread(self.ask, action, seconds, **arguments)

    def ask(self, action: str, seconds: float | None, **arguments: object) -> Any:
        """Calls the function of that name in program.py."""
        with self._pipe_lock:
            process, log = self.start()
            assert process.stdin
            assert process.stdout
            timer = threading.Timer(seconds or threading.TIMEOUT_MAX, process.kill)
            timer.start()
            try:
                process.stdin.write(msgspec.json.encode([action, arguments]) + b"\n")
                process.stdin.flush()
                line = process.stdout.readline()
            except BrokenPipeError:
                line = b""
            finally:
                timer.cancel()
            if not line:
                last_words = "".join(log.read_text(errors="replace").splitlines()[-1:])
                self.__exit__()
                raise LmEvalError(f"lm-eval ended, or took too long ({excerpt(redact(last_words), 300)})")
        reply = msgspec.json.decode(line)
        if "error" in reply:
            raise LmEvalError(redact(" ".join(reply["error"].split())))
        return reply["result"]


def python_in_job() -> Path:
    """In a job's container: lm-eval's environment in the cache that all jobs share."""
    if given := os.environ.get("JOB_LM_EVAL"):
        return Path(given)
    python = Path(sys.executable).resolve()
    folder = Path(os.environ["JOB_CACHE"], f"lm-eval-{platform.machine()}-{digest(str(python), pins.LM_EVAL_PACKAGES)}")
    with Path(f"{folder}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / ".ready").exists():
            steps = ["venv", "--clear", "--python", python, folder], ["pip", "install", "--python", folder]
            for step in (steps[0], [*steps[1], *pins.LM_EVAL_PACKAGES.split()]):
                if subprocess.run(["uv", "--quiet", *map(str, step)]).returncode:
                    raise JobError(f"could not install into {folder}; the job needs the package indexes")
            (folder / ".ready").touch()
    return folder / "bin" / "python"
