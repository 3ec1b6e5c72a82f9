// Package format turns messages into the command's input and output, and back.
package format

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/runnel/runnel/internal/grow"
)

// ErrLineTooLong is a line past the limit of a Lines.
var ErrLineTooLong = errors.New("the line is too long")

// Lines splits text into lines that end in LF, CRLF or the end of the input. A
// byte-order mark is removed, and turns UTF-16 into UTF-8. All other bytes stay.
type Lines struct {
	in      *bufio.Reader
	limit   int
	number  uint64
	long    []byte
	unended bool
}

const lineBuffer = 256 << 10

// NewLines reads lines of up to limit bytes from in.
func NewLines(in io.Reader, limit int) *Lines {
	return &Lines{in: bufio.NewReaderSize(in, lineBuffer), limit: limit}
}

// Number is that of the line which Next last returned or failed in, from 1.
func (l *Lines) Number() uint64 { return l.number }

// Unended reports whether the input ended in a line without a newline.
func (l *Lines) Unended() bool { return l.unended }

// Next returns a line as soon as it is complete, and io.EOF after the last. The
// line is valid until the next call. One that a failed read cut short is not
// returned.
func (l *Lines) Next() ([]byte, error) {
	l.number++
	if l.number == 1 {
		first, err := l.in.Peek(1)
		if err != nil {
			return nil, err
		}
		// The transformer waits for three bytes, which would hold up a short line
		// from a slow pipe. No mark starts with ASCII.
		if first[0] >= 0x80 {
			l.in = bufio.NewReaderSize(transform.NewReader(l.in, unicode.BOMOverride(transform.Nop)), lineBuffer)
		}
	}
	line, err := l.in.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		l.long = append(l.long[:0], line...)
		for errors.Is(err, bufio.ErrBufferFull) && len(l.long) <= l.limit+len("\r") {
			line, err = l.in.ReadSlice('\n')
			l.long = append(grow.To(l.long, len(l.long)+len(line), l.limit+2*lineBuffer), line...)
		}
		line = l.long
	}
	switch {
	case err == nil:
		line = bytes.TrimSuffix(line[:len(line)-1], []byte("\r"))
	case errors.Is(err, bufio.ErrBufferFull):
	case !errors.Is(err, io.EOF) || len(line) == 0:
		return nil, err
	default:
		l.unended = true
	}
	if len(line) > l.limit {
		return nil, fmt.Errorf("%w: the limit is %d bytes", ErrLineTooLong, l.limit)
	}
	return line, nil
}
