package portable

import (
	"fmt"
	"math"
	"time"
)

const (
	// MaxDepth is how many lists and maps may enclose a value.
	MaxDepth = 32
	// Overhead is what each header, and each element of a list or map, counts beside its
	// text. It is more than either protocol adds.
	Overhead = 16
	// enough ends the measuring of a value, which may even contain itself. It is far above
	// what a message may have.
	enough = 1 << 20
)

// Size returns about how many bytes a header takes, and never fewer, up to 1 MiB.
func Size(key string, value any) int { return Overhead + len(key) + addContent(0, value) }

func addContent(size int, value any) int {
	switch v := value.(type) {
	case string:
		size += len(v)
	case []byte:
		size += len(v)
	case []any:
		for _, element := range v {
			if size > enough {
				break
			}
			size = addContent(size+Overhead, element)
		}
	case map[string]any:
		for key, element := range v {
			if size > enough {
				break
			}
			size = addContent(size+Overhead+len(key), element)
		}
	}
	return size
}

// ForeignFault returns why no reader could have delivered a value, or "". The value's
// Size must be known to be small.
func ForeignFault(value any) string { return foreignFault(value, MaxDepth) }

func foreignFault(value any, depthLeft int) string {
	var elements []any
	switch v := value.(type) {
	case string, []byte, uint64:
		return ""
	case time.Time:
		if seconds := v.Unix(); seconds < math.MinInt64/1000 || seconds > math.MaxInt64/1000 {
			return "is a time that AMQP cannot hold"
		}
		return ""
	case []any:
		elements = v
	case map[string]any:
		for _, element := range v {
			elements = append(elements, element)
		}
	default:
		return ValueFault(value)
	}
	if depthLeft == 0 {
		return fmt.Sprintf("is nested over %d levels deep", MaxDepth)
	}
	for _, element := range elements {
		if reason := foreignFault(element, depthLeft-1); reason != "" {
			return reason
		}
	}
	return ""
}
