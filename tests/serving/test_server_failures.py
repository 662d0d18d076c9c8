"""The cause of a server's end. The logs are shortened from those of vLLM 0.32.0 and llama-server 9222."""

import os

import pytest

from nelcraft.catalog.engines import ENGINES
from nelcraft.machine.processes import Command
from nelcraft.serving.local_server import ServerFailure, reserved_port, serving

CORE, API = "(EngineCore pid=20) ERROR 12-31 05:06:21 [core.py:1512] ", "(APIServer pid=4) "
DIED = f"""\
{API}ValueError: one request was wrong
{CORE}EngineCore encountered a fatal error.
{CORE}Traceback (most recent call last):
{CORE}    gen.set_offset(gen.get_offset() - 4)
{CORE}RuntimeError: CPU Generator does not use offset
{API}vllm.v1.engine.exceptions.EngineDeadError: EngineCore encountered an issue. See stack trace (above)
UserWarning: resource_tracker: There appear to be 1 leaked semaphore objects to clean up at shutdown
"""
OWN_CODE = """\
pydantic_core._pydantic_core.ValidationError: 1 validation error for ModelConfig
  Value error, The repository /m contains custom code which must be executed to correctly load the model.
 You can inspect the repository content at https://hf.co//m.
Please pass the argument `trust_remote_code=True` to allow custom code to be run.
"""
CUT_SHORT = """\
0.00.242.143 E llama_model_load: error loading model: tensor 'token_embd.weight' data is not within the file bounds
0.00.255.396 E srv          main: exiting due to model loading error
"""


@pytest.mark.parametrize(
    ("engine", "log", "status", "ending"),
    [
        ("vllm", DIED, 0, "server.log:\n  RuntimeError: CPU Generator does not use offset"),
        ("vllm", OWN_CODE, 1, "if you trust it, give --engine-args=--trust-remote-code"),
        ("vllm", "usage: vllm\nvllm: error: unrecognized arguments: -x\nbye", 2, "unrecognized arguments: -x"),
        ("vllm", "loading\nno reason", 1, "ends with:\n  loading\n  no reason"),
        ("vllm", "ValueError: one request was wrong", 137, "server.log"),
        ("llama.cpp", CUT_SHORT, 1, "data is not within the file bounds"),
    ],
)
def test_the_message_ends_with_the_cause(tmp_path, engine, log, status, ending):
    command = Command(["sh", "-c", f'echo "$0"; exit {status}', log], os.environ)
    with (
        reserved_port() as port,
        pytest.raises(ServerFailure) as failure,
        serving(ENGINES[engine], command, port, tmp_path / "server.log"),
    ):
        pass
    assert str(failure.value).endswith(ending)
