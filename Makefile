TOOLS := bin/tools
# Without this tag gRPC imports html/template, which makes the linker keep 20 MB of unused methods.
TAGS := -tags grpcnotrace
# The tests start hundreds of Python processes, which would each compile their imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: build help dist demo test test-race bin/race/hotpin test-go test-python test-cpython test-install chaos soak fuzz bench bench-serving bench-jobs bench-recovery bench-scaling bench-cores bench-nodes bench-calls bench-peers bench-large bench-ratios bench-scale bench-growth test-vm check-gpu image compose-up compose-down test-compose lint generate clean

build: ## Leave bin/hotpin.
	@scripts/install-packages build
	go build $(TAGS) -o bin/hotpin ./cmd/hotpin

help: ## List these targets.
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-15s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

dist: ## Leave in dist/ an archive and a wheel, whose binary needs only glibc.
	@scripts/install-packages dist
	scripts/make-dist

demo: build ## Deploy a real project, and watch it scale.
	@scripts/install-packages demo
	python3 examples/demo/demo.py bin/hotpin

# Clusters are made of BINARY. The two languages' tests run side by side, since each often waits.
BINARY = bin/hotpin
test: build ## Run every test, with the race detector.
	@scripts/install-packages test
	@$(MAKE) --no-print-directory --jobs 2 --output-sync=target test-go test-python

test-race: bin/race/hotpin ## Run them with every member of every cluster under the race detector too.
	$(MAKE) test BINARY=$<

# The race detector would make the replay of the largest trace take minutes, and the smaller traces
# run the same goroutines under it. go vet is left to `make lint`.
REPLAY = TestThePublicTraces/azure-functions-2019
test-go: build
	go test -vet=off -count=1 -run '$(REPLAY)' ./internal/simulate
	HOTPIN_BINARY=$(abspath $(BINARY)) RAPID_SEED=1 go test -race -vet=off -count=1 -parallel 6 -timeout 25m -skip '$(REPLAY)' ./...

test-python: build
	HOTPIN_BINARY=$(abspath $(BINARY)) /usr/bin/python3 -m pytest --numprocesses 3 --dist loadfile python $(PYTEST)

test-cpython: build ## Run CPython's own tests of its process pool against hotpin.Executor.
	@scripts/install-packages test
	HOTPIN_BINARY=$(abspath $(BINARY)) PYTHONPATH=$(abspath python) /usr/bin/python3 python/tests/cpython_suite.py

bin/race/hotpin:
	@scripts/install-packages build
	go build $(TAGS) -race -o $@ ./cmd/hotpin

test-install: dist ## Install hotpin in each way, outside the checkout, and use it.
	go test -count=1 -tags install ./e2e/install

# The tests in e2e/chaos take their flags from CHAOS, as in CHAOS='-seed 7 -faults 500 -jobs 200000 -store bolt -logs /tmp'.
chaos: TESTS = TestChaos|Planted
chaos: ## Break a cluster and its functions under load for two minutes, and check its history.
soak: TESTS = TestSoak
soak: ## Redeploy and scale for 20 minutes, and check that nothing grows.
chaos soak: build
	@scripts/install-packages test
	go test -v -count=1 -timeout 0 -tags chaos -exec $(abspath scripts/in-namespaces) -run '$(TESTS)' ./e2e/chaos -hotpin $(abspath $(BINARY)) $(CHAOS)

fuzz: ## Fuzz each parser for FUZZTIME.
	scripts/fuzz $(FUZZTIME)

test-vm: TESTS = Dedicated|OthersCPUs|ThreadPools|NoCore|Allocator|Cgroup|MemoryLimit|TakenBack
test-vm: build ## Test CPUs and memory on 16 emulated CPUs, with cgroup v2 and without.
	@scripts/install-packages test
	go test -c -o bin/vm/e2e.test ./e2e
	cd e2e && ../scripts/in-vm sh -ec 'for group in /sys/fs/cgroup ""; do \
		HOTPIN_BINARY=../bin/hotpin HOTPIN_TEST_CGROUP=$$group ../bin/vm/e2e.test -test.v -test.parallel 1 -test.timeout 20m -test.run "$(TESTS)"; done'

