// Package streamname keeps names within what the broker can make a directory of.
//
// That directory is named after the virtual host, the stream and the time, with one
// byte for each character as a reader would count them. The broker accepts a stream
// whose directory's name is too long, and then cannot start it.
package streamname

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/runnel/runnel/transport"
)

const (
	maxBytes = 255
	// maxCharacters is for the virtual host and the name together. The time and two
	// separators take the rest of a file's name.
	maxCharacters = 255 - 21
)

func virtualHost(t transport.Transport) string {
	if hosted, ok := transport.Find[transport.Hosted](t); ok {
		return hosted.VirtualHost()
	}
	return ""
}

func room(host string) int { return max(maxCharacters-utf8.RuneCountInString(host), 0) }

// CheckNew refuses a name for a stream that the broker might be unable to start.
func CheckNew(t transport.Transport, name string) error {
	host, length := virtualHost(t), utf8.RuneCountInString(name)
	if host == "" || length <= room(host) {
		return nil
	}
	return fmt.Errorf("%w: the stream name %.40q... has %d characters, and in this virtual host the broker can store one of up to %d, "+
		"as it names a directory after both", transport.ErrInvalidConfig, name, length, room(host))
}

// CheckExisting refuses only a stream that cannot have started. One whose runes may
// join into fewer characters gets the benefit of the doubt.
func CheckExisting(t transport.Transport, name string) error {
	if err := CheckNew(t, name); err != nil && !strings.ContainsFunc(virtualHost(t)+name, mayJoin) {
		return err
	}
	return nil
}

func mayJoin(r rune) bool {
	const firstMark = 0x300
	standsAlone := unicode.IsLetter(r) && unicode.In(r, unicode.Latin, unicode.Greek, unicode.Cyrillic, unicode.Han, unicode.Hiragana, unicode.Katakana)
	return r >= firstMark && !standsAlone
}

// WithSuffix returns name and suffix. If no stream could have that name, a hash
// replaces the end of name. This is a stored format.
func WithSuffix(t transport.Transport, name, suffix string) string {
	if whole := name + suffix; len(whole) <= maxBytes && CheckExisting(t, whole) == nil {
		return whole
	}
	hash := sha256.Sum256([]byte(name))
	suffix = fmt.Sprintf(".%x%s", hash[:8], suffix)
	for name != "" && (len(name+suffix) > maxBytes || CheckNew(t, name+suffix) != nil) {
		_, last := utf8.DecodeLastRuneInString(name)
		name = name[:len(name)-last]
	}
	return name + suffix
}
