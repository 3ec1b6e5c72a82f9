package format

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
)

// maxDepth bounds the work for nested values, each level of which is read again.
const maxDepth = 32

var errNotTagged = errors.New(`want a string, number, true, false, null, or one type and its value, as in {"int32":5}`)

func parseTable(object json.RawMessage, depth int) (map[string]any, error) {
	table := map[string]any{}
	return table, eachMember(object, func(name string, value json.RawMessage) (err error) {
		if table[name], err = parseValue(value, depth); err != nil {
			return fmt.Errorf("%.64q: %w", name, err)
		}
		return nil
	})
}

func parseValue(value json.RawMessage, depth int) (any, error) {
	switch value[0] {
	case 'n':
		return nil, nil
	case 't', 'f':
		return parseBool(value)
	case '"':
		return parseText(value)
	case '[':
		return nil, errNotTagged
	case '{':
		return parseTagged(value, depth)
	}
	if bytes.ContainsAny(value, ".eE") {
		return parseFloat(value, 64)
	}
	return parseSigned[int64](value)
}

func parseTagged(object json.RawMessage, depth int) (result any, err error) {
	if depth > maxDepth {
		return nil, errors.New("nested too deeply")
	}
	err = eachMember(object, func(tag string, value json.RawMessage) (err error) {
		if result != nil {
			return errNotTagged
		}
		result, err = parseAs(tag, value, depth+1)
		return err
	})
	if err == nil && result == nil {
		err = errNotTagged
	}
	return result, err
}

func parseAs(tag string, value json.RawMessage, depth int) (any, error) {
	switch tag {
	case "int8":
		return parseSigned[int8](value)
	case "int16":
		return parseSigned[int16](value)
	case "int32":
		return parseSigned[int32](value)
	case "int64":
		return parseSigned[int64](value)
	case "uint8":
		return parseUnsigned[uint8](value)
	case "uint16":
		return parseUnsigned[uint16](value)
	case "uint32":
		return parseUnsigned[uint32](value)
	case "uint64":
		return parseUnsigned[uint64](value)
	case "float32":
		f, err := parseFloat(value, 32)
		return float32(f), err
	case "float64":
		return parseFloat(value, 64)
	case "time":
		return parseTime(value)
	case "bytes":
		return parseBase64(value)
	case "map":
		return parseTable(value, depth)
	case "list":
		return parseList(value, depth)
	}
	return nil, errNotTagged
}

func parseList(array json.RawMessage, depth int) ([]any, error) {
	if array[0] != '[' {
		return nil, errors.New("want a JSON array")
	}
	list := []any{}
	for item := range elements(array) {
		value, err := parseValue(item, depth)
		if err != nil {
			return nil, err
		}
		list = append(list, value)
	}
	return list, nil
}
