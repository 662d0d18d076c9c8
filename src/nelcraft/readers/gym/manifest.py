"""What a job wrote about itself and its settings, in any format that nelcraft has ever written."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from nelcraft.base.documents import require_known
from nelcraft.model.manifest import MANIFEST, MANIFEST_FORMAT, Manifest, PlannedBenchmark
from nelcraft.model.run import Run
from nelcraft.model.settings import Setting, recorded
from nelcraft.readers.gym.gdpval import OLD_JOB_RECORD, OldJobRecord
from nelcraft.readers.job_folder.settings import server_settings
from nelcraft.readers.jsonl import Shape, read_json
from nelcraft.runner.job import EXACT_ANSWER, LM_EVAL

REHEARSAL_MARK = "rehearsal.json"
# The mode has a check of its own, and judging stored deliverables again gives the same scores.
_NOT_COMPARED = ("mode", "head_to_head", "judge_only", "references*", "*concurrency*", "*url")


class _Versioned(msgspec.Struct):
    format: Any = None


def read_manifest(artifacts: Path) -> Manifest:
    """For a job that wrote none, every field is unknown."""
    if (artifacts / MANIFEST).is_file():
        return _read(artifacts / MANIFEST, Manifest, MANIFEST_FORMAT)
    if (artifacts / OLD_JOB_RECORD).is_file():
        return _read(artifacts / OLD_JOB_RECORD, OldJobRecord, 1).as_manifest()
    return Manifest()


def is_rehearsal(artifacts: Path) -> bool:
    path = artifacts / REHEARSAL_MARK
    return path.is_file() and bool(_read(path, _Versioned, 1))


def _read(path: Path, shape: type[Shape], latest: int) -> Shape:
    require_known(read_json(path, _Versioned).format, latest, path)
    return read_json(path, shape)


def with_manifest(run: Run, manifest: Manifest, planned: PlannedBenchmark) -> Run:
    is_lm_eval = planned.settings.get("server") == LM_EVAL
    program, gym = (
        ("lm-eval", manifest.versions.get("lm-eval")) if is_lm_eval else ("Gym", manifest.versions.get("nemo-gym"))
    )
    sampling = manifest.sampling | {
        name: value for name, value in planned.settings.items() if name in manifest.sampling
    }
    own = {name: value for name, value in planned.settings.items() if name not in sampling}
    second = {"judge": planned.judge, "simulated user": planned.user}
    server = manifest.server
    records = {
        f"{program} version": recorded({f"{program}'s version": gym}, "version"),
        "sampling": recorded(sampling, "sampling", ignored=["seed"]),
        "context": recorded({"the context length": manifest.context_tokens}),
        "judge": {
            f"the {role}": Setting("judge", ", ".join(sorted(set(model.models))))
            for role, model in second.items()
            if model and model.models
        },
        "server version": recorded({"the server's version": ", ".join(manifest.server_versions)}, "server"),
        "server": server_settings(
            {"engine": server.engine, "image": server.image, "flags": server.flags} if server else {},
            [manifest.model.name, manifest.model.source],
        ),
    }
    if (run.agent or "").startswith(EXACT_ANSWER) and manifest.model.name:
        grader = manifest.versions.get("nelcraft-grader", "1")
        records["grader version"] = recorded({"the version of nelcraft's grader": grader}, "version")
    if sampling.get("temperature") != 0:
        # A cut-off that is not sent takes the server's own default, which need not turn it off.
        sent = sorted(sampling.keys() & {"top_k", "min_p"})
        records["sampling"] |= recorded({"which of top_k and min_p were sent": sent}, "sampling")
    settings = run.settings | {name: record for name, record in records.items() if record}
    if manifest.model.name or manifest.sampling:
        settings["benchmark settings"] = recorded(own, ignored=_NOT_COMPARED, kinds={"*judge*": "judge"})
    source, temperature, limit = manifest.model.source, sampling.get("temperature"), sampling.get("max_output_tokens")
    return replace(
        run,
        settings=settings,
        model=manifest.model.name or run.model,
        # One URL may serve one model today and another tomorrow.
        checkpoint=None if "://" in (source or "") else source,
        version=gym or next((each.value for each in settings.get("row format", {}).values()), None),
        seed=manifest.seed,
        request_format=manifest.request_format,
        left_out=manifest.left_out,
        weights=manifest.weights,
        speed=manifest.speed,
        temperature=temperature
        if run.temperature is None and isinstance(temperature, int | float)
        else run.temperature,
        token_limit=run.token_limit or (limit if isinstance(limit, int) else None),
    )
