# Each target builds its own virtual environment under .venvs/ the first time that it runs.
PYTHON ?= python3
RESULTS ?= gpu-results.md
FULL = (float32 and ratio_matching) or (float32 and rbm_chains) or chunks
CUDA_TESTS = tests/cuda --ignore tests/cuda/test_compilation.py

.PHONY: demo pictures test fuzz simulate ptx gpu gpu-test gpu-bench stand-in lint bench bench-quick bench-compare bench-width wheel-check oldest clean
.PRECIOUS: .venvs/%/ready

demo: .venvs/plot/ready
	.venvs/plot/bin/python examples/demo.py

# Draws the manual's pictures again. Some need the public data.
pictures: .venvs/test/ready
	.venvs/test/bin/python -m tests.pictures $(ARGS)

# Two processes, each with one thread unless a test asks for more.
test: .venvs/test/ready
	OMP_NUM_THREADS=1 .venvs/test/bin/python -m pytest -n 2 --dist worksteal $(ARGS)

# The property tests alone, on new examples each time.
fuzz:
	HYPOTHESIS_PROFILE=random $(MAKE) test ARGS="-m hypothesis $(ARGS)"

# The CUDA kernels in Numba's simulator: with narrow blocks, then a few at their real size.
simulate: export NUMBA_ENABLE_CUDASIM = 1
simulate: .venvs/test/ready
	.venvs/test/bin/python -m pytest tests/cuda $(ARGS)
	ZFREE_FULL_BLOCKS=1 .venvs/test/bin/python -m pytest tests/cuda/test_kernels.py -k "$(FULL)"

ptx: .venvs/ptx/ready
	.venvs/ptx/bin/python -m pytest tests/cuda/test_compilation.py $(ARGS)

# These use the machine's own Python and this checkout, so they need no network and install nothing.
gpu:
	$(MAKE) --keep-going --jobs 1 gpu-test gpu-bench

gpu-test:
	$(PYTHON) -m pytest $(CUDA_TESTS) -W default -n 8 $(ARGS)

gpu-bench:
	$(PYTHON) -m pytest bench/cuda -W default -o timeout=0 --results $(RESULTS) $(ARGS)

# The same tests under real CuPy, on a stand-in for the driver that also counts launches and waits.
stand-in:
	$(STAND_IN)/run -m pytest -p mockgpu $(CUDA_TESTS) $(ARGS)

lint: .venvs/lint/ready
	.venvs/lint/bin/ruff check .
	.venvs/lint/bin/ruff format --check .
	.venvs/lint/bin/mypy

# Only a whole run rewrites docs/performance.md, and the README's ratios.
bench: .venvs/bench/ready
	mkdir -p build
	.venvs/bench/bin/python -m pytest bench -W default -o timeout=0 --benchmark-json build/bench.json $(ARGS)
	$(if $(ARGS),,.venvs/bench/bin/python -m bench.width --csv build/width.csv)
	$(if $(ARGS),,.venvs/bench/bin/python -m bench.report build/bench.json build/width.csv)

bench-quick:
	$(MAKE) bench ARGS=--quick

# Runs a commit's benchmarks and then this checkout's, and lists each pair of times.
bench-compare: REV ?= HEAD
bench-compare: ARGS ?= --quick
bench-compare: BENCH = $(CURDIR)/.venvs/bench/bin/python -m pytest bench -W default -o timeout=0 $(ARGS)
bench-compare: .venvs/bench/ready
	rm -rf build/compare && mkdir -p build/compare/commit
	git archive $(REV) | tar -x -C build/compare/commit
	cd build/compare/commit && $(BENCH) --benchmark-json ../commit.json
	$(BENCH) --benchmark-json build/compare/checkout.json
	.venvs/bench/bin/pytest-benchmark compare --group-by name --columns median,iqr build/compare/*.json

# Every public call beside its peer, the worst ratio first.
bench-width: .venvs/test/ready
	.venvs/test/bin/python -m bench.width $(ARGS)

# Builds the sdist and a wheel from it, then uses that wheel away from the checkout.
wheel-check: .venvs/lint/ready
	set -e; work=$$(mktemp -d); trap 'rm -rf "$$work"' EXIT; \
	.venvs/lint/bin/python -m build --quiet --outdir "$$work" .; \
	$(PYTHON) -m venv "$$work/venv"; \
	"$$work/venv/bin/pip" install --quiet "$$work"/*.whl; \
	cd "$$work" && venv/bin/python -I - < "$(CURDIR)/.ci/use_installed.py"

# Fits every estimator on the oldest release of each dependency that pyproject.toml allows.
oldest: .venvs/oldest/ready
	.venvs/oldest/bin/python -W error -m tests.every_estimator

clean:
	rm -rf .venvs build dist *.egg-info *.png gpu-results.md

.venvs/%/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable ".[$*]"
	touch $@

.venvs/oldest/ready: pyproject.toml .ci/oldest_versions.py
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable . $$($(PYTHON) .ci/oldest_versions.py)
	touch $@
