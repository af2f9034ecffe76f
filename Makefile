# Each target makes its own virtual environment, so all that a machine needs is Python 3.11+ and make.
PYTHON ?= python3
ARGS ?=

# The workers share the cores, so each has one thread. Tests of threads choose their own number.
PYTEST = OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(1)/bin/python -m pytest -q -n auto --maxprocesses 8 --dist worksteal

.PHONY: demo test test-peers test-oldest test-windows test-arm test-gpu gpu-report lint docs clean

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

# What depends on the system most: kernels, threads, files, resuming and the README. ARGS takes the place of this choice.
CPU = tests/kernels/cpu
CHOSEN = $(CPU)/test_against_reference.py::test_kernel_matches_reference $(CPU)/test_threads.py tests/kernels/test_host.py \
	tests/records/test_faults.py tests/records/test_fixtures.py tests/train/test_resume.py tests/train/test_logs.py \
	tests/platforms
# The other users of each library that has a lower bound.
CHOSEN_oldest = $(CHOSEN) tests/data/test_tables.py tests/onnx/test_export.py tests/onnx/test_import_families.py \
	tests/viz/test_pictures.py tests/viz/test_narrow_encodings.py tests/records/test_lean_loading.py
# Emulation is ten times slower or more, above all in compiling, so this keeps to the kernels of dense layers.
# It leaves out the small stack of a second thread, which is known to crash there: see docs/contributing.md.
CHOSEN_arm = $(CPU)/test_against_reference.py $(CPU)/test_threads.py tests/records/test_fixtures.py \
	tests/train/test_resume.py tests/platforms \
	-k "matches_reference and linear or small_stacks and not Executor or fixtures or resumes_exactly or readme"
SERIAL = -m pytest -q -m "not peers"

# Each lower bound of setup.cfg, exactly. Those releases have wheels for Python 3.11 and 3.12.
test-oldest: .venv-oldest/installed
	.venv-oldest/bin/python $(SERIAL) $(or $(ARGS),$(CHOSEN_oldest))

# These two need x86-64 Debian. They install wine or qemu with apt, and all else into .venv-windows or .venv-arm.
test-windows:
	PYTHON=$(PYTHON) tests/platforms/windows.sh $(SERIAL) $(or $(ARGS),$(CHOSEN))

test-arm:
	PYTHON=$(PYTHON) tests/platforms/arm.sh $(SERIAL) $(or $(ARGS),$(CHOSEN_arm))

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

.venv-oldest/installed: setup.cfg
	$(PYTHON) -m venv .venv-oldest
	sed -nE 's/^(.* )?([a-zA-Z0-9-]+)>=([0-9.]+).*/\2==\3/p' setup.cfg >.venv-oldest/bounds.txt
	.venv-oldest/bin/python -m pip install --quiet --disable-pip-version-check --only-binary :all: -c .venv-oldest/bounds.txt \
		--editable ".[images,onnx,safetensors,tensorboard,viz]" hypothesis pytest scipy
	touch $@