check-gpu: build ## Check discovery, sharing, reuse and recovery on this machine's real GPU.
	scripts/check_gpu.py bin/hotpin

bench: ## Measure calls beside peers, a bare socket and other baselines, and fail on a missed target.
	$(MAKE) --keep-going bench-peers bench-calls bench-ratios bench-large

bench-calls: build ## Time the Go client beside a bare ZeroMQ echo, and fail on a missed target.
	bin/hotpin bench --json | python3 bench/targets.py

bench-serving: build ## Time redeploys, batching, methods and the Python client, and fail on a missed target.
	@scripts/install-packages test
	HOTPIN_BINARY=bin/hotpin PYTHONPATH=python /usr/bin/python3 bench/serving.py

bench-peers: build bin/release/hotpin ## Compare with Dask, Celery and others, rewrite the docs' table and chart, and fail on a missed target.
	@scripts/install-packages bench
	HOTPIN_BINARY=bin/hotpin HOTPIN_RELEASE=bin/release PYTHONPATH=python:bench:examples/digits OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1 \
		/usr/bin/python3 -m peers.compare $(PEERS)

# ROWS chooses some, as in ROWS='sum network'. Only the row echo-1 needs the release.
bench-large: build $(if $(filter echo-1,$(or $(ROWS),echo-1)),bin/release/hotpin) ## Measure large arrays and weights beside their baselines, and fail on a missed target.
	@scripts/install-packages bench
	HOTPIN_BINARY=bin/hotpin HOTPIN_RELEASE=bin/release PYTHONPATH=python:bench OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1 \
		/usr/bin/python3 -m large $(ROWS)

# The release that maps and large values are measured against, with its Python package.
bin/release/hotpin:
	rm -rf $(@D) && mkdir -p $(@D)/source
	git archive 9ae048d | tar -xC $(@D)/source
	go build -C $(@D)/source -buildvcs=false $(TAGS) -o ../hotpin ./cmd/hotpin
	mkdir $(@D)/python && mv $(@D)/source/python/hotpin $(@D)/python && rm -rf $(@D)/source

bench-jobs: ## Run jobs beside poison inputs and plain calls, time requests with a million stored, and fail on a missed target.
	@scripts/install-packages test
	go test -run '^$$' -bench 'Poison|ShareOfJobs' -benchtime 1x ./e2e
	go test -timeout 0 -run '^$$' -bench ManyJobs -benchtime 1x ./storage/state

bench-recovery: ## Time failovers, and fail on a missed target.
	go test -run '^$$' -bench Recovery -benchtime 5x ./e2e

bench-scaling: build ## Time a plan, a simulation and a step in load, check the simulator against a cluster, and fail on a missed target.
	go test -run '^$$' -bench 'Plan|Simulat' ./monitor ./internal/simulate
	go test -run '^$$' -bench Step -benchtime 5x ./e2e
	go test -run '^$$' -bench 'Agreement|Steadiness' -benchtime 1x ./e2e

bench-cores: ## Measure the allocator, and what a dedicated CPU is worth, and fail on a missed target.
	@scripts/install-packages test
	go test -run '^$$' -bench Exhaustive -benchtime 400x ./executor/cpu/allocate
	go test -run '^$$' -bench Optimal -benchtime 50x ./executor/cpu/allocate
	go test -run '^$$' -bench 'Noisy|Matrices' -benchtime 1x ./e2e

bench-nodes: ## Time the node manager, put it through 1,000 simulations, and fail on a missed target.
	go test -run '^$$' -bench Decide ./monitor/nodepool
	go test -run '^$$' -bench Ordeal -benchtime 1000x ./internal/simulate
	go test -run '^$$' -bench Asking -benchtime 5x ./e2e

