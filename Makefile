# RABBITMQ picks the broker version, as in: make test RABBITMQ=3.13.7
ifdef RABBITMQ
export RUNNEL_TEST_VERSION := $(RABBITMQ)
endif

GOLANGCI_VERSION := v2.14.0
GOLANGCI := .bin/golangci-lint-$(GOLANGCI_VERSION)/golangci-lint
APIDIFF_VERSION := v0.0.0-20261211212107-2c960c75c82f
APIDIFF := .bin/apidiff-$(APIDIFF_VERSION)/apidiff
MODULES := $(dir $(wildcard go.mod */go.mod))
WITH_BROKER := go run ./integration/testbroker/cmd/withbroker --

.PHONY: test lint check-api check-imports bench chart demo chaos dist

# The pattern "work" is every package of every module in go.work.
test:
	$(WITH_BROKER) go test -race -timeout 60m work

lint: $(GOLANGCI)
	@files=$$(gofmt -l .) && test -z "$$files" || { echo "run gofmt on: $$files"; exit 1; }
	go vet work
	go vet -tags chaos work
	@set -e; for module in $(MODULES); do \
		echo "lint $$module"; \
		(cd $$module && GOWORK=off go mod tidy -diff && "$(CURDIR)/$(GOLANGCI)" run ./...); \
	done

check-api: $(APIDIFF)
	.ci/check-api "$(CURDIR)/$(APIDIFF)"

check-imports:
	.ci/check-imports

bench:
	go test -run '^$$' -bench . -timeout 1h ./bench
	go test -run '^$$' -bench . ./integration/faults

# Remove bench.txt to measure again.
chart: bench.txt
	go run ./bench/chart bench.txt > docs/performance.svg
	go run ./bench/chart -tables bench.txt

# Whole rounds, unlike -count, keep a machine's drift from favouring one client.
# At 50 messages a second, a p99 needs more than the default second.
bench.txt:
	set -e; for round in 1 2 3 4 5; do \
		go test -run '^$$' -bench . -skip 'Latency/rate=50$$' -timeout 1h ./bench; \
		go test -run '^$$' -bench 'Latency/rate=50$$' -benchtime 500x ./bench; \
	done > $@.part
	mv $@.part $@

demo:
	go run ./examples/demo

chaos:
	go test -tags chaos -timeout 60m -run Chaos -v ./integration/...

PLATFORMS := linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64 windows/arm64

# Without the workspace, the versions are those that "go install" picks.
dist:
	@set -e; for platform in $(PLATFORMS); do \
		export GOWORK=off CGO_ENABLED=0 GOOS=$${platform%/*} GOARCH=$${platform#*/}; \
		file=dist/runnel-$$GOOS-$$GOARCH$$(go env GOEXE); \
		go build -trimpath -ldflags '-s -w' -o $$file ./cmd/runnel; \
		echo $$file; \
	done

$(GOLANGCI):
	GOBIN="$(CURDIR)/$(@D)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_VERSION)

$(APIDIFF):
	GOBIN="$(CURDIR)/$(@D)" go install golang.org/x/exp/cmd/apidiff@$(APIDIFF_VERSION)
