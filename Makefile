PYTHON ?= python3
BIN := .venv/bin
DEMO := build/demo-gdpval

# Some images set this, and every start of the launcher would then compile it again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo demo-downloads demo-gdpval test test-live rehearse check generate

demo: .venv/.installed
	$(BIN)/python -m examples.demo build/demo

# After this, `make demo` needs no network.
demo-downloads: .venv/.installed
	$(BIN)/python -m examples.demo.downloads

demo-gdpval: $(DEMO)/gdpval.yaml
	$(BIN)/nelcraft lint $<
	$(BIN)/nelcraft launch --dry-run $<
	$(BIN)/nelcraft score examples/rehearsals/baseline
	@# The recorded candidate is the weaker one, and FAIL exits 1.
	$(BIN)/nelcraft compare examples/rehearsals/baseline examples/rehearsals/candidate --margin 0.02 \
		--output-dir $(DEMO) || [ $$? -eq 1 ]

rehearse: $(DEMO)/gdpval.yaml
	$(BIN)/nelcraft rehearse $< --output-dir $(DEMO)/rehearsals

test: .venv/.dev
	$(BIN)/pytest -n auto

# These start Gym, Slurm and a browser; .ci/install-system-packages installs what they need.
test-live: .venv/.dev
	$(BIN)/pytest -m live -n 2 --dist loadgroup --durations=15

check: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	git grep -lzE '^#!.*(bash|/sh)' -- ':!*.py' ':!*.md' ':!*.yaml' | PATH="$(BIN):$$PATH" xargs -0 shellcheck

generate: .venv/.dev
	for generator in tools/generate_*.py; do $(BIN)/python $$generator || exit 1; done

.PHONY: $(DEMO)/gdpval.yaml
$(DEMO)/gdpval.yaml: .venv/.installed
	$(BIN)/nelcraft new gdpval --site examples/site.yaml --checkpoint /shared/models/acme-30b-fp8 \
		--model-config examples/checkpoint/config.json --output $@ --force

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/.installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python .venv --editable .
	touch $@

.venv/.dev: .venv/.installed
	$(BIN)/uv pip install --quiet --python .venv --editable '.[dev]'
	touch $@
