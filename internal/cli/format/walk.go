package format

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
)

// The functions here walk JSON that is known to be valid, without copying it, which
// encoding/json cannot do. Decoding into a struct would also ignore the case of names,
// and drop the first of two equal ones.

// elements yields the items of an array, or the names and values of an object in turn.
func elements(container json.RawMessage) iter.Seq[json.RawMessage] {
	return func(yield func(json.RawMessage) bool) {
		for rest := container[1:]; ; {
			rest = bytes.TrimLeft(rest, " \t\r\n,:")
			if rest[0] == ']' || rest[0] == '}' {
				return
			}
			size := valueSize(rest)
			if !yield(rest[:size:size]) {
				return
			}
			rest = rest[size:]
		}
	}
}

// valueSize returns the length of the value that text starts with, inside a container.
func valueSize(text []byte) int {
	switch text[0] {
	case '"':
		return stringSize(text)
	case '[', '{':
	default:
		return bytes.IndexAny(text, " \t\r\n,]}")
	}
	for at, depth := 0, 0; ; at++ {
		switch text[at] {
		case '"':
			at += stringSize(text[at:]) - 1
		case '[', '{':
			depth++
		case ']', '}':
			if depth--; depth == 0 {
				return at + 1
			}
		}
	}
}

func stringSize(text []byte) int {
	for at := 1; ; {
		at += bytes.IndexByte(text[at:], '"') + 1
		backslashes := 0
		for text[at-2-backslashes] == '\\' {
			backslashes++
		}
		if backslashes%2 == 0 {
			return at
		}
	}
}

// members yields the quoted names and the values of an object.
func members(object json.RawMessage) iter.Seq2[json.RawMessage, json.RawMessage] {
	return func(yield func(name, value json.RawMessage) bool) {
		var name json.RawMessage
		for element := range elements(object) {
			if name == nil {
				name = element
			} else if yield(name, element) {
				name = nil
			} else {
				return
			}
		}
	}
}

var (
	errNotObject = errors.New("want a JSON object")
	// ErrRepeatedName is an object with two members of one name. Another client's
	// headers can look so, if their names differ only in bytes that are not UTF-8.
	ErrRepeatedName = errors.New("appears twice")
)

// eachMember visits the members of what must be an object with distinct names.
func eachMember(object json.RawMessage, visit func(name string, value json.RawMessage) error) error {
	if object[0] != '{' {
		return errNotObject
	}
	seen := map[string]bool{}
	for quoted, value := range members(object) {
		if len(quoted) > maxFieldBytes {
			return fmt.Errorf("a name takes %d bytes", len(quoted))
		}
		name, err := parseText(quoted)
		if err != nil {
			return err
		}
		if seen[name] {
			return fmt.Errorf("%.64q %w", name, ErrRepeatedName)
		}
		seen[name] = true
		if err := visit(name, value); err != nil {
			return err
		}
	}
	return nil
}