bench-ratios: ## Compare chains, HTTP, starts and a crowded cluster with their baselines, and fail on a missed target.
	@scripts/install-packages test
	go test -run '^$$' -bench Ratio -benchtime 9x ./e2e

bench-scale: HOLD = 5m
bench-scale: ## Have one monitor and one scheduler hold 1,000 stand-in executors for HOLD, and fail on a missed target.
	go test -run '^$$' -bench Scale -benchtime 3x ./e2e -hold $(HOLD)

bench-growth: ## Time tasks at a usual size and at ten times that, and fail if they grow much faster.
	@scripts/install-packages test
	go test -p 1 -run '^$$' -bench Growth -benchtime 1x ./e2e ./storage/state

image: ## Build the image, on GO_IMAGE and PYTHON_IMAGE if they are set.
	docker build --file deploy/Dockerfile --tag "$${HOTPIN_IMAGE:-hotpin}" --build-arg GO_IMAGE --build-arg PYTHON_IMAGE .

compose-up: build image ## Start the Docker Compose stack, for the CLI to use.
	scripts/compose.py up

compose-down: ## Stop it, and keep its functions.
	scripts/compose.py down

test-compose: export GO_IMAGE = hotpin-base-go
test-compose: export PYTHON_IMAGE = hotpin-base-python
test-compose: export REDIS_IMAGE = hotpin-base-redis
test-compose: export HOTPIN_IMAGE = hotpin-test
test-compose: ## Break that stack under load, and scale a pool of containers, on base images made here.
	scripts/make-base-images
	$(MAKE) image
	go test -race -count=1 -tags compose -run 'TestCompose|TestDocker' -v ./e2e

lint: $(TOOLS)/actionlint $(TOOLS)/apidiff $(TOOLS)/golangci-lint $(TOOLS)/buf $(TOOLS)/protoc-gen-go $(TOOLS)/protoc-gen-go-vtproto ## Run the linters.
	@scripts/install-packages lint
	$(TOOLS)/golangci-lint run
	go mod tidy -diff
	$(TOOLS)/buf lint
	$(TOOLS)/buf format --diff --exit-code
	scripts/check-generated
	scripts/check-compatible
	/usr/bin/python3 -m flake8
	/usr/bin/python3 -m mypy
	tsc -p scheduler/dashboard/web
	shellcheck $$(grep -lE '^#!.*sh$$' -d skip scripts/* .ci/*)
	$(TOOLS)/actionlint

generate: $(TOOLS)/buf $(TOOLS)/protoc-gen-go $(TOOLS)/protoc-gen-go-vtproto ## Write the messages from proto/, and the documents that are made from the code.
	@scripts/install-packages lint
	rm -f messages/*.pb.go python/hotpin/v1/*_pb2.py
	$(TOOLS)/buf generate
	go generate ./...

clean: ## Remove what was built.
	rm -rf bin dist

# Each tool is built at its version outside this module, so none is in go.mod.
$(TOOLS)/actionlint: PACKAGE = github.com/rhysd/actionlint/cmd/actionlint@v1.7.12
$(TOOLS)/apidiff: PACKAGE = golang.org/x/exp/cmd/apidiff@v0.0.0-20261014143641-f0251eb4aa3e
$(TOOLS)/buf: PACKAGE = github.com/bufbuild/buf/cmd/buf@v1.75.0
$(TOOLS)/golangci-lint: PACKAGE = github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
$(TOOLS)/protoc-gen-go: PACKAGE = google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12
$(TOOLS)/protoc-gen-go-vtproto: PACKAGE = github.com/planetscale/vtprotobuf/cmd/protoc-gen-go-vtproto@v0.6.0
$(TOOLS)/%: Makefile
	GOBIN=$(abspath $(TOOLS)) go install $(PACKAGE)
	@touch $@
