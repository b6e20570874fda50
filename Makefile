VERSION ?= $(shell cat VERSION)
export VERSION

# Most specs wait on PostgreSQL or on pods, so more processes than cores pay off.
PROCS ?= 4
test-e2e: PROCS = 6
# `make lint` runs go vet. Here it would analyze every library once more for each way of building.
GINKGO = go tool ginkgo --procs=$(PROCS) --keep-going --vet=off

# The image's flags, so that Kubernetes' libraries are compiled twice in all: like this, and for the race detector.
lint generate verify test-e2e compile-image: export CGO_ENABLED = 0
lint generate verify test-e2e compile-image: export GOFLAGS += -trimpath

.PHONY: help demo test test-e2e fuzz bench lint dist generate verify tools compile-image compile-tests go

help: ## List these targets
	@awk -F':.*## ' '/^[a-z0-9-]+:.*## / { printf "  make %-10s %s\n", $$1, $$2 }' Makefile

demo: go ## Run Tidewire on a local Kubernetes, with a page to try it; Ctrl-C stops it
	@hack/demo.sh

test: go ## Run every test that needs no cluster; ARGS go to Ginkgo
	@hack/tools.sh postgres mysql kubernetes prometheus npm demo traefik browser peers caddy
	@hack/test.sh $(GINKGO) --race $(ARGS)

test-e2e: go ## Run the tests that need a cluster; ARGS go to Ginkgo
	@hack/e2e.sh $(GINKGO) $(if $(REPORTS),--output-dir=$(REPORTS) --json-report=e2e.json) $(ARGS)

fuzz: go ## Fuzz each parser for FUZZTIME, which is 10s unless set
	@hack/fuzz.sh

bench: go ## Run the benchmark; ARGS go to test/bench, such as -list or -h
	@hack/tools.sh postgres-18 mysql npm
	go run ./test/bench $(ARGS)

# The default cache is shared, and replays another checkout's findings under that checkout's paths.
lint: export GOLANGCI_LINT_CACHE = $(CURDIR)/.run/lint-cache
lint: go ## Run go vet, golangci-lint, ShellCheck, actionlint, ESLint and the JavaScript type check
	@hack/tools.sh lint actionlint js demo npm
	go vet ./...
	.tools/lint/bin/golangci-lint run
	.tools/lint/bin/shellcheck --external-sources --source-path=SCRIPTDIR $$(git ls-files '*.sh' .ci/run)
	.tools/actionlint/bin/actionlint -shellcheck .tools/lint/bin/shellcheck
	hack/js/node_modules/.bin/eslint --config hack/js/eslint.config.js --max-warnings 0 .
	hack/js/node_modules/.bin/tsc --project hack/js

dist: go ## Write the image, install.yaml, the chart, the binaries and an SBOM to dist/
	@hack/dist.sh

generate: go ## Regenerate the CRD, RBAC, deep copies, API reference and browser scripts
	hack/generate.sh

verify: go ## Fail if go.mod or a generated file is out of date
	@hack/verify.sh

tools: go
	@hack/tools.sh all

# These two only fill Go's cache, so that .ci/run can choose when that happens. `go list -export` compiles and does not link.
compile-image: go
	go mod download
	go list -export -deps -test ./cmd/... ./hack/... ./test/e2e tool >/dev/null

compile-tests: go
	go list -export -deps ./cmd/tidewire github.com/onsi/ginkgo/v2/ginkgo >/dev/null
	go list -export -deps -test -race ./cmd/tidewire \
		$$(go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' ./... | grep -v /test/e2e) >/dev/null

go:
	@command -v go >/dev/null || { echo "error: go is missing: see https://go.dev/dl" >&2; exit 1; }
