- id: nelcraft-lint
  name: nelcraft lint
  description: Find mistakes in NeMo Evaluator Launcher configs, and in the YAML blocks of Markdown recipes.
  entry: nelcraft lint --only-configs
  language: python
  types_or: [yaml, markdown]
  # One call sees a config together with the files that it includes.
  require_serial: true
- id: nelcraft-fix
  name: nelcraft lint --fix
  description: Apply the safe repairs to NeMo Evaluator Launcher configs, and report the mistakes that are left.
  entry: nelcraft lint --only-configs --fix
  language: python
  types_or: [yaml, markdown]
  require_serial: true
