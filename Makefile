PYTHON ?= python3
BIN := .venv/bin
STAMP := .venv/installed

.PHONY: report publish test quick lab lint venv

report: venv
	$(BIN)/dgutils run tour $(ARGS)

# Rewrites the committed pages in reports/, and the README's results.
publish: venv
	$(BIN)/python scripts/build_reports.py $(ARGS)

# Two processes of one thread each, since most tests cannot keep two cores busy.
OMP_NUM_THREADS ?= 1
test: venv
	OMP_NUM_THREADS=$(OMP_NUM_THREADS) $(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder $(ARGS)

# A minute or two: no kernels, and no long training.
quick: override ARGS += -m 'not slow'
quick: test

# The variable puts .venv's kernel ahead of any other that is called python3.
lab: venv
	JUPYTER_PREFER_ENV_PATH=1 $(BIN)/python -m jupyterlab notebooks $(ARGS)

lint: venv
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# The stamp says what was installed, and where. It is written last, so that an install
# that was interrupted starts again.
venv:
	@(pwd -P; cat pyproject.toml) | cmp -s - $(STAMP) && test -x $(BIN)/python || { \
	  $(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
	    echo "dgutils needs Python 3.11 or later, which $(PYTHON) is not." \
	      "Name another, as in: make report PYTHON=python3.12" >&2; exit 1; }; \
	  echo "Installing into .venv. PyTorch is large, so the first time takes some minutes."; \
	  rm -f $(STAMP) && \
	  $(PYTHON) -m venv .venv && \
	  $(BIN)/python -m pip install --disable-pip-version-check --editable '.[lab,dev]' && \
	  (pwd -P; cat pyproject.toml) > $(STAMP); }
