package format

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/runnel/runnel/streams"
)

var (
	// ErrUnknownField is a member of a JSON object that is no part of a message.
	ErrUnknownField = errors.New("unknown field")
	// ErrArray is a line that starts a JSON array.
	ErrArray = errors.New("the input is a JSON array, but each line must be one message, as a JSON object")
	// ErrFieldTooLarge is a field other than the body that is far beyond what a producer takes.
	ErrFieldTooLarge = errors.New("is too large")
)

// maxFieldBytes bounds the JSON that is parsed for one field other than the body. The
// most headers that a producer takes need a quarter of it, with every byte escaped.
const maxFieldBytes = 1 << 20

// ParseJSON reads a message as AppendJSON writes it. A field that is null counts
// as absent. The body may point into line.
func ParseJSON(line []byte) (streams.Message, error) { return parseMessage(line, setField) }

func parseMessage(line []byte, setField func(*streams.Message, string, json.RawMessage) error) (streams.Message, error) {
	var m streams.Message
	if bytes.HasPrefix(bytes.TrimSpace(line), []byte("[")) {
		return m, ErrArray
	}
	// encoding/json would replace bad bytes without a word.
	if !utf8.Valid(line) {
		return m, errors.New("not JSON: it is not valid UTF-8")
	}
	if !json.Valid(line) {
		return m, fmt.Errorf("not JSON: %w (want one whole object on each line)", json.Unmarshal(line, new(any)))
	}
	if hasLoneSurrogate(line) {
		return m, errors.New(`a \u escape is half of a surrogate pair, which UTF-8 cannot hold`)
	}
	hasBody := false
	err := eachMember(bytes.TrimSpace(line), func(name string, value json.RawMessage) error {
		if (name == "body" || name == "body_base64") && !isNull(value) {
			if hasBody {
				return errors.New(`give "body" or "body_base64", not both`)
			}
			hasBody = true
		}
		err := setField(&m, name, value)
		if errors.Is(err, ErrUnknownField) {
			return fmt.Errorf("%w %.64q", err, name)
		} else if err != nil {
			return fmt.Errorf("field %.64q: %w", name, err)
		}
		return nil
	})
	return m, err
}

// hasLoneSurrogate finds in valid JSON what encoding/json would replace by U+FFFD.
func hasLoneSurrogate(text []byte) bool {
	unit := func(escape []byte) rune {
		if !bytes.HasPrefix(escape, []byte(`\u`)) {
			return 0
		}
		n, _ := strconv.ParseUint(string(escape[2:6]), 16, 16) // valid JSON has four digits
		return rune(n)
	}
	for {
		i := bytes.IndexByte(text, '\\')
		if i < 0 {
			return false
		}
		if first := unit(text[i:]); utf16.IsSurrogate(first) {
			i += len(`\u0000`)
			if utf16.DecodeRune(first, unit(text[i:])) == utf8.RuneError {
				return true
			}
		}
		text = text[i+2:]
	}
}

func setField(m *streams.Message, name string, value json.RawMessage) error {
	switch name {
	case "body":
		return set(&m.Body, value, parseBody)
	case "body_base64":
		return set(&m.Body, value, parseBase64)
	}
	if len(value) > maxFieldBytes {
		if name == "producer" { // another client's may have any length, and it is not published
			return nil
		}
		if err := setField(new(streams.Message), name, json.RawMessage("null")); err != nil {
			return err
		}
		return fmt.Errorf("it %w, at %d bytes of JSON", ErrFieldTooLarge, len(value))
	}
	switch name {
	case "headers":
		return set(&m.Headers, value, func(value json.RawMessage) (map[string]any, error) { return parseTable(value, 0) })
	case "stream":
		return set(&m.Stream, value, parseText)
	case "offset":
		return set(&m.Offset, value, parseUnsigned[uint64])
	case "index":
		return set(&m.Index, value, func(value json.RawMessage) (int, error) {
			index, err := parseUnsigned[uint16](value) // as a bundle's count is
			return int(index), err
		})
	case "sequence":
		return set(&m.Sequence, value, parseUnsigned[uint64])
	case "time":
		return set(&m.Time, value, parseTime)
	case "partial":
		return set(&m.Partial, value, parseBool)
	}
	for _, field := range textFields(m) {
		if field.name == name {
			return set(field.value, value, parseText)
		}
	}
	return setEnvelopeField(m, name, value)
}

func set[T any](field *T, value json.RawMessage, parse func(json.RawMessage) (T, error)) (err error) {
	if !isNull(value) {
		*field, err = parse(value)
	}
	return err
}

