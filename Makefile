PYTHON ?= python3
BIN := .venv/bin
DEMO := build/demo-gdpval
NEWEST := build/newest
LOCK := requirements.lock
LOCKED_AT = $(shell sed -n 's/^. *make lock AS_OF=//p' $(LOCK))
AS_OF = $(shell date -u +%Y-%m-%dT%H:%M:%SZ)
INSTALL := $(BIN)/uv pip install --quiet --python .venv --constraints $(LOCK) --build-constraints $(LOCK)

# Some images set this, and every start of the launcher would then compile it again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo demo-downloads demo-gdpval test test-live test-thorough test-newest rehearse check generate lock

# What nelcraft installs on first use is no newer than the lock. tests/conftest.py does the same for the tests.
demo demo-downloads demo-gdpval rehearse generate: export UV_EXCLUDE_NEWER ?= $(LOCKED_AT)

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
	$(BIN)/pytest -n auto --dist worksteal

# These start Gym, lm-eval, Slurm and a browser; .ci/install-system-packages installs what they need.
test-live: .venv/.dev
	$(BIN)/pytest -m 'live and not thorough' -n 2 --dist loadgroup --no-loadscope-reorder --durations=15

# Damage to every tensor of the real exports, more ways to quantize, and more real jobs. Too slow for every CI run.
test-thorough: .venv/.dev
	$(BIN)/pytest -m thorough -n 2 --dist loadgroup

# What a user who installs today gets: no lock, and no environment from an earlier run.
test-newest: export UV_EXCLUDE_NEWER = false
test-newest: export NELCRAFT_CACHE = $(CURDIR)/$(NEWEST)/cache
test-newest: | $(BIN)/uv
	rm -rf $(NEWEST)
	$(BIN)/uv venv --quiet --no-project --python $(BIN)/python $(NEWEST)/venv
	$(BIN)/uv pip install --quiet --python $(NEWEST)/venv --upgrade --editable '.[dev]'
	$(NEWEST)/venv/bin/pytest -n auto

check: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	git grep -lzE '^#!.*(bash|/sh)' -- ':!*.py' ':!*.md' ':!*.yaml' | PATH="$(BIN):$$PATH" xargs -0 shellcheck

generate: .venv/.dev
	for generator in tools/generate_*.py; do $(BIN)/python $$generator || exit 1; done

lock: | $(BIN)/uv
	as_of=$(AS_OF); $(BIN)/uv pip compile --quiet pyproject.toml --all-extras --group build --upgrade \
		--universal --python-version 3.11 --no-python-downloads --generate-hashes --annotation-style line \
		--exclude-newer $$as_of --custom-compile-command "make lock AS_OF=$$as_of" --output-file $(LOCK)

.PHONY: $(DEMO)/gdpval.yaml
$(DEMO)/gdpval.yaml: .venv/.installed
	$(BIN)/nelcraft new gdpval --site examples/site.yaml --checkpoint /shared/models/acme-30b-fp8 \
		--model-config examples/checkpoint/config.json --output $@ --force

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	sed -n '/^uv==/,/[^\\]$$/p' $(LOCK) >.venv/uv.txt
	$(BIN)/python -m pip install --quiet --require-hashes --requirement .venv/uv.txt

.venv/.installed: pyproject.toml $(LOCK) | $(BIN)/uv
	$(INSTALL) --editable .
	touch $@

.venv/.dev: .venv/.installed
	$(INSTALL) --editable '.[dev]'
	touch $@
