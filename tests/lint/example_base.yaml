# A small, clean GDPVal config. Each example in docs/lint-rules.md is merged over it.
defaults:
  - execution: slurm/default
  - deployment: vllm
  - _self_

execution:
  hostname: login.example.com
  account: research
  output_dir: /shared/runs
  mounts:
    mount_home: false
    evaluation:
      /shared/cache: /cache

deployment:
  checkpoint_path: /shared/models/acme
  served_model_name: acme
  extra_args: --enable-auto-tool-choice --tool-call-parser hermes --reasoning-parser qwen3

evaluation:
  env_vars:
    HF_TOKEN: host:HF_TOKEN
    HF_HOME: lit:/cache/hf
    JUDGE_API_KEY: host:JUDGE_API_KEY
    JUDGE_BASE_URL: lit:https://judge.example.com/v1
    GDPVAL_CONTAINER_PATH: lit:/cache/gdpval.sif
  nemo_evaluator_config:
    target:
      api_endpoint:
        adapter_config:
          params_to_add:
            chat_template_kwargs: {enable_thinking: true}
    config:
      params:
        parallelism: 32
        extra:
          nemo_gym:
            command: gym eval run --benchmark gdpval {{config.params.extra.nemo_gym.overrides}}
            overrides: ++split=benchmark
  tasks:
    - name: nemo_gym
      container: /shared/gym.sqsh
