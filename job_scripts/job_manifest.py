"""Reads the job's config, and writes the manifest in which the job describes itself."""

import hashlib
import json
import os
import platform
import random
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml

Json = dict[str, Any]

_EVALUATOR = yaml.load(Path(os.environ["JOB_CONFIG"]).read_text(), yaml.CSafeLoader)
CONFIG: Json = _EVALUATOR["metadata"]["launcher_resolved_config"]
PARAMS: Json = _EVALUATOR["config"]["params"]
ENDPOINT: Json = _EVALUATOR["target"]["api_endpoint"]
REQUEST_FIELDS: Json = (ENDPOINT.get("adapter_config") or {}).get("params_to_add") or {}
RESULTS = Path(os.environ["JOB_RESULTS"])
MANIFEST = RESULTS / "nelcraft_job.json"
_SAMPLING = {"temperature": "temperature", "top_p": "top_p", "max_new_tokens": "max_output_tokens"}
SAMPLING = {name: PARAMS[key] for key, name in _SAMPLING.items() if PARAMS.get(key) is not None}


def ordered(tasks: list[bytes], seed: int | None) -> Json:
    """What the manifest says of a benchmark's tasks. Without a seed they keep their order."""
    order, digest = list(range(len(tasks))), hashlib.sha256()
    if seed is not None:
        random.Random(seed).shuffle(order)
    for task in tasks:
        digest.update(task)
    return {"tasks": len(tasks), "digest": digest.hexdigest()[:16], "order": order}


def describe(section: Json, benchmarks: list[Json]) -> Json:
    deployment, server, source = CONFIG["deployment"], None, ENDPOINT["url"]
    if deployment["type"] != "none":
        folder = deployment.get("checkpoint_path")
        source = str(Path(folder, deployment.get("model_file") or "")) if folder else deployment.get("hf_model_handle")
        engine = "llama.cpp" if "llama-server" in deployment["command"] else deployment["type"].removesuffix("_ray")
        flags = deployment.get("extra_args") or deployment["command"]
        server = {"engine": engine, "image": deployment.get("image"), "flags": " ".join(flags.split())}
    versions = {name: version(name) for name in ("nemo-gym", "nemo-evaluator")} | {"python": platform.python_version()}
    print("Versions: nemo-gym {}, nemo-evaluator {}, Python {}".format(*versions.values()))
    return {
        "format": 1,
        "model": {"name": ENDPOINT["model_id"], "source": source},
        "server": server,
        "sampling": SAMPLING | REQUEST_FIELDS,
        "context_tokens": section.get("context_tokens") or None,
        "versions": versions,
        "seed": section.get("seed"),
        "limit": PARAMS.get("limit_samples"),
        "benchmarks": benchmarks,
    }


def write(manifest: Json) -> None:
    draft = MANIFEST.with_suffix(".tmp")
    draft.write_text(json.dumps(manifest) + "\n")
    draft.replace(MANIFEST)
