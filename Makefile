# Each target builds its own virtual environment under .venvs/ the first time that it runs.
PYTHON ?= python3

.PHONY: demo test lint bench wheel-check clean
.PRECIOUS: .venvs/%/ready

demo: .venvs/plot/ready
	.venvs/plot/bin/python examples/demo.py

test: .venvs/test/ready
	.venvs/test/bin/python -m pytest $(ARGS)

lint: .venvs/lint/ready
	.venvs/lint/bin/ruff check .
	.venvs/lint/bin/ruff format --check .
	.venvs/lint/bin/mypy

bench: .venvs/bench/ready
	.venvs/bench/bin/python -m pytest bench -W default $(ARGS)

# Builds the sdist and a wheel from it, then uses that wheel away from the checkout.
wheel-check: .venvs/lint/ready
	set -e; work=$$(mktemp -d); trap 'rm -rf "$$work"' EXIT; \
	.venvs/lint/bin/python -m build --quiet --outdir "$$work" .; \
	$(PYTHON) -m venv "$$work/venv"; \
	"$$work/venv/bin/pip" install --quiet "$$work"/*.whl; \
	cd "$$work" && venv/bin/python -I - < "$(CURDIR)/.ci/use_installed.py"

clean:
	rm -rf .venvs build dist *.egg-info filters.png

.venvs/%/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable ".[$*]"
	touch $@
