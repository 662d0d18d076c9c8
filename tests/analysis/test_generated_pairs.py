"""What `nelcraft new` writes for two checkpoints must be comparable, and for one checkpoint must not be."""

import pytest

from tests.support.configs import CONFIG_JSON, new, new_gym, resolved
from tests.support.gym_runs import codes, compared, write_json, write_run
from tests.support.suite_configs import new_suite

TEMPLATES = {
    "gdpval": new,
    "gym": lambda folder, *options: new_gym(folder, "gpqa", *options),
    "suite": lambda folder, *options: new_suite(folder, "hle", *options),
}


def job_of(folder, template, checkpoint, name):
    """Made-up rows beside the configs, as the launcher and the evaluator save them."""
    folder.mkdir()
    options = "--checkpoint", checkpoint, "--name", name, "--model-config", CONFIG_JSON
    config = resolved(TEMPLATES[template](folder, *options))
    shared, own = (part["nemo_evaluator_config"] for part in (config["evaluation"], config["evaluation"]["tasks"][0]))
    params = shared["config"]["params"] | own["config"]["params"]
    endpoint = shared["target"]["api_endpoint"] | {"model_id": name}
    job = write_json(write_run(folder / name, [1, 0] * 100), "config.yml", config)
    return write_json(job, "run_config.yml", {"config": {"params": params}, "target": {"api_endpoint": endpoint}})


@pytest.mark.parametrize("template", TEMPLATES)
def test_only_the_checkpoint_decides(tmp_path, template):
    models = {"bf16": "/models/bf16", "fp8": "/models/fp8", "renamed": "/models/bf16"}
    baseline, other, same = (job_of(tmp_path / name, template, path, name) for name, path in models.items())
    result = compared(baseline, other, "--margin", 5)[1]
    assert (result["verdict"], result["server_differences"]) == ("PASS", [])
    assert not {"sampling", "context", "checkpoint", "server"} & set(result["not_checked"])
    assert codes(compared(baseline, same, "--margin", 5)[1], "error") == {"same-checkpoint"}
