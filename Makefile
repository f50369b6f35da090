# Each target sets up what it needs. The checkout's own workspace is ./workspace.
BIN := .venv/bin
SEALRUN := $(BIN)/sealrun --workspace workspace
# Passed through the environment, so that no value is ever read as shell code.
export ROW ROWS POOL NODE PARALLEL BUDGET PROVIDER
# Tests start sealrun hundreds of times, and each start would compile it again.
unexport PYTHONDONTWRITEBYTECODE
OPTIONS = "$$ROW" $(if $(POOL),--pool "$$POOL") $(if $(NODE),--node "$$NODE")

.PHONY: measure smoke throughput retry campaign audit quick test test-slow test-vm lint rehearse conformance bench soak fuzz lock to-run to-test

measure smoke throughput retry: to-run workspace/sealrun.toml
	$(if $(ROW),,$(error Name a row, as in: make $@ ROW=demo))
	@$(SEALRUN) $@ $(OPTIONS)

campaign: to-run workspace/sealrun.toml
	$(if $(POOL),,$(error Name a pool, as in: make $@ POOL=draw PARALLEL=4 BUDGET=200))
	@set -f; $(SEALRUN) campaign $${ROWS:---all} --pool "$$POOL" --parallel "$${PARALLEL:-1}" \
		$(if $(BUDGET),--budget "$$BUDGET") $(if $(NODE),--node "$$NODE")

audit: to-run workspace/sealrun.toml
	@$(SEALRUN) audit

# The tests that need no sandbox, host or model.
quick: to-test
	$(BIN)/pytest -q -n 2 -m quick

test: lint
	$(BIN)/pytest -n 4 --dist worksteal -m "not slow"

# The tests of whole promises that take too long for every change.
test-slow: to-test
	$(BIN)/pytest -n 3 --dist worksteal -m slow

# A node with systemd and cgroup v2, in QEMU. It is too slow for CI.
test-vm: to-test
	@scripts/set-up vm
	$(BIN)/pytest -v --timeout 1800 tests/vm/modern_node.py

lint: to-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

soak: to-test
	$(BIN)/python -m tests.soak machines
	$(BIN)/python -m tests.soak team --attempts 300
	$(BIN)/python -m tests.soak scores --attempts 300

# atheris is kept apart from the locked packages, since CI does not run it.
fuzz: to-test
	@[ -d .venv/fuzz/atheris ] || $(BIN)/python -m pip install -qq --target .venv/fuzz atheris==3.0.0
	@PYTHONPATH=.venv/fuzz $(BIN)/python -m tests.fuzz $(FUZZ)

rehearse: to-test
	$(if $(PROVIDER),,$(error Name one of verda, lium, ssh, slurm or command, as in: make $@ PROVIDER=verda))
	@$(BIN)/python -m tests.rehearse "$$PROVIDER"

conformance: to-test
	@$(BIN)/python -m tests.conformance

bench: to-test
	@$(BIN)/python -m benchmarks

# Needs uv. The locks hold versions and hashes, and no addresses.
COMPILE := uv pip compile -q --universal --python-version 3.11 --generate-hashes --no-header --no-annotate
# Packages without wheels are old, and some need the pkg_resources of an old setuptools.
HARNESSES := sealrun/tasks/harness/environment/tested
TESTED := tr ' ' '\n' | $(COMPILE) - -o $(HARNESSES)
lock:
	$(COMPILE) pyproject.toml --group build --group dev -o requirements/dev.lock
	$(COMPILE) pyproject.toml --group build -c requirements/dev.lock -o requirements/run.lock
	echo 'inspect-ai==0.3.299 openai' | $(TESTED)/inspect.lock
	echo 'lm-eval[api]==0.4.13' | $(TESTED)/lm-eval.lock
	echo 'lm-eval[api] transformers' | $(TESTED)/lm-eval+transformers.lock -c $(HARNESSES)/lm-eval.lock
	echo 'setuptools<81' | $(TESTED)/build.lock

to-run:
	@scripts/set-up run

to-test:
	@scripts/set-up dev

workspace/sealrun.toml: | to-run
	@$(BIN)/sealrun init workspace >/dev/null
