# Benchmarks for a quantized model, for Slurm and vLLM. Fill every ???, then: nel run --config FILE
defaults:
  - execution: slurm/default
  - deployment: vllm
  - _self_

suite:
  format: 1
  context_tokens: ???
  concurrency: 64
  judge_url: ???  # OpenAI-compatible, up to and including /v1
  judge_model: ???
  user_url: ???  # the simulated customer's, likewise
  user_model: ???

env_vars:
  NEMO_EVALUATOR_TELEMETRY_LEVEL: lit:0

execution:
  hostname: ???
  username: ${oc.env:USER}
  account: ???
  partition: ???
  gres: gpu:${deployment.tensor_parallel_size}
  walltime: "04:00:00"  # keep the quotes; a job that runs out resumes
  output_dir: ???
  sbatch_extra_flags: {}
  mounts:
    mount_home: false
    evaluation:
      ???/cache: /cache
  cpu_partition: ???  # without MLflow, delete this, auto_export and export
  auto_export:
    destinations: [mlflow]
    launcher_install_cmd: pip install nemo-evaluator-launcher==0.2.6 nemo-evaluator==0.2.8 mlflow==3.18.2

deployment:
  image: vllm/vllm-openai:v0.36.0
  checkpoint_path: ???
  served_model_name: ???
  base_command: >-  # the launcher's, except that it does not run the checkpoint's own Python
    vllm serve ${select_not_null:deployment.hf_model_handle,/checkpoint}
    --tensor-parallel-size=${deployment.tensor_parallel_size} --pipeline-parallel-size=${deployment.pipeline_parallel_size}
    --data-parallel-size=${deployment.data_parallel_size} --port ${deployment.port}
    --served-model-name ${deployment.served_model_name} --gpu-memory-utilization ${deployment.gpu_memory_utilization}
    ${deployment.extra_args}
  tensor_parallel_size: ???
  extra_args: >-
    --max-model-len ${suite.context_tokens} --max-num-seqs ${suite.concurrency}
    --enable-auto-tool-choice --tool-call-parser ??? --reasoning-parser ???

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
          params_to_rename:  # the harnesses send fixed seeds, with which every launch would give the same answers
            seed: harness_seed
          params_to_add:
            chat_template_kwargs:
              enable_thinking: true
  tasks:  # each is a job with its own server; more entries are in recipes/tasks/
    - name: ns_gpqa
      nemo_evaluator_config:
        config:
          params:
            extra:
              num_repeats: 16
              args: ++prompt_config=eval/aai/mcq-4choices
    - name: ns_hle_aa
      env_vars:
        JUDGE_API_KEY: host:JUDGE_API_KEY
      nemo_evaluator_config:
        config:
          params:
            extra:
              num_repeats: 1
              judge:
                url: ${suite.judge_url}
                model_id: ${suite.judge_model}
                api_key: JUDGE_API_KEY
                parallelism: 16
    - name: ns_aa_lcr
      env_vars:
        JUDGE_API_KEY: host:JUDGE_API_KEY
      nemo_evaluator_config:
        config:
          params:
            parallelism: 32
            max_new_tokens: 65536
            extra:
              num_repeats: 16
              judge:
                url: ${suite.judge_url}
                model_id: ${suite.judge_model}
                api_key: JUDGE_API_KEY
                parallelism: 16
    - name: ns_ifbench
      nemo_evaluator_config:
        config:
          params:
            extra:
              num_repeats: 5
    - name: tau2_bench_telecom
      env_vars:
        USER_API_KEY: host:USER_API_KEY
        SLURM_UMASK: lit:0077
      nemo_evaluator_config:
        config:
          params:
            parallelism: 16
            extra:
              n_samples: 8
              skip_failed_samples: true
              cache:
                cache_dir: /results/native_cache
              user:
                url: ${suite.user_url}/chat/completions
                model_id: ${suite.user_model}
                api_key: USER_API_KEY
    - name: ns_omniscience
      env_vars:
        JUDGE_API_KEY: host:JUDGE_API_KEY
      nemo_evaluator_config:
        config:
          params:
            extra:
              num_repeats: 10
              args: ++parse_reasoning=False
              judge:
                url: ${suite.judge_url}
                model_id: ${suite.judge_model}
                api_key: JUDGE_API_KEY
                parallelism: 16

export:
  mlflow:
    tracking_uri: ???
    experiment_name: ???
    only_required: true  # tau2's other artifacts hold the API keys
    tags:
      model: ???
      temperature: "1.0"
      top_p: "0.95"
