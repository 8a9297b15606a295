# Each target builds its own virtual environment under .venvs/ the first time that it runs.
PYTHON ?= python3
RESULTS ?= gpu-results.md
FULL = (float32 and ratio_matching) or (float32 and rbm_chains) or chunks
CUDA_TESTS = tests/cuda --ignore tests/cuda/test_compilation.py
BENCH = $(CURDIR)/.venvs/bench/bin/python -m pytest -o testpaths=bench -W default -o timeout=0
BENCH_FOLDERS = $(filter-out cuda,$(patsubst bench/%/,%,$(sort $(dir $(wildcard bench/*/test_*.py)))))
BENCH_PARTS = $(addprefix bench-part-,general $(BENCH_FOLDERS) width)

.PHONY: demo pictures test fuzz simulate ptx gpu gpu-test gpu-bench stand-in lint bench bench-report bench-quick bench-compare bench-width wheel-check oldest clean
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

# A whole run rewrites docs/performance.md and the README's ratios. Each part has a process and a
# file of its own, so one that fails costs no other its results. A run with ARGS only prints.
bench: .venvs/bench/ready
ifdef ARGS
	mkdir -p build
	$(BENCH) --benchmark-json build/bench.json $(ARGS)
else
	rm -rf build/bench
	$(MAKE) --keep-going --jobs 1 $(BENCH_PARTS) bench-report
endif

bench-part-%: .venvs/bench/ready
	mkdir -p build/bench
	$(BENCH) --benchmark-json build/bench/$*.json bench/$*

bench-part-general: .venvs/bench/ready
	mkdir -p build/bench
	$(BENCH) --benchmark-json build/bench/general.json $(wildcard bench/test_*.py)

bench-part-width: .venvs/bench/ready
	mkdir -p build/bench
	.venvs/bench/bin/python -m bench.width --csv build/bench/width.csv

bench-report: .venvs/bench/ready
	.venvs/bench/bin/python -m bench.report build/bench/width.csv build/bench/*.json

bench-quick:
	$(MAKE) bench ARGS=--quick

# Runs a commit's benchmarks and then this checkout's, and lists each pair of times.
bench-compare: REV ?= HEAD
bench-compare: ARGS ?= --quick
bench-compare: .venvs/bench/ready
	rm -rf build/compare && mkdir -p build/compare/commit
	git archive $(REV) | tar -x -C build/compare/commit
	cd build/compare/commit && $(BENCH) --benchmark-json ../commit.json $(ARGS)
	$(BENCH) --benchmark-json build/compare/checkout.json $(ARGS)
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
