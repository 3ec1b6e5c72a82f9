package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/runnel/runnel/internal/cli/console"
)

// reportFlag adds --format to a command that reports rather than reads.
func reportFlag(cmd *cobra.Command, target *string) {
	choiceFlag(cmd, target, "format", "for people or for programs", formatTable, formatJSON)
}

// table aligns cells, which it escapes.
type table struct{ rows strings.Builder }

func newTable(heading ...any) *table {
	t := new(table)
	t.add(heading...)
	return t
}

// add appends a row. An offset that is nil shows as "-".
func (t *table) add(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		if offset, ok := cell.(*uint64); ok {
			cell = "-"
			if offset != nil {
				cell = *offset
			}
		}
		texts[i] = console.Escape(fmt.Sprint(cell))
	}
	t.rows.WriteString(strings.Join(texts, "\t") + "\n")
}

func (t *table) String() string {
	var aligned strings.Builder
	writer := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	fmt.Fprint(writer, t.rows.String())
	writer.Flush()
	return aligned.String()
}

// jsonLine encodes a report on one line that is safe on a terminal.
func jsonLine(report any) (string, error) {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(report); err != nil {
		return "", err
	}
	var line strings.Builder
	for _, r := range encoded.String() {
		// What encoding/json leaves of these lies inside strings.
		if r != '\n' && console.Unsafe(r) {
			fmt.Fprintf(&line, `\u%04x`, r)
		} else {
			line.WriteRune(r)
		}
	}
	return line.String(), nil
}

// show writes text for people, or with --format json each report on a line.
func show[T any](a *app, format, text string, reports ...T) error {
	if format == formatJSON {
		text = ""
		for _, report := range reports {
			line, err := jsonLine(report)
			if err != nil {
				return err
			}
			text += line
		}
	}
	_, err := fmt.Fprint(a.Stdout, text)
	return err
}
