// Package sidename names the streams and queues that Runnel keeps beside a
// user's stream. The names are a stored format: they must never change.
package sidename

import (
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"
)

// readableBytes keeps the whole name short, as the broker makes a directory
// name from it.
const readableBytes = 48

// For returns "runnel.KIND.STREAM.NAME.HASH". The hash keeps names apart that
// the dots or the shortening would merge.
func For(kind, stream, name string) string {
	hash := sha256.Sum256([]byte(stream + "\x00" + name))
	return fmt.Sprintf("runnel.%s.%s.%s.%x", kind, Shorten(stream), Shorten(name), hash[:8])
}

// IsOwn reports whether a name lies among those that Runnel keeps for itself.
func IsOwn(name string) bool { return strings.HasPrefix(name, "runnel.") }

// Readable reports whether For keeps a name whole.
func Readable(name string) bool { return Shorten(name) == name }

// Side is a name that For may have made. The stream and the name in it may be
// shortened, and either may hold dots, so only the hash tells whose it is.
type Side struct {
	Kind string
	// Queue is the name in full.
	Queue string

	base, middle string
}

// A group's roster has the group's name and a suffix.
var sidePattern = regexp.MustCompile(`^(runnel\.([a-z-]+)\.([ -~]+\.[ -~]+)\.[0-9a-f]{16})(?:\.roster)?$`)

// Parse takes a name apart.
func Parse(queue string) (side Side, ok bool) {
	parts := sidePattern.FindStringSubmatch(queue)
	if parts == nil || parts[1] != queue && parts[2] != "group" {
		return side, false
	}
	return Side{Kind: parts[2], Queue: queue, base: parts[1], middle: parts[3]}, true
}

// Owner is the stream, and the reader or producer, that a side stream belongs to.
type Owner struct{ Stream, Name string }

// Is reports whether the hash is that of an owner.
func (s Side) Is(o Owner) bool { return For(s.Kind, o.Stream, o.Name) == s.base }

// Readings lists each way to read the stream and the name, as For shortened them.
func (s Side) Readings() (all []Owner) {
	for i, c := range s.middle {
		stream, name := s.middle[:i], s.middle[i+1:]
		if c == '.' && stream != "" && name != "" && len(stream) <= readableBytes && len(name) <= readableBytes {
			all = append(all, Owner{stream, name})
		}
	}
	return all
}

// MayBeShortened reports whether other names are written as this one.
func MayBeShortened(name string) bool {
	return len(name) == readableBytes || strings.Contains(name, "_")
}

// Shorten returns a name as For writes it. It keeps to printable ASCII. The broker
// would drop a line break, and RabbitMQ 3.13 drops an AMQP connection rather than say
// that a queue with a name outside Latin-1 is missing.
func Shorten(name string) string {
	name = strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return '_'
		}
		return r
	}, name)
	return name[:min(len(name), readableBytes)]
}
