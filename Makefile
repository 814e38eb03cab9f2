# Needs only Python 3.11 or later and make. `make servers` also needs micromamba.
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
BLAZEPOSE := .tools/models/pose_landmark_full.tflite

.PHONY: demo test image-test lint install servers samples

demo: install
	$(BIN)/sidespin demo

# Three processes keep two cores busy, as many tests wait for servers.
test: install servers $(BLAZEPOSE)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder $(PYTEST_ARGS)

# Builds the image, and runs the demo and every service in it. Needs root: see CONTRIBUTING.md.
image-test: install servers $(BLAZEPOSE) .tools/proxy/bin/nginx
	PATH="$(abspath $(BIN)):$$PATH" tests/infra/image/build.sh sidespin-base sidespin-test
	$(BIN)/pytest tests/infra/image $(PYTEST_ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --python .venv --compile-bytecode --constraint constraints.txt --editable '.[dev,server]'
	touch $@

# The real servers that the integration tests start. Without micromamba those tests skip, and say so.
servers: $(if $(shell command -v micromamba),.tools/servers/bin/weed .tools/infra/bin/kustomize)

.tools/servers/bin/weed:
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools/servers --override-channels --channel conda-forge seaweedfs=4.18 postgresql

.tools/infra/bin/kustomize:
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools/infra --override-channels --channel conda-forge docker-compose kustomize etcd kubernetes-server kubernetes-client

.tools/proxy/bin/nginx:
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools/proxy --override-channels --channel conda-forge nginx=1.30

# The tests take the pose model from Google's own wheel, so that they need no host but the package index.
$(BLAZEPOSE): | $(INSTALLED)
	$(BIN)/python -m pip download --quiet --no-deps --only-binary :all: --python-version 3.11 --platform manylinux_2_28_x86_64 --dest .tools/mediapipe mediapipe==0.10.21
	$(BIN)/python -m zipfile --extract .tools/mediapipe/mediapipe-*.whl .tools/mediapipe
	mkdir -p $(@D)
	mv .tools/mediapipe/mediapipe/modules/pose_landmark/$(@F) $@
	rm -r .tools/mediapipe

# Renders the sample competitions again, and pins them in data.dvc.
samples: install
	$(BIN)/python -m tests.pin_samples
