# Each target sets up what it needs. The checkout's own workspace is ./workspace.
BIN := .venv/bin
SEALRUN := $(BIN)/sealrun --workspace workspace
# Passed through the environment, so that no value is ever read as shell code.
export ROW POOL NODE PROVIDER
# Tests start sealrun hundreds of times, and each start would compile it again.
unexport PYTHONDONTWRITEBYTECODE
OPTIONS = "$$ROW" $(if $(POOL),--pool "$$POOL") $(if $(NODE),--node "$$NODE")

.PHONY: measure smoke retry audit test lint rehearse conformance bench soak lock to-run to-test

measure smoke retry: to-run workspace/sealrun.toml
	$(if $(ROW),,$(error Name a row, as in: make $@ ROW=demo))
	@$(SEALRUN) $@ $(OPTIONS)

audit: to-run workspace/sealrun.toml
	@$(SEALRUN) audit

test: lint
	$(BIN)/pytest -n 3 --dist worksteal -m "not soak"

lint: to-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

soak: to-test
	$(BIN)/pytest -n 3 --dist worksteal -m soak

rehearse: to-test
	$(if $(PROVIDER),,$(error Name one of verda, lium, ssh, slurm or command, as in: make $@ PROVIDER=verda))
	@$(BIN)/python -m tests.rehearse "$$PROVIDER"

conformance: to-test
	@$(BIN)/python -m tests.conformance

bench: to-test
	@$(BIN)/python -m benchmarks

# Needs uv. The locks hold versions and hashes, and no addresses.
COMPILE := uv pip compile -q --universal --python-version 3.11 --generate-hashes --no-header --no-annotate
lock:
	$(COMPILE) pyproject.toml --group build --group dev -o requirements/dev.lock
	$(COMPILE) pyproject.toml --group build -c requirements/dev.lock -o requirements/run.lock

to-run:
	@scripts/set-up run

to-test:
	@scripts/set-up dev

workspace/sealrun.toml: | to-run
	@$(BIN)/sealrun init workspace >/dev/null
