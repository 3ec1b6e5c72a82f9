// Package portable tells which values the broker hands on unchanged, whichever protocol
// wrote them and whichever reads them. Each Fault function returns why a value is not
// one of those, or "".
package portable

import (
	"fmt"
	"math"
	"strings"
	"time"
	"unicode/utf8"
)

const (
	// MaxShortString is the room that AMQP 0-9-1 has for a key or a property.
	MaxShortString = 255
	// MaxHeaderString is the longest string that the broker stores as one.
	MaxHeaderString = 4096

	lastSecond = 253402300799 // the end of the year 9999
)

// FieldsHeader, with a value that starts with FieldsVersion, holds the fields of a
// message that are not portable. This is a stored format.
const (
	FieldsHeader  = "runnel-fields"
	FieldsVersion = "v=1&"
)

// ShortFault is for a property that is text.
func ShortFault(text string) string { return textFault(text, MaxShortString) }

func textFault(text string, limit int) string {
	switch {
	case len(text) > limit:
		return fmt.Sprintf("has %d bytes, and the limit is %d", len(text), limit)
	case !utf8.ValidString(text):
		return "is not valid UTF-8"
	case strings.IndexByte(text, 0) >= 0:
		return "holds a NUL byte"
	}
	return ""
}

// IDFault is for a message's id or correlation id.
func IDFault(id string) string {
	if strings.HasPrefix(id, "urn:uuid:") {
		return `starts with "urn:uuid:", which the broker rewrites; send the bare UUID`
	}
	return ShortFault(id)
}

// SymbolFault is for a content type or encoding.
func SymbolFault(symbol string) string {
	if utf8.RuneCountInString(symbol) != len(symbol) {
		return "is not ASCII"
	}
	return ShortFault(symbol)
}

// TypeFault is for a message's type.
func TypeFault(name string) string {
	if name == "amqp-1.0" {
		return `is "amqp-1.0", which the broker reserves`
	}
	return ShortFault(name)
}

// TimeFault ignores a fraction of a second, which is cut.
func TimeFault(t time.Time) string {
	if t.Unix() < 0 || t.Unix() > lastSecond {
		return "is not between the years 1970 and 9999"
	}
	return ""
}

// HeaderFault is for a key with its value.
func HeaderFault(key string, value any) string {
	if reason := KeyFault(key); reason != "" {
		return reason
	}
	if text, _ := value.(string); key == FieldsHeader && strings.HasPrefix(text, FieldsVersion) {
		return "is reserved by Runnel"
	}
	return ValueFault(value)
}

// KeyFault is for a header's key.
func KeyFault(key string) string {
	switch {
	case key == "":
		return "has an empty key"
	case key == "CC" || key == "BCC":
		return "is a routing header in AMQP 0-9-1"
	case strings.HasPrefix(key, "x-") && reserved(key):
		return "has a key that Runnel or the broker reserves"
	}
	if reason := ShortFault(key); reason != "" {
		return "has a key that " + reason
	}
	return ""
}

// reserved reports whether Runnel or the broker acts on a header, renames it or drops it.
func reserved(key string) bool {
	switch key {
	case "x-exchange", "x-routing-key", "x-cc", "x-death", "x-opt-deaths", "x-opt-rabbitmq-received-time":
		return true
	}
	for _, prefix := range [...]string{"x-runnel-", "x-stream-", "x-basic-", "x-amqp-1.0-"} {
		if strings.HasPrefix(key, prefix) {
			return true
		}
	}
	return false
}

// ValueFault is for a header's value.
func ValueFault(value any) string {
	switch v := value.(type) {
	case string:
		return textFault(v, MaxHeaderString)
	case nil, bool, int, int8, int16, int32, int64, uint8, uint16, uint32:
		return ""
	case float32:
		return floatFault(float64(v))
	case float64:
		return floatFault(v)
	case time.Time:
		return TimeFault(v)
	}
	return fmt.Sprintf("has the type %T, which does not survive both protocols", value)
}

func floatFault(f float64) string {
	if math.IsNaN(f) || math.IsInf(f, 0) {
		return "is not a finite number"
	}
	return ""
}
