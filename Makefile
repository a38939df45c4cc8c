# Each target sets up $(VENV) first. A torch that $(PYTHON) can import is used as it is, with its own Triton.
PYTHON ?= $(if $(VIRTUAL_ENV),$(VIRTUAL_ENV)/bin/python,python3)
VENV ?= .venv
# A requirement such as "triton==3.6.*", to put another Triton into $(VENV).
TRITON ?=
# More arguments for the target's command.
ARGS ?=

SET_UP = "$(PYTHON)" scripts/make_env.py "$(VENV)" --triton "$(TRITON)"
RUN = "$(VENV)/bin/python" -m

.PHONY: tune test bench conformance lint env

tune: env
	$(RUN) tritongemm.tune tuning_configs/ $(ARGS)

test:
	@$(SET_UP) --extra test
	$(RUN) pytest -q -n auto --maxprocesses 8 --dist worksteal $(ARGS)

bench: env
	$(RUN) tritongemm bench $(ARGS)

conformance:
	$(if $(CORPUS),,$(error name a folder of Tensile configs: make conformance CORPUS=DIR))
	@$(SET_UP)
	$(RUN) tritongemm conformance "$(CORPUS)" $(ARGS)

lint:
	@$(SET_UP) --extra lint
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy tritongemm

env:
	@$(SET_UP)
