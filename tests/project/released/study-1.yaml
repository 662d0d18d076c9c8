# A nelcraft study. You may edit it: `nelcraft launch` then runs only what has changed.
format: 1
baseline:
  name: acme-bf16
  model: /shared/models/acme-bf16
candidates:
- name: fp8
  model: /shared/models/acme-fp8
- name: kv8
  model: /shared/models/acme-bf16
  engine_args: --kv-cache-dtype fp8
benchmarks:
- gpqa
tasks: questions.csv
repeats:
  gpqa: 4
margin: 0.02  # the largest loss that passes; 0.02 is 2 points in 100
cap: 0.05  # the same for each benchmark; the margin then applies to their mean
max_token_growth: 0.1
stop_early: false  # false runs every task, which a score for publication needs
drift: false  # measure token-level drift first, where the models can be reached
system_prompt: Reply with only the answer.
case_sensitive: true
seed: 7
temperature: 0.6
top_p: 0.9
max_output_tokens: 8192
thinking:
  chat_template_kwargs:
    enable_thinking: true
model_config: config.json
context: 32768
gpus: 2
instances: 2
engine: vllm
engine_args: --enforce-eager
tool_parser: hermes
reasoning_parser: qwen3
concurrency: 16
site: site.yaml
site_settings:
  cluster.account: quantization
