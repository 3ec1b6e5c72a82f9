package format

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/runnel/runnel/streams"
)

// ErrUnknownField is a member of a JSON object that is no part of a message.
var ErrUnknownField = errors.New("unknown field")

// ParseJSON reads a message as AppendJSON writes it. A field that is null counts
// as absent.
func ParseJSON(line []byte) (streams.Message, error) {
	var m streams.Message
	// encoding/json would replace bad bytes without a word.
	if !utf8.Valid(line) {
		return m, errors.New("not JSON: it is not valid UTF-8")
	}
	var object json.RawMessage
	if err := json.Unmarshal(line, &object); err != nil {
		return m, fmt.Errorf("not JSON: %w (want one whole object on each line)", err)
	}
	if hasLoneSurrogate(line) {
		return m, errors.New(`a \u escape is half of a surrogate pair, which UTF-8 cannot hold`)
	}
	hasBody := false
	err := eachMember(object, func(name string, value json.RawMessage) error {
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
			return fmt.Errorf("field %q: %w", name, err)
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
		return set(&m.Body, value, func(value json.RawMessage) ([]byte, error) {
			text, err := parseText(value)
			return []byte(text), err
		})
	case "body_base64":
		return set(&m.Body, value, parseBase64)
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
	return ErrUnknownField
}

func set[T any](field *T, value json.RawMessage, parse func(json.RawMessage) (T, error)) (err error) {
	if !isNull(value) {
		*field, err = parse(value)
	}
	return err
}

func isNull(value json.RawMessage) bool { return value[0] == 'n' }

// eachMember walks valid JSON that must be an object. Decoding into a struct would
// ignore the case of names, and drop the first of two equal ones.
func eachMember(object json.RawMessage, visit func(name string, value json.RawMessage) error) error {
	decoder := json.NewDecoder(bytes.NewReader(object))
	if open, err := decoder.Token(); err != nil || open != json.Delim('{') {
		return errors.New("want a JSON object")
	}
	seen := map[string]bool{}
	for decoder.More() {
		token, err := decoder.Token()
		if err != nil {
			return err
		}
		name, _ := token.(string)
		if seen[name] {
			return fmt.Errorf("%.64q appears twice", name)
		}
		seen[name] = true
		var value json.RawMessage
		if err := decoder.Decode(&value); err != nil {
			return err
		}
		if err := visit(name, value); err != nil {
			return err
		}
	}
	return nil
}

func parseText(value json.RawMessage) (text string, err error) {
	if value[0] != '"' {
		return "", errors.New("want a string")
	}
	if bytes.IndexByte(value, '\\') < 0 {
		return string(value[1 : len(value)-1]), nil
	}
	err = json.Unmarshal(value, &text)
	return text, err
}

func parseBool(value json.RawMessage) (bool, error) {
	if value[0] != 't' && value[0] != 'f' {
		return false, errors.New("want true or false")
	}
	return value[0] == 't', nil
}

func parseBase64(value json.RawMessage) ([]byte, error) {
	text, err := parseText(value)
	if err != nil {
		return nil, err
	}
	return base64.StdEncoding.DecodeString(text)
}

func parseTime(value json.RawMessage) (time.Time, error) {
	text, _ := parseText(value) // anything else is no time either
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05Z0700"} {
		if t, err := time.Parse(layout, strings.Replace(text, " ", "T", 1)); err == nil {
			return t.UTC(), nil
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
