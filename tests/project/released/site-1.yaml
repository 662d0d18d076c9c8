format: 1
cluster:
  hostname: login.example.com
  username: someone
  account: research
  partition: gpu
  cpu_partition: cpu
  walltime: "08:00:00"
  gpus_per_node: 8
  gpu_memory_gb: 80
  cpus_per_node: 128
  sbatch_flags: {qos: high}
paths: {output: /shared/runs, cache: /shared/cache, sandbox: /shared/sandbox}
images:
  vllm: /shared/images/vllm.sqsh
  job: /shared/images/job.sqsh
  export: /shared/images/python.sqsh
  nemo_skills: /shared/images/skills.sqsh
  simple_evals: /shared/images/simple.sqsh
  tau2_bench: /shared/images/tau2.sqsh
judge: {url: "https://judge.example.com/v1", models: [a, b, c], suite_model: d}
user_simulator: {url: "https://user.example.com/v1", model: e}
web_search: true
mlflow: {tracking_uri: "https://mlflow.example.com", experiment: quantization}
