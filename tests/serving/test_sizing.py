import pytest

from tests.support.configs import SERVED, checkpoint, new, resolved, try_new


def shape(config):
    deployment, execution = config["deployment"], config["execution"]
    return (
        deployment["tensor_parallel_size"],
        deployment["pipeline_parallel_size"],
        execution["num_nodes"],
        execution["num_instances"],
        execution["gres"],
    )


def test_more_gpus_than_a_node_has_become_a_pipeline_without_ray(tmp_path):
    path = new(tmp_path, *SERVED, "--gpus", 8)
    assert shape(resolved(path)) == (4, 2, 2, 1, "gpu:4")
    assert "--headless" in resolved(path)["deployment"]["command"]
    assert "vllm_ray" not in path.read_text()


def test_weights_that_do_not_fit_a_node_get_more_nodes(tmp_path):
    model = checkpoint(tmp_path, weight_gb=500)
    config = resolved(new(tmp_path, "--checkpoint", model, "--set", "cluster.gpu_memory_gb=80"))
    assert shape(config) == (4, 3, 3, 1, "gpu:4")


def test_only_gpus_that_divide_the_heads_are_requested(tmp_path):
    model = checkpoint(tmp_path, num_attention_heads=28, num_experts=None)
    config = resolved(new(tmp_path, "--checkpoint", model, "--set", "cluster.gpus_per_node=8"))
    assert shape(config) == (4, 1, 1, 1, "gpu:4")
    assert "expert" not in config["deployment"]["extra_args"]


@pytest.mark.parametrize(("cpus", "concurrency", "sequences"), [(256, 96, 32), (72, 72, 24)])
def test_concurrency_sequences_and_cpus_follow_the_instances(tmp_path, cpus, concurrency, sequences):
    config = resolved(new(tmp_path, *SERVED, "--instances", 3, "--gpus", 8, "--set", f"cluster.cpus_per_node={cpus}"))
    assert shape(config) == (4, 2, 6, 3, "gpu:4")
    assert config["gdpval"]["concurrency"] == config["execution"]["sbatch_extra_flags"]["mincpus"] == concurrency
    assert f"--max-num-seqs {sequences} " in config["deployment"]["extra_args"]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (("--gpus", 3), "32 attention heads"),
        (("--gpus", 6), "multiple of 4"),
        (("--gpus", 0), "1 or more"),
        (("--instances", 0), "1 or more"),
        (("--concurrency", 64, "--set", "cluster.cpus_per_node=48"), "48 CPUs"),
    ],
)
def test_a_size_that_cannot_work_is_refused(tmp_path, options, reason):
    result = try_new(tmp_path, *SERVED, *options)
    assert result.exit_code == 2
    assert reason in result.stderr
