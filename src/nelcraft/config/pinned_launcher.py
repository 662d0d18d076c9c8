"""What the pinned launcher brings: the values of its `defaults` groups, and its tasks. A test checks both."""

from functools import cache
from typing import Any

import msgspec

from nelcraft.base.locations import PACKAGE
from nelcraft.config.tree import MISSING

_ENDPOINTS = {"chat": "/v1/chat/completions", "completions": "/v1/completions", "health": "/health"}
_RETRIEVAL_ENDPOINTS = _ENDPOINTS | {"embedding": "/v1/embeddings", "ranking": "/v1/ranking"}
_SERVER = {"served_model_name": MISSING, "port": 8000, "endpoints": _ENDPOINTS}
_SHARDED = _SERVER | {
    "checkpoint_path": MISSING,
    "tensor_parallel_size": 8,
    "pipeline_parallel_size": 1,
    "extra_args": "",
}
_MODEL = "${select_not_null:deployment.hf_model_handle,/checkpoint}"
# tools/generate_launcher_tasks.py writes it.
TABLE = PACKAGE / "config" / "launcher_tasks.json"


def _command(program: str, **flags: str) -> str:
    """Only the flags that carry a setting, which is all that the checks need of a packaged command."""
    settings = " ".join(f"--{flag.replace('_', '-')} ${{deployment.{key}}}" for flag, key in flags.items())
    return f"{program} {settings} --port ${{deployment.port}} ${{deployment.extra_args}}"


_VLLM = _SHARDED | {
    "type": "vllm",
    "image": "vllm/vllm-openai:latest",
    "data_parallel_size": 1,
    "gpu_memory_utilization": 0.95,
    "env_vars": {},
    "endpoints": _RETRIEVAL_ENDPOINTS,
    "base_command": _command(
        f"vllm serve {_MODEL}",
        tensor_parallel_size="tensor_parallel_size",
        pipeline_parallel_size="pipeline_parallel_size",
        data_parallel_size="data_parallel_size",
        served_model_name="served_model_name",
        gpu_memory_utilization="gpu_memory_utilization",
    ),
    "command": "${deployment.base_command}",
}

GROUPS: dict[str, dict[str, Any]] = {
    "execution/local": {
        "type": "local",
        "output_dir": MISSING,
        "extra_docker_args": "",
        "mode": "sequential",
        "endpoint_readiness_timeout": 600,
    },
    "execution/lepton/default": {"type": "lepton", "output_dir": MISSING},
    "execution/slurm/default": {
        "type": "slurm",
        "hostname": MISSING,
        "username": "${oc.env:USER}",
        "account": MISSING,
        "output_dir": MISSING,
        "partition": "batch",
        "cpu_partition": None,
        "num_nodes": 1,
        "num_instances": 1,
        "ntasks_per_node": 1,
        "gres": "gpu:8",
        "walltime": "01:00:00",
        "max_walltime": "120:00:00",
        "endpoint_readiness_timeout": None,
        "subproject": "nemo-evaluator-launcher",
        "sbatch_comment": None,
        "sbatch_extra_flags": {"exclusive": True},
        "deployment": {"n_tasks": "${execution.num_nodes}"},
        "mounts": {"deployment": {}, "evaluation": {}, "auxiliary": {}, "mount_home": True},
        "proxy": {
            "type": "haproxy",
            "image": "haproxy:latest",
            "config": {"haproxy_port": 5009, "health_check_path": "/health", "health_check_status": 200},
        },
    },
    "deployment/none": {"type": "none"},
    "deployment/vllm": _VLLM,
    "deployment/vllm_ray": _VLLM
    | {
        "distributed_executor_backend": "ray",
        "env_vars": {"VLLM_ENGINE_READY_TIMEOUT_S": "lit:3600", "VLLM_USE_RAY_COMPILED_DAG_CHANNEL_TYPE": "lit:shm"},
        "command": "${deployment.base_command} "
        "--distributed-executor-backend ${deployment.distributed_executor_backend}",
    },
    "deployment/sglang": _SHARDED
    | {
        "type": "sglang",
        "image": "lmsysorg/sglang:latest",
        "data_parallel_size": 1,
        "env_vars": {},
        "command": _command(
            f"python3 -m sglang.launch_server --model-path {_MODEL}",
            served_model_name="served_model_name",
            tp_size="tensor_parallel_size",
            dp_size="data_parallel_size",
            pp_size="pipeline_parallel_size",
        ),
    },
    "deployment/trtllm": _SHARDED
    | {
        "type": "trtllm",
        "image": "nvidia/tensorrt-llm/release:1.0.0",  # less its registry, which no check reads
        "command": _command(
            "trtllm-serve serve /checkpoint", tp_size="tensor_parallel_size", pp_size="pipeline_parallel_size"
        ),
    },
    "deployment/nim": _SERVER
    | {
        "type": "nim",
        "image": MISSING,
        "command": "/opt/nim/start_server.sh",
        "endpoints": _RETRIEVAL_ENDPOINTS | {"health": "/v1/health/ready"},
    },
    "deployment/generic": _SERVER
    | {
        "type": "generic",
        "image": MISSING,
        "command": MISSING,
        "extra_args": "",
        "env_vars": {},
        "checkpoint_path": None,
    },
}


class LauncherHarness(msgspec.Struct, frozen=True):
    tasks: frozenset[str]
    # The keys that it reads under `params.extra`, dotted down to the second level.
    extra: frozenset[str]


@cache
def launcher_harnesses() -> dict[str, LauncherHarness]:
    return msgspec.json.decode(TABLE.read_bytes(), type=dict[str, LauncherHarness])


def harnesses_of(name: str) -> list[str]:
    """Those that have this task. The name may start with a harness, as in `nemo_skills.ns_gpqa`."""
    prefix, _, task = name.rpartition(".")
    return [
        harness for harness, known in launcher_harnesses().items() if task in known.tasks and prefix in ("", harness)
    ]
