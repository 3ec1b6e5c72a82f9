package amqp10

import (
	"bytes"
	"encoding/binary"
	"math"
	"time"

	"github.com/runnel/runnel/internal/portable"
)

const (
	// MaxDepth is how many lists, maps and arrays may enclose a value.
	MaxDepth = portable.MaxDepth
	// maxZeroWidthElements bounds arrays whose elements take no input, of which
	// ten bytes could otherwise describe four billion.
	maxZeroWidthElements = 4
	// maxValues bounds a message's header values, nested ones included. One byte of
	// input, itself perhaps decompressed, can describe a value that takes valueBytes.
	maxValues  = 1 << 16
	valueBytes = 48
)

// value returns a header value, unless it or any part of it is malformed or has
// no place in a Message: a uuid, char, decimal, described value, NaN or infinity.
func (d *Decoder) value(it item, depthLeft int) (any, bool) {
	if d.valuesLeft == 0 {
		return nil, false
	}
	d.valuesLeft--
	switch it.code {
	case codeString8, codeString32, codeSymbol8, codeSymbol32:
		return d.texts.boxed(it.data), true
	case codeBinary8, codeBinary32:
		return bytes.Clone(it.data), true
	case codeNull:
		return nil, true
	case codeTrue, codeFalse:
		return it.code == codeTrue, true
	case codeBool:
		return it.data[0] == 1, it.data[0] <= 1
	case codeByte:
		return int8(it.data[0]), true
	case codeShort:
		return int16(binary.BigEndian.Uint16(it.data)), true
	case codeSmallInt:
		return int32(int8(it.data[0])), true
	case codeInt:
		return int32(binary.BigEndian.Uint32(it.data)), true
	case codeSmallLong, codeLong:
		return it.long()
	case codeUbyte:
		return it.data[0], true
	case codeUshort:
		return binary.BigEndian.Uint16(it.data), true
	case codeUint0, codeSmallUint, codeUint:
		return it.uint()
	case codeUlong0, codeSmallUlong, codeUlong:
		return it.ulong()
	case codeFloat:
		number := math.Float32frombits(binary.BigEndian.Uint32(it.data))
		return number, finite(float64(number))
	case codeDouble:
		number := math.Float64frombits(binary.BigEndian.Uint64(it.data))
		return number, finite(number)
	case codeTimestamp:
		return wholeSeconds(it.data), true
	}
	if depthLeft == 0 {
		return nil, false
	}
	switch it.code {
	case codeList0, codeList8, codeList32:
		return d.list(it, depthLeft-1)
	case codeMap8, codeMap32:
		return d.table(it, depthLeft-1)
	case codeArray8, codeArray32:
		return d.array(it, depthLeft-1)
	}
	return nil, false
}

func finite(number float64) bool {
	return !math.IsNaN(number) && !math.IsInf(number, 0)
}

// wholeSeconds rounds a timestamp toward 1970, as the broker does.
func wholeSeconds(timestamp []byte) time.Time {
	return time.Unix(int64(binary.BigEndian.Uint64(timestamp))/1000, 0).UTC()
}

// DecodeTable decodes what AppendTable wrote.
func DecodeTable(encoded []byte) (map[string]any, bool) {
	it, length := scan(encoded)
	if length == malformed || length != len(encoded) {
		return nil, false
	}
	d := Decoder{valuesLeft: maxValues, texts: textCache{off: true}}
	return d.table(it, MaxDepth)
}

// The collections below grow as elements are read, and never by their count.

func (d *Decoder) list(it item, depthLeft int) ([]any, bool) {
	_, elements, ok := it.elements(codeList8)
	list := []any{}
	for ok && len(elements) > 0 {
		var value any
		value, elements, ok = d.nextValue(elements, depthLeft)
		list = append(list, value)
	}
	return list, ok
}

func (d *Decoder) table(it item, depthLeft int) (map[string]any, bool) {
	_, pairs, ok := it.elements(codeMap8)
	table := map[string]any{}
	for ok && len(pairs) > 0 {
		key, length := scan(pairs)
		if length == malformed || !key.isText() {
			return nil, false
		}
		var value any
		value, pairs, ok = d.nextValue(pairs[length:], depthLeft)
		table[d.texts.text(key.data)] = value
	}
	return table, ok
}

func (d *Decoder) nextValue(b []byte, depthLeft int) (value any, rest []byte, ok bool) {
	it, length := scan(b)
	if length == malformed {
		return nil, nil, false
	}
	value, ok = d.value(it, depthLeft)
	return value, b[length:], ok
}

func (d *Decoder) array(it item, depthLeft int) ([]any, bool) {
	count, elements, ok := it.elements(codeArray8)
	if !ok || len(elements) == 0 {
		return nil, false
	}
	code, elements := elements[0], elements[1:]
	if code>>4 == codeNull>>4 && count > maxZeroWidthElements {
		return nil, false
	}
	array := []any{}
	for range count {
		start, end := bounds(code, elements)
		if end == malformed {
			return nil, false
		}
		value, ok := d.value(item{code, elements[start:end]}, depthLeft)
		if !ok {
			return nil, false
		}
		array = append(array, value)
		elements = elements[end:]
	}
	return array, len(elements) == 0
}
