# The hooks run from .venv, which `make check` sets up, so that they use the versions that CI uses.
repos:
  - repo: local
    hooks:
      - id: ruff
        name: ruff
        entry: .venv/bin/ruff check --fix
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format
        language: system
        types: [python]
      - id: shellcheck
        name: shellcheck
        entry: .venv/bin/shellcheck
        language: system
        types: [shell]
      - id: templates
        name: lint the skill's templates and examples
        entry: .venv/bin/python tools/validate_configs.py --template --strict .agents/skills
        language: system
        files: ^\.agents/skills/
        pass_filenames: false