func isNull(value json.RawMessage) bool { return value[0] == 'n' }

var errNotString = errors.New("want a string")

func parseText(value json.RawMessage) (text string, err error) {
	if value[0] != '"' {
		return "", errNotString
	}
	if bytes.IndexByte(value, '\\') < 0 {
		return string(value[1 : len(value)-1]), nil
	}
	err = json.Unmarshal(value, &text)
	return text, err
}

// parseBytes copies a string only if it has escapes, and only if it is within limit.
func parseBytes(value json.RawMessage, limit int) ([]byte, error) {
	if value[0] != '"' {
		return nil, errNotString
	}
	content := value[1 : len(value)-1 : len(value)-1]
	if len(content) > limit && unescapedSize(content) > limit {
		return nil, errBodyTooLarge
	}
	if bytes.IndexByte(content, '\\') < 0 {
		return content, nil
	}
	text, err := parseText(value)
	return []byte(text), err
}

func unescapedSize(content []byte) int {
	size := len(content)
	for at := 0; at < len(content); at++ {
		if content[at] != '\\' {
			continue
		}
		if at, size = at+1, size-1; content[at] == 'u' {
			r, _ := strconv.ParseUint(string(content[at+1:at+5]), 16, 16) // valid JSON has four digits
			size += max(utf8.RuneLen(rune(r)), 1) - len("u0000")
			if utf16.IsSurrogate(rune(r)) { // a pair takes four bytes
				size++
			}
		}
	}
	return size
}

var errBodyTooLarge = fmt.Errorf("%w: the body is over the limit of %d MiB", streams.ErrTooLarge, streams.MaxSplitBodyBytes>>20)

func parseBody(value json.RawMessage) ([]byte, error) {
	return parseBytes(value, streams.MaxSplitBodyBytes)
}

func parseBool(value json.RawMessage) (bool, error) {
	if value[0] != 't' && value[0] != 'f' {
		return false, errors.New("want true or false")
	}
	return value[0] == 't', nil
}

func parseBase64(value json.RawMessage) ([]byte, error) {
	text, err := parseBytes(value, base64.StdEncoding.EncodedLen(streams.MaxSplitBodyBytes))
	if err != nil {
		return nil, err
	}
	return base64.StdEncoding.AppendDecode([]byte{}, text)
}

// distantYear matches the years that RFC 3339 has no room for. Other clients store
// them, as by giving milliseconds for seconds.
var distantYear = regexp.MustCompile(`^(-\d{4,12}|\d{5,12})-`)

func parseTime(value json.RawMessage) (time.Time, error) {
	text, _ := parseText(value) // anything else is no time either
	const leapYear = 2000
	var years int64
	if match := distantYear.FindStringSubmatch(text); match != nil {
		year, _ := strconv.ParseInt(match[1], 10, 64)
		years, text = year-leapYear, strconv.Itoa(leapYear)+text[len(match[1]):]
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05Z0700"} {
		if t, err := time.Parse(layout, strings.Replace(text, " ", "T", 1)); err == nil {
			moved := t.AddDate(int(years), 0, 0)
			if int64(moved.Year()) != int64(t.Year())+years {
				return time.Time{}, errors.New("the year is out of range")
			}
			return moved.UTC(), nil
		}
	}
	return time.Time{}, errors.New("want an RFC 3339 time with its zone, such as 2026-01-02T15:04:05Z")
}

// numeral returns a number's text. It may be quoted, so that it survives tools
// that would round it.
func numeral(value json.RawMessage) string { return string(bytes.Trim(value, `"`)) }

func parseSigned[T int8 | int16 | int32 | int64](value json.RawMessage) (T, error) {
	n, err := strconv.ParseInt(numeral(value), 10, 64)
	if err != nil || int64(T(n)) != n {
		return 0, fmt.Errorf("want a whole number that fits %T", T(0))
	}
	return T(n), nil
}

func parseUnsigned[T uint8 | uint16 | uint32 | uint64](value json.RawMessage) (T, error) {
	n, err := strconv.ParseUint(numeral(value), 10, 64)
	if err != nil || uint64(T(n)) != n {
		return 0, fmt.Errorf("want a whole number that fits %T", T(0))
	}
	return T(n), nil
}

func parseFloat(value json.RawMessage, bits int) (float64, error) {
	f, err := strconv.ParseFloat(numeral(value), bits)
	if err != nil {
		return 0, fmt.Errorf("want a number that fits float%d", bits)
	}
	return f, nil
}
