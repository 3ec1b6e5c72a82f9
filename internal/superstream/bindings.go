// Package superstream holds what a client is told of super streams' bindings,
// checks that against the broker, and picks the partition for a message.
package superstream

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/runnel/runnel/transport"
)

const (
	howToName = "name its binding keys (WithBindingKeys, or --binding-keys)"
	// MaxPartitions is the most that a client declares or is told of.
	MaxPartitions = 10_000
	maxNameBytes  = 255
)

// ErrKeysNeeded is an exchange whose partitions, if it has any, cannot be found.
var ErrKeysNeeded = fmt.Errorf("%w: an exchange has this name, and AMQP 0-9-1 cannot list its bindings; "+
	"if it is a super stream, "+howToName, transport.ErrStreamNotFound)

// Layout is the bindings that a caller gave for a super stream, or why they
// cannot be used.
type Layout struct {
	Bindings []transport.Binding
	Err      error
}

// FromKeys names the partitions as RabbitMQ's tools and clients do.
func FromKeys(stream string, keys []string) Layout {
	bindings := make([]transport.Binding, len(keys))
	for i, key := range keys {
		if key != strings.TrimSpace(key) || strings.Contains(key, ",") {
			return invalid("the binding key %.64q has a comma, or a space at one end; if that is meant, use WithBindings", key)
		}
		bindings[i] = transport.Binding{Key: key, Partition: stream + "-" + key}
	}
	return FromBindings(stream, bindings)
}

// FromBindings refuses what the broker would refuse, or quietly change.
func FromBindings(stream string, bindings []transport.Binding) Layout {
	if len(bindings) == 0 || len(bindings) > MaxPartitions {
		return invalid("%q must have 1 to %d binding keys, not %d", stream, MaxPartitions, len(bindings))
	}
	seen := map[transport.Binding]bool{}
	for i, b := range bindings {
		switch {
		case b.Key == "":
			return invalid("binding key number %d of %q is empty", i+1, stream)
		case !isName(b.Key):
			return invalid("the binding key %.64q must be 1 to %d bytes of UTF-8, without NUL or line breaks", b.Key, maxNameBytes)
		case !isName(b.Partition):
			return invalid("the name of the partition for the key %.64q must be 1 to %d bytes of UTF-8, without NUL or line breaks; it has %d",
				b.Key, maxNameBytes, len(b.Partition))
		case b.Partition == stream || strings.HasPrefix(b.Partition, "amq."):
			return invalid("a partition of %q cannot be named %q", stream, b.Partition)
		case seen[b]:
			return invalid("the binding key %q is given twice", b.Key)
		}
		seen[b] = true
	}
	return Layout{Bindings: slices.Clone(bindings)}
}

func isName(text string) bool {
	return text != "" && len(text) <= maxNameBytes && utf8.ValidString(text) && !strings.ContainsAny(text, "\x00\r\n")
}

func invalid(format string, args ...any) Layout {
	return Layout{Err: fmt.Errorf("%w: %s", transport.ErrInvalidConfig, fmt.Sprintf(format, args...))}
}

// Partitions lists the partition of each binding, as the broker does.
func (l Layout) Partitions() []string {
	partitions := make([]string, len(l.Bindings))
	for i, b := range l.Bindings {
		partitions[i] = b.Partition
	}
	return partitions
}

// Distinct drops the repeats of a partition that has several bindings.
func Distinct(partitions []string) []string {
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(partitions), func(partition string) bool {
		repeat := seen[partition]
		seen[partition] = true
		return repeat
	})
}

func isNumbered(stream string, partitions []string) bool {
	for i, partition := range partitions {
		if partition != transport.PartitionName(stream, i) {
			return false
		}
	}
	return true
}

// Misleads reports whether a client that looks for numbered partitions finds some,
// but not these in this order.
func Misleads(stream string, partitions []string) bool {
	return slices.Contains(partitions, transport.PartitionName(stream, 0)) && !isNumbered(stream, partitions)
}

// list quotes names for an error, which must stay short.
func list(names []string) string {
	const most = 12
	if len(names) > most {
		return fmt.Sprintf("%q and %d more", names[:most], len(names)-most)
	}
	return fmt.Sprintf("%q", names)
}
