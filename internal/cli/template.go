package cli

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strings"
	"text/template"

	"github.com/runnel/runnel/internal/cli/console"
	"github.com/runnel/runnel/streams"
)

const templateHelp = `A --template is in the syntax of Go's text/template, and is followed by a newline.
It has .Body, .JSON (the body, parsed), .Stream, .Offset, .Index, .Key, .Filter,
.Headers, .ID, .CorrelationID, .ContentType, .Type, .Producer, .Sequence, .Time,
.StoredAt, .Exchange and .RoutingKey, and the functions json and base64.`

// templateMessage is what a template sees.
type templateMessage struct {
	*streams.Message
	Body string
}

// JSON has no fields for a body that is not JSON, so that one such does not end the reading.
func (m templateMessage) JSON() (value any) {
	decoder := json.NewDecoder(strings.NewReader(m.Body))
	decoder.UseNumber()
	if !json.Valid(m.Message.Body) || decoder.Decode(&value) != nil || value == nil {
		return map[string]any{}
	}
	return value
}

// actionOrEscape matches actions too, so that the strings in them are passed over.
var actionOrEscape = regexp.MustCompile(`(?s)\{\{.*?\}\}|\\[tn\\]`)

func parseTemplate(text string) (*template.Template, error) {
	if !strings.Contains(text, "{{") {
		return nil, fmt.Errorf("it names no field, as '{{.Offset}} {{.Body}}' does")
	}
	escapes := map[string]string{`\t`: "\t", `\n`: "\n", `\\`: `\`}
	text = actionOrEscape.ReplaceAllStringFunc(text, func(match string) string {
		if plain, ok := escapes[match]; ok {
			return plain
		}
		return match
	})
	t, err := template.New("").Funcs(template.FuncMap{
		"json": func(value any) (string, error) {
			line, err := jsonLine(value)
			return strings.TrimSuffix(line, "\n"), err
		},
		"base64": func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) },
	}).Parse(text)
	if err != nil {
		return nil, err
	}
	// A misspelt field fails for any message, so do not wait for one.
	err = t.Execute(io.Discard, templateMessage{Message: new(streams.Message)})
	if err != nil && strings.HasSuffix(err.Error(), "in type cli.templateMessage") {
		_, field, _ := strings.Cut(err.Error(), "can't evaluate field ")
		return nil, fmt.Errorf("a message has no field .%s", strings.Fields(field)[0])
	}
	return t, nil
}

func templateEncoder(t *template.Template, terminal bool) encodeFunc {
	var text bytes.Buffer
	return func(dst []byte, m *streams.Message) ([]byte, error) {
		text.Reset()
		if err := t.Execute(&text, templateMessage{m, string(m.Body)}); err != nil {
			return dst, fmt.Errorf("the message at offset %d of %q: %w", m.Offset, m.Stream, err)
		}
		if terminal {
			return append(console.AppendEscaped(dst, text.Bytes(), "\t\n"), '\n'), nil
		}
		return append(append(dst, text.Bytes()...), '\n'), nil
	}
}
