package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// report is the output of the benchmarks, in the order in which they ran.
type report struct {
	cpu, broker string
	results     []*result
}

// result holds every run of one client in one case.
type result struct {
	benchmark string // such as "Publish"
	setting   string // such as "size=100/mode=plain/goroutines=1"
	client    string
	samples   map[string][]float64 // by unit
}

// The optional end of a name is GOMAXPROCS.
var resultLine = regexp.MustCompile(`^Benchmark(\w+)/(\S+)/client=(\S+?)(?:-\d+)?\s+\d+\s+(\S.*)$`)

func parse(in io.Reader) (*report, error) {
	r := &report{}
	lines := bufio.NewScanner(in)
	for number := 1; lines.Scan(); number++ {
		if err := r.add(lines.Text()); err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
	}
	if err := lines.Err(); err != nil {
		return nil, err
	}
	if len(r.results) == 0 {
		return nil, errors.New("the input has no results from go test -bench . ./bench")
	}
	return r, nil
}

func (r *report) add(line string) error {
	switch key, value, _ := strings.Cut(line, ": "); {
	case key == "cpu":
		r.cpu = value
	case key == "rabbitmq":
		r.broker = "RabbitMQ " + value
	case strings.HasPrefix(line, "FAIL"), strings.Contains(line, "--- FAIL"):
		return errors.New("the benchmarks failed, so their figures are incomplete")
	}
	match := resultLine.FindStringSubmatch(line)
	if match == nil {
		return nil
	}
	found := r.find(match[1], match[2], match[3])
	if found == nil {
		found = &result{match[1], match[2], match[3], map[string][]float64{}}
		r.results = append(r.results, found)
	}
	for pair := range slices.Chunk(strings.Fields(match[4]), 2) {
		value, err := strconv.ParseFloat(pair[0], 64)
		if err != nil || len(pair) < 2 || value < 0 || math.IsNaN(value) || math.IsInf(value, 0) {
			return fmt.Errorf("%q is not a figure and its unit", strings.Join(pair, " "))
		}
		found.samples[pair[1]] = append(found.samples[pair[1]], value)
	}
	return nil
}

func (r *report) find(benchmark, setting, client string) *result {
	for _, candidate := range r.results {
		if candidate.benchmark == benchmark && candidate.setting == setting && candidate.client == client {
			return candidate
		}
	}
	return nil
}

// median reports false if the result is nil or lacks the unit.
func (r *result) median(unit string) (float64, bool) {
	if r == nil || len(r.samples[unit]) == 0 {
		return 0, false
	}
	sorted := slices.Sorted(slices.Values(r.samples[unit]))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2, true
}

var (
	vendorClients = []string{"vendor", "vendor-send", "vendor-batch"}
	// peers are the libraries used directly, by the Runnel client they are compared with.
	peers     = map[string][]string{"native": vendorClients, "amqp": {"amqp091"}}
	modeOfAny = regexp.MustCompile(`mode=(\w+)[\w-]*`)
)

// toPeer divides a figure by the best peer's.
func (r *report) toPeer(of *result, unit string) (float64, bool) {
	if of == nil {
		return 0, false
	}
	return r.toBest(of, unit, peers[of.client])
}

// toBest divides a figure by the best among clients in the same case. If they lack a
// mode such as named-packed, it takes their named one, and failing that their plain one.
func (r *report) toBest(of *result, unit string, clients []string) (float64, bool) {
	own, ok := of.median(unit)
	if !ok {
		return 0, false
	}
	for _, mode := range []string{"$0", "mode=$1", "mode=plain"} {
		if peer, ok := r.best(of.benchmark, modeOfAny.ReplaceAllString(of.setting, mode), unit, clients); ok {
			return own / peer, true
		}
	}
	return 0, false
}

// best returns the highest rate, or the lowest cost, among clients.
func (r *report) best(benchmark, setting, unit string, clients []string) (float64, bool) {
	var figures []float64
	for _, client := range clients {
		if figure, ok := r.find(benchmark, setting, client).median(unit); ok && figure > 0 {
			figures = append(figures, figure)
		}
	}
	switch {
	case len(figures) == 0:
		return 0, false
	case strings.HasSuffix(unit, "/s"):
		return slices.Max(figures), true
	}
	return slices.Min(figures), true
}
