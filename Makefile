VERSION  ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
FUZZTIME ?= 10s
MODULES  := $(filter-out tools/,$(dir $(wildcard go.mod */go.mod)))
GOLANGCI ?= $(CURDIR)/bin/golangci-lint
GREP     := git grep --no-index --exclude-standard

# One package at a time, because each may start a cluster of JVMs.
SUITES = cd test && go test -p 1 -count=1 -timeout 90m

.PHONY: build test vet lint fuzz interop interop-all chaos isolation bench neighbours crowd docs dist clean help

build: ## bin/culvert
	CGO_ENABLED=0 go build -trimpath -ldflags '-X culvert/internal/cli.version=$(VERSION)' -o bin/culvert ./cmd/culvert

test: ## the tests that need only Go, with the race detector
	@# On more processors, Go 1.26's race detector can crash in testing/synctest's timers.
	go test -race -cpu 1 ./...

vet: ## go vet on every module
	set -e; for module in $(MODULES); do (cd $$module && go vet ./...); done

lint: $(GOLANGCI) ## golangci-lint on every module, shellcheck and ruff
	set -e; for module in $(MODULES); do (cd $$module && $(GOLANGCI) run ./...); done
	$(GREP) -lIE '^#!.*[/ ](ba)?sh$$' -- ':!*.md' ':!*.go' ':!*.txtar' | xargs shellcheck
	ruff check --no-cache .

$(CURDIR)/bin/golangci-lint: tools/go.mod
	go build -C tools -o $@ github.com/golangci/golangci-lint/v2/cmd/golangci-lint

fuzz: ## every fuzz target, for FUZZTIME each
	set -e; $(GREP) -oE '^func Fuzz[A-Za-z0-9_]+' -- 'internal/*_test.go' | while IFS=': ' read -r file _ target; do \
		go test -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) "./$${file%/*}"; \
	done

interop: ## real Kafka, Pulsar and clients: the part that CI runs
	$(SUITES) -short $$(go list ./... | grep -v /isolation)

interop-all: ## the same suites in full
	$(SUITES) $$(go list ./... | grep -vE '/chaos|/isolation')

chaos: ## the same clients through Culvert and directly, while real brokers fail
	$(SUITES) -v ./chaos

isolation: ## how far one troubled broker delays writes to the others
	$(SUITES) -v ./isolation

bench: ## Culvert beside a direct connection and HAProxy
	cd bench && go run . $(BENCHFLAGS)

neighbours: ## a producer and a consumer beside clients that misbehave
	cd bench && go run . -rows neighbours/ $(BENCHFLAGS)

crowd: ## 5,000 clients at once, against real Kafka
	cd bench && go run . -rows ^crowd/ $(BENCHFLAGS)

docs: ## regenerate the reference pages from the code
	go test $$($(GREP) -l 'flag.Bool("update"' -- internal | sed 's|^|./|; s|/[^/]*$$||' | sort -u) -update

dist: ## release binaries and .deb packages in dist/
	packaging/dist $(VERSION)

clean: ## remove bin/ and dist/
	rm -rf bin dist

help: ## this list
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-12s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)
