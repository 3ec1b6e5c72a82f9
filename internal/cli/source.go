package cli

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"strings"
	"sync/atomic"

	"github.com/runnel/runnel/internal/cli/console"
	"github.com/runnel/runnel/internal/cli/format"
	"github.com/runnel/runnel/streams"
)

// The values of --format.
const (
	formatLines = "lines"
	formatJSON  = "json"
	formatRaw   = "raw"
	formatTable = "table"
)

type inputOptions struct {
	format       string
	keySeparator string
	keepEmpty    bool
	dropForeign  bool
	// numbered makes a line's number its message's sequence.
	numbered bool
	// defaults has the key, filter, content type and headers of messages that lack them.
	defaults streams.Message
}

// measuredInput knows how much of a file has been read.
type measuredInput struct {
	from io.Reader
	// size is 0 for anything but a file.
	size uint64
	read atomic.Uint64
}

func measure(in io.Reader) *measuredInput {
	measured := &measuredInput{from: in}
	if file, isFile := in.(*os.File); isFile {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			measured.size = uint64(info.Size())
		}
	}
	return measured
}

func (m *measuredInput) Read(p []byte) (int, error) {
	n, err := m.from.Read(p)
	m.read.Add(uint64(n))
	return n, err
}

func (m *measuredInput) progress() (done, total uint64) { return m.read.Load(), m.size }

// source turns the input of publish into messages.
type source struct {
	inputOptions
	in                      io.Reader
	emptyLines, linesWithCR uint64
	foreign                 format.Foreign
	unended                 bool
}

func newSource(in io.Reader, options inputOptions) *source {
	return &source{inputOptions: options, in: in, foreign: format.Foreign{Defaults: options.defaults.Headers}}
}

// each calls send with every message, as soon as it has been read.
func (s *source) each(send func(streams.Message) error) error {
	if s.format == formatRaw {
		return s.whole(send)
	}
	limit, parse := streams.MaxBodyBytes, s.parseLine
	if s.format == formatJSON {
		limit, parse = format.MaxJSONLine, s.parseJSON
	}
	lines := format.NewLines(s.in, limit)
	for {
		line, err := lines.Next()
		switch {
		case errors.Is(err, io.EOF):
			s.unended = lines.Unended()
			return nil
		case errors.Is(err, format.ErrLineTooLong):
			err = withCode(exitBadInput, err)
		case err != nil:
		case s.isEmpty(line):
			s.emptyLines++
		default:
			var m streams.Message
			if m, err = parse(line); err != nil {
				err = withCode(exitBadInput, err)
			} else {
				err = send(s.completed(m, lines.Number()))
			}
		}
		if err != nil {
			return fmt.Errorf("line %d: %w%s", lines.Number(), err, s.remedy(err))
		}
	}
}

func (s *source) whole(send func(streams.Message) error) error {
	body, err := io.ReadAll(io.LimitReader(s.in, streams.MaxSplitBodyBytes+1))
	if err != nil {
		return err
	}
	if len(body) > streams.MaxSplitBodyBytes {
		return fmt.Errorf("%w: the input is over the limit of %d MiB", streams.ErrTooLarge, streams.MaxSplitBodyBytes>>20)
	}
	return send(s.completed(streams.Message{Body: body}, 1))
}

func (s *source) isEmpty(line []byte) bool {
	if s.format == formatJSON {
		line = bytes.TrimSpace(line)
	}
	return len(line) == 0 && !s.keepEmpty
}

func (s *source) parseLine(line []byte) (streams.Message, error) {
	if bytes.IndexByte(line, '\r') >= 0 {
		s.linesWithCR++
	}
	if s.keySeparator == "" {
		return streams.Message{Body: line}, nil
	}
	key, body, found := bytes.Cut(line, []byte(s.keySeparator))
	if !found {
		return streams.Message{}, fmt.Errorf("the key separator %q is missing", s.keySeparator)
	}
	return streams.Message{Key: string(key), Body: body}, nil
}

var errPartial = errors.New("the message came from another client, and was only partly decoded")

func (s *source) parseJSON(line []byte) (streams.Message, error) {
	if s.dropForeign {
		return s.foreign.ParseJSON(line)
	}
	m, err := format.ParseJSON(line)
	if err == nil && m.Partial {
		err = errPartial
	}
	return m, err
}

func (s *source) completed(m streams.Message, number uint64) streams.Message {
	m.Key = cmp.Or(m.Key, s.defaults.Key)
	m.Filter = cmp.Or(m.Filter, s.defaults.Filter)
	m.ContentType = cmp.Or(m.ContentType, s.defaults.ContentType)
	if own := m.Headers; len(own) == 0 {
		m.Headers = s.defaults.Headers
	} else if s.defaults.Headers != nil {
		m.Headers = maps.Clone(s.defaults.Headers)
		maps.Copy(m.Headers, own)
	}
	if s.numbered {
		m.Sequence = number
	}
	return m
}

// remedy names the flag that gets past err, if there is one.
func (s *source) remedy(err error) string {
	var refused *streams.MessageError
	switch {
	case errors.Is(err, format.ErrUnknownField):
		return " (--format lines publishes each line as it is)"
	case errors.Is(err, format.ErrArray):
		return " (jq -c '.[]' writes its elements one to a line)"
	case errors.Is(err, format.ErrLineTooLong):
		return " (--format raw publishes a large file as one message)"
	case errors.Is(err, errPartial):
		return " (--drop-foreign publishes the decoded part)"
	case errors.As(err, &refused) && strings.HasPrefix(refused.Field, "Headers["):
		return " (--drop-foreign leaves such headers out)"
	case errors.As(err, &refused) && s.format == formatJSON && strings.Contains(refused.Reason, "urn:uuid:"):
		return " (--drop-foreign does that)"
	case s.format != formatJSON || s.dropForeign:
	case errors.Is(err, format.ErrFieldTooLarge), errors.Is(err, format.ErrRepeatedName) && strings.Contains(err.Error(), `field "headers"`),
		refused != nil && refused.Field != "Body" && (refused.Field != "Key" || !s.numbered):
		return " (--drop-foreign leaves out what does not fit)"
	}
	return ""
}

// noteChanges says where the input was not published as one might expect.
func (s *source) noteChanges(c *console.Console) {
	if s.emptyLines > 0 {
		c.Notef("skipped %s", count(s.emptyLines, "empty line"))
	}
	if s.linesWithCR > 0 {
		c.Notef("kept a lone CR in %s; only LF and CRLF end a line", count(s.linesWithCR, "line"))
	}
	if s.foreign.Headers > 0 {
		c.Notef("dropped %s", count(s.foreign.Headers, "foreign header"))
	}
	if s.foreign.Fields > 0 {
		c.Notef("dropped or converted %s", count(s.foreign.Fields, "foreign field"))
	}
	if s.foreign.Partial > 0 {
		c.Notef("published only the decoded part of %s", count(s.foreign.Partial, "message"))
	}
	if s.unended && s.numbered && s.format == formatLines {
		c.Notef("the last line has no newline, and counts as whole: --resume will not send what is added to it")
	}
}
