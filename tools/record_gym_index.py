"""Record what each of Gym's benchmarks and resources servers needs, in catalog/gym_index.toml.

Run it after Gym's version changes. It builds every config with the job's own code, which takes about two minutes.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
INDEX = REPOSITORY / "src" / "nelcraft" / "catalog" / "gym_index.toml"


def facts(entry):
    from nelcraft.model.manifest import SecondModel, ServedModel
    from nelcraft.runner.gym import roles, wiring
    from nelcraft.runner.job import Job, JobBenchmark

    second = SecondModel(url="unused", models=("second",))
    job = Job(model=ServedModel(name="policy"), benchmarks=(), seed=0, judge=second, user=second, run_model_code=True)
    try:
        benchmark = wiring.wire(job, JobBenchmark(name="any", **entry), "http://127.0.0.1:9")
    except Exception as error:
        print(entry, type(error).__name__, " ".join(str(error).split())[:150], file=sys.stderr)
        return {"needs_overrides": True}
    found = {
        "repeats": (benchmark.data_set or {}).get("num_repeats", 1),
        "second_models": sorted(benchmark.second_models),
        "judge_fields": roles.judge_fields(benchmark.config) if "judge" in benchmark.second_models else {},
        "runs_code": roles.runs_code(benchmark.config),
        "needs_overrides": any(
            settings.get("sandbox_provider") == "sandbox" and "sandbox" not in benchmark.config
            for _, _, settings in roles.servers(benchmark.config).values()
        ),
    }
    return {key: value for key, value in found.items() if value is True or value not in (1, [], {}, False)}


def as_toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{name} = {json.dumps(each)}" for name, each in sorted(value.items())) + " }"
    return json.dumps(value)


def table(title, key, names):
    lines = [f"\n[{title}]"]
    for name in sorted(names):
        values = ", ".join(f"{fact} = {as_toml(value)}" for fact, value in facts({key: name}).items())
        lines.append(f"{json.dumps(name)} = {{{f' {values} ' if values else ''}}}")
    return "\n".join(lines) + "\n"


def write_index():
    """Runs in Gym's environment."""
    from nemo_gym import PARENT_DIR, __version__
    from nemo_gym.benchmarks import BENCHMARKS_DIR, _benchmark_config_paths

    paths = [path.relative_to(BENCHMARKS_DIR) for path in _benchmark_config_paths(BENCHMARKS_DIR)]
    benchmarks = [path.with_suffix("").as_posix().removesuffix("/config") for path in paths]
    servers = [
        path.name
        for path in PARENT_DIR.glob("resources_servers/*")
        if (path / "configs" / f"{path.name}.yaml").exists()
    ]
    heading = f"# What the configs of NeMo Gym {__version__} need. Written by tools/record_gym_index.py.\n"
    INDEX.write_text(heading + table("benchmarks", "config", benchmarks) + table("servers", "server", servers))


def main():
    from nelcraft.machine import toolchain
    from nelcraft.machine.processes import without_network

    gym = toolchain.gym()
    with tempfile.TemporaryDirectory() as scratch:
        variables = dict.fromkeys(("JOB_CACHE", "GYM_ENV"), scratch)
        variables |= {"PYTHONPATH": str(REPOSITORY / "src"), "PATH": os.defpath}
        command = [*without_network(), gym / "bin" / "python", Path(__file__).resolve(), "in-gym"]
        subprocess.run(command, cwd=scratch, env=variables, check=True)


if __name__ == "__main__":
    write_index() if sys.argv[1:] == ["in-gym"] else main()
