# Benchmarks for a quantized model, written by `nelcraft new`. Run it with: nelcraft launch FILE
defaults:
  - execution: slurm/default
  - deployment: vllm
  - _self_

suite:
  format: 1
  context_tokens: 262144
  concurrency: 64
  judge_url: https://judge.example.com/v1 # OpenAI-compatible, up to and including /v1
  judge_model: d
  user_url: https://user.example.com/v1 # the simulated customer's, likewise
  user_model: e

env_vars:
  NEMO_EVALUATOR_TELEMETRY_LEVEL: lit:0

execution:
  hostname: login.example.com
  username: someone
  account: research
  partition: gpu
  gres: gpu:${deployment.tensor_parallel_size}
  walltime: "08:00:00"  # keep the quotes; a job that runs out resumes
  output_dir: /shared/runs
  sbatch_extra_flags:
    qos: high
  mounts:
    mount_home: false
    evaluation:
      /shared/cache: /cache
  cpu_partition: cpu  # without MLflow, delete this, auto_export and export
  auto_export:
    destinations: [mlflow]
    export_image: /shared/images/python.sqsh
    launcher_install_cmd: pip install nemo-evaluator-launcher==0.2.6 nemo-evaluator==0.2.8 mlflow==3.18.2

deployment:
  image: /shared/images/vllm.sqsh
  checkpoint_path: /shared/models/acme
  served_model_name: acme
  tensor_parallel_size: 8
  extra_args: >-
    --max-model-len ${suite.context_tokens} --max-num-seqs ${suite.concurrency} --enable-expert-parallel
    --enable-auto-tool-choice --tool-call-parser hermes --reasoning-parser qwen3

evaluation:
  env_vars:
    HF_TOKEN: host:HF_TOKEN
    POLICY_API_KEY: lit:dummy  # the harnesses want a key even for a server that ignores it
    HF_HOME: lit:/cache/huggingface
  nemo_evaluator_config:
    config:
      params:
        temperature: 1.0  # keep the MLflow tags equal to these two
        top_p: 0.95
        max_new_tokens: 65536
        parallelism: ${suite.concurrency}
        request_timeout: 7200
        limit_samples: null
    target:
      api_endpoint:
        api_key_name: POLICY_API_KEY
        adapter_config:
          params_to_add:
            chat_template_kwargs:
              enable_thinking: true
  tasks:  # each is a job with its own server; more entries are in recipes/tasks/
    - name: ns_gpqa
      container: /shared/images/skills.sqsh
      nemo_evaluator_config:
        config:
          params:
            extra:
              num_repeats: 16
              args: "++prompt_config=eval/aai/mcq-4choices"
    - name: ns_hle_aa
      container: /shared/images/skills.sqsh
      env_vars:
        JUDGE_API_KEY: host:JUDGE_API_KEY
      nemo_evaluator_config:
        config:
          params:
            extra:
              num_repeats: 1
              judge:
                url: "${suite.judge_url}"
                model_id: "${suite.judge_model}"
                api_key: JUDGE_API_KEY
                parallelism: 16
    - name: tau2_bench_telecom
      container: /shared/images/tau2.sqsh
      env_vars:
        USER_API_KEY: host:USER_API_KEY
      nemo_evaluator_config:
        config:
          params:
            parallelism: 16
            extra:
              n_samples: 8
              user:
                url: "${suite.user_url}/chat/completions"
                model_id: "${suite.user_model}"
                api_key: USER_API_KEY

export:
  mlflow:
    tracking_uri: https://mlflow.example.com
    experiment_name: quantization
    tags:
      model: acme
      temperature: "1.0"
      top_p: "0.95"
      quantization: fp8
