# Each target makes its own virtual environment, so all that a machine needs is Python 3.11+ and make.
PYTHON ?= python3
ARGS ?=

# The workers share the cores, so each has one thread. Tests of threads choose their own number.
PYTEST = OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(1)/bin/python -m pytest -q -n auto --maxprocesses 8 --dist worksteal

.PHONY: demo test test-peers test-gpu gpu-report lint docs clean

demo: .venv-demo/installed
	.venv-demo/bin/minigrad train digits
	@echo
	@echo "Next, after 'source .venv-demo/bin/activate':"
	@echo "  python                               paste the example of README.md, a training loop written by hand"
	@echo "  minigrad train digits --model cnn    train a convolutional network"
	@echo "  minigrad train --help                train on a table, arrays or images of your own"
	@echo "To learn how it works, start the course: docs/course/index.md"

test: .venv-dev/installed
	$(call PYTEST,.venv-dev) -m "not peers" $(ARGS)

# Parity with PyTorch, ONNX Runtime and scikit-learn.
test-peers: .venv-peers/installed
	$(call PYTEST,.venv-peers) -m peers $(ARGS)

# A Python that has CuPy and the test tools already serves as it is, so this also works without a network.
CUDA ?= cuda13
GPU_PYTHON = python=$(PYTHON); \
	if ! $$python -c "import charset_normalizer, cupy, filelock, h5py, hypothesis, numba, pytest, rich" 2>/dev/null; then \
		$(MAKE) .venv-gpu/installed || exit; python=.venv-gpu/bin/python; \
	fi

test-gpu:
	@$(GPU_PYTHON); \
	$$python -m minigrad info --backend cuda || exit; \
	workers=$$($$python -c "import xdist" 2>/dev/null && echo -n auto --maxprocesses 16 --dist worksteal); \
	MINIGRAD_TEST_BACKENDS=cuda JAX_PLATFORMS=cpu OMP_NUM_THREADS=1 $$python -m pytest -q $$workers $(ARGS)

# The GPU tests and the benchmark in under ten minutes, as gpu-report.txt.
gpu-report:
	@$(GPU_PYTHON); $$python -m bench gpu-report $(ARGS)

lint: .venv-dev/installed
	.venv-dev/bin/ruff check .
	.venv-dev/bin/ruff format --check .
	.venv-dev/bin/mypy

docs: .venv-docs/installed
	.venv-docs/bin/mkdocs build --strict

clean:
	rm -rf .venv-* build dist site

WITH_demo =
WITH_dev = [dev]
WITH_peers = [dev,peers]
WITH_gpu = [dev,$(CUDA)]
WITH_docs = [docs]

.venv-%/installed: setup.cfg
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet --disable-pip-version-check --editable ".$(WITH_$*)"
	touch $@
