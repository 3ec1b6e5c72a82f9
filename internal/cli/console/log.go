package console

import (
	"context"
	"log/slog"
	"slices"
	"strings"
)

// Logger turns the library's warnings into notes, and with verbose its state
// changes too. Errors are left out otherwise: the command reports them as it ends.
func (c *Console) Logger(verbose bool) *slog.Logger {
	return slog.New(logHandler{console: c, verbose: verbose})
}

type logHandler struct {
	console *Console
	verbose bool
	attrs   []slog.Attr
}

func (h logHandler) Enabled(_ context.Context, level slog.Level) bool {
	return level == slog.LevelWarn || h.verbose && level >= slog.LevelInfo
}

func (h logHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	h.attrs = slices.Concat(h.attrs, attrs)
	return h
}

func (h logHandler) WithGroup(string) slog.Handler { return h }

func (h logHandler) Handle(_ context.Context, record slog.Record) error {
	var details []string
	cause := ""
	add := func(attr slog.Attr) bool {
		switch value := attr.Value.Resolve().String(); {
		case attr.Key == "error":
			cause = ": " + value
		case attr.Key != "role" && value != "":
			details = append(details, strings.ReplaceAll(attr.Key, "_", " ")+" "+value)
		}
		return true
	}
	for _, attr := range h.attrs {
		add(attr)
	}
	record.Attrs(add)

	text := strings.TrimPrefix(record.Message, "runnel: ")
	if record.Level >= slog.LevelWarn {
		text = "warning: " + text
	}
	if len(details) > 0 {
		text += " (" + strings.Join(details, ", ") + ")"
	}
	h.console.Notef("runnel: %s%s", text, cause)
	return nil
}
