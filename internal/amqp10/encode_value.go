package amqp10

import (
	"encoding/binary"
	"maps"
	"math"
	"slices"
	"time"
)

// appendValue writes a header value in the type that the broker converts to the
// same Go type over AMQP 0-9-1.
func appendValue(dst []byte, value any) []byte {
	switch v := value.(type) {
	case string:
		return appendText(dst, codeString8, v)
	case int:
		return appendLong(dst, int64(v))
	case int64:
		return appendLong(dst, v)
	case bool:
		if v {
			return append(dst, codeTrue)
		}
		return append(dst, codeFalse)
	case int8:
		return append(dst, codeByte, byte(v))
	case int16:
		return binary.BigEndian.AppendUint16(append(dst, codeShort), uint16(v))
	case int32:
		if fitsSmallForm(int64(v)) {
			return append(dst, codeSmallInt, byte(v))
		}
		return binary.BigEndian.AppendUint32(append(dst, codeInt), uint32(v))
	case uint8:
		return append(dst, codeUbyte, v)
	case uint16:
		return binary.BigEndian.AppendUint16(append(dst, codeUshort), v)
	case uint32:
		if v <= math.MaxUint8 {
			return append(dst, codeSmallUint, byte(v))
		}
		return binary.BigEndian.AppendUint32(append(dst, codeUint), v)
	case float32:
		return binary.BigEndian.AppendUint32(append(dst, codeFloat), math.Float32bits(v))
	case float64:
		return binary.BigEndian.AppendUint64(append(dst, codeDouble), math.Float64bits(v))
	case time.Time:
		return appendTimestamp(dst, v)
	case uint64:
		return binary.BigEndian.AppendUint64(append(dst, codeUlong), v)
	case []byte:
		return appendText(dst, codeBinary8, v)
	case []any:
		dst, start := openCompound(dst, codeList32, len(v))
		for _, element := range v {
			dst = appendValue(dst, element)
		}
		return closeCompound(dst, start)
	case map[string]any:
		return AppendTable(dst, v)
	}
	return append(dst, codeNull) // nil is the only valid value left
}

// AppendTable appends a map of header values, in the order of its keys.
func AppendTable(dst []byte, table map[string]any) []byte {
	dst, start := openCompound(dst, codeMap32, 2*len(table))
	for _, key := range slices.Sorted(maps.Keys(table)) {
		dst = appendValue(appendText(dst, codeString8, key), table[key])
	}
	return closeCompound(dst, start)
}

// openCompound starts a list or map in its long form, and returns where its size goes.
func openCompound(dst []byte, code byte, count int) (_ []byte, sizeAt int) {
	return binary.BigEndian.AppendUint32(append(dst, code, 0, 0, 0, 0), uint32(count)), len(dst) + 1
}

func closeCompound(dst []byte, sizeAt int) []byte {
	binary.BigEndian.PutUint32(dst[sizeAt:], uint32(len(dst)-sizeAt-4))
	return dst
}

// fitsSmallForm excludes negative numbers, because rabbitmq-stream-go-client
// reads the one-byte forms of int and long as unsigned.
func fitsSmallForm(n int64) bool {
	return uint64(n) <= math.MaxInt8
}

func appendLong(dst []byte, n int64) []byte {
	if fitsSmallForm(n) {
		return append(dst, codeSmallLong, byte(n))
	}
	return binary.BigEndian.AppendUint64(append(dst, codeLong), uint64(n))
}

// appendSequence writes a ulong, because rabbitmq-stream-js-client crashes on a long. It reads
// the one-byte form as signed. Over AMQP 0-9-1 the broker delivers a long all the same.
func appendSequence(dst []byte, n uint64) []byte {
	if n <= math.MaxInt8 {
		return append(dst, codeSmallUlong, byte(n))
	}
	return binary.BigEndian.AppendUint64(append(dst, codeUlong), n)
}

// appendTimestamp cuts t to the whole seconds that AMQP 0-9-1 has.
func appendTimestamp(dst []byte, t time.Time) []byte {
	return binary.BigEndian.AppendUint64(append(dst, codeTimestamp), uint64(t.Unix()*1000))
}

// appendText writes a string, a symbol or bytes, according to shortCode.
func appendText[T string | []byte](dst []byte, shortCode byte, text T) []byte {
	if len(text) <= math.MaxUint8 {
		dst = append(dst, shortCode, byte(len(text)))
	} else {
		dst = binary.BigEndian.AppendUint32(append(dst, shortCode|wide), uint32(len(text)))
	}
	return append(dst, text...)
}
