package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// measure is a unit of the benchmarks, and how a table shows it.
type measure struct {
	unit, label string
	scale       float64
}

func measures(benchmark string) []measure {
	switch benchmark {
	case "Latency", "BundleLatency":
		return []measure{{"p50-ns", "p50, ms", 1e-6}, {"p99-ns", "p99, ms", 1e-6}}
	case "Scale", "BundleScale":
		return []measure{{"ns/op", "seconds", 1e-9}, {"peak-heap-B", "peak heap, MB", 1e-6}}
	case "Concurrency", "Pipe", "CaughtUp":
		return []measure{{"rate/s", "a second", 1}, {"base/s", "compared with", 1}, {"ratio", "ratio", 1}}
	case "OpenProducer":
		return []measure{{"ns/op", "ms", 1e-6}}
	case "BundleCompression":
		return []measure{
			{"msg/s", "publish, k msg/s", 1e-3}, {"read-msg/s", "read, k msg/s", 1e-3},
			{"stored-B/msg", "bytes stored", 1}, {"stored-%", "stored, % of bodies", 1},
		}
	}
	return []measure{{"msg/s", "k msg/s", 1e-3}}
}

// row is one measure of one case, for every client.
type row struct {
	benchmark, setting string
	measure
}

// column is left out of a table in which no row has a figure for it.
type column struct {
	title string
	cell  func(row) string
}

func columns(r *report, benchmark string) []column {
	figure := func(title string, clients ...string) column {
		return column{title, func(at row) string {
			value, ok := r.best(at.benchmark, at.setting, at.unit, clients)
			return cell(value*at.scale, ok, "%s")
		}}
	}
	ratio := func(title, client string, others ...string) column {
		return column{title, func(at row) string {
			value, ok := r.toBest(r.find(at.benchmark, at.setting, client), at.unit, others)
			return cell(value, ok, "**%s×**")
		}}
	}
	allocations := func(client string) column {
		return column{"allocs", func(at row) string {
			value, ok := r.find(at.benchmark, at.setting, client).median("allocs/msg")
			return cell(value, ok, "%s")
		}}
	}
	native, vendor, nativeRatio := figure("native", "native"), figure("vendor", vendorClients...), ratio("ratio", "native", vendorClients...)
	amqp, amqp091, amqpRatio := figure("amqp", "amqp"), figure("amqp091", "amqp091"), ratio("ratio", "amqp", "amqp091")
	switch benchmark {
	case "BundlePublish", "BundleRead":
		return []column{
			native, allocations("native"), vendor, nativeRatio, amqp, allocations("amqp"), amqp091, amqpRatio,
			ratio("to vendor", "amqp", vendorClients...), figure("hand-packed", "hand-packed"),
		}
	case "BundleLatency":
		return []column{native, amqp, ratio("to native", "amqp", "native")}
	}
	return []column{
		native, vendor, nativeRatio,
		{"CPU", func(at row) string {
			share, ok := r.toPeer(r.find(at.benchmark, at.setting, "native"), "cpu-ns/msg")
			return cell(100*share, ok && at.unit == "msg/s", "%s%%")
		}},
		figure("frames", "frames"), figure("official", "official"), amqp, amqp091, amqpRatio,
	}
}

func cell(value float64, ok bool, format string) string {
	if !ok {
		return ""
	}
	return fmt.Sprintf(format, number(value))
}

// markdown returns a table for each benchmark.
func markdown(r *report) string {
	var order []string
	rows := map[string][]row{}
	for _, of := range r.results {
		if rows[of.benchmark] == nil {
			order = append(order, of.benchmark)
		}
		for _, m := range measures(of.benchmark) {
			if at := (row{of.benchmark, of.setting, m}); !slices.Contains(rows[of.benchmark], at) {
				rows[of.benchmark] = append(rows[of.benchmark], at)
			}
		}
	}
	var tables []string
	for _, benchmark := range order {
		tables = append(tables, "### "+benchmark+"\n\n"+table(rows[benchmark], columns(r, benchmark)))
	}
	return strings.Join(tables, "\n")
}

func table(rows []row, shown []column) string {
	shown = slices.DeleteFunc(shown, func(c column) bool {
		return !slices.ContainsFunc(rows, func(at row) bool { return c.cell(at) != "" })
	})
	var out strings.Builder
	line := func(cells []string, cell func(column) string) {
		for _, c := range shown {
			cells = append(cells, cell(c))
		}
		fmt.Fprintf(&out, "| %s |\n", strings.Join(cells, " | "))
	}
	titles, _ := rows[0].labels()
	line(titles, func(c column) string { return c.title })
	line(slices.Repeat([]string{"---"}, len(titles)), func(column) string { return "---:" })
	for _, at := range rows {
		_, labels := at.labels()
		line(labels, func(c column) string { return c.cell(at) })
	}
	return out.String()
}

// labels splits "size=100/mode=plain", and adds the measure if there are several.
func (at row) labels() (titles, values []string) {
	for pair := range strings.SplitSeq(at.setting, "/") {
		title, value, _ := strings.Cut(pair, "=")
		titles, values = append(titles, title), append(values, value)
	}
	if len(measures(at.benchmark)) > 1 {
		titles, values = append(titles, "measure"), append(values, at.label)
	}
	return titles, values
}

// number keeps three digits, at most two after the point, and groups thousands.
func number(value float64) string {
	switch {
	case value < 9.995:
		return fmt.Sprintf("%.2f", value)
	case value < 99.95:
		return fmt.Sprintf("%.1f", value)
	}
	step := math.Pow(10, max(math.Floor(math.Log10(value))-2, 0))
	digits := strconv.FormatFloat(math.Round(value/step)*step, 'f', 0, 64)
	for at := len(digits) - 3; at > 0; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}
