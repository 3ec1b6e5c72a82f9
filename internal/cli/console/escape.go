// Package console writes for people: text that cannot drive their terminal,
// notes without passwords, a progress line and the library's log.
package console

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Unsafe reports whether r can move the cursor, start an escape sequence or
// reorder the text around it.
func Unsafe(r rune) bool {
	if r < utf8.RuneSelf {
		return r < ' ' || r == 0x7f
	}
	return unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// AppendEscaped appends text with unsafe characters and invalid UTF-8 written as
// Go escapes. The characters in keep stay as they are.
func AppendEscaped(dst, text []byte, keep string) []byte {
	for len(text) > 0 {
		r, size := utf8.DecodeRune(text)
		switch {
		case r == utf8.RuneError && size == 1:
			dst = fmt.Appendf(dst, `\x%02x`, text[0])
		case !Unsafe(r) || strings.ContainsRune(keep, r):
			dst = append(dst, text[:size]...)
		default:
			quoted := fmt.Sprintf("%+q", r)
			dst = append(dst, quoted[1:len(quoted)-1]...)
		}
		text = text[size:]
	}
	return dst
}

// Escape returns text as one safe line.
func Escape(text string) string { return string(AppendEscaped(nil, []byte(text), "")) }

var plainWord = regexp.MustCompile(`^[\w.,:/@+-]+$`)

// ShellWord quotes a name for a command that the user may paste into a shell.
func ShellWord(name string) string {
	if plainWord.MatchString(name) {
		return name
	}
	return "'" + strings.ReplaceAll(name, "'", `'\''`) + "'"
}

// The match runs to the last "@", because a password may hold anything.
var password = regexp.MustCompile(`(?s)://[^:/\s]*(:.*@)`)

// passwordHider hides the passwords of URLs in a command's arguments. An error may
// quote one that was typed in the wrong place.
func passwordHider(args []string) *strings.Replacer {
	var pairs []string
	for _, arg := range args {
		if match := password.FindStringSubmatch(arg); match != nil {
			quoted := strconv.Quote(match[1])
			pairs = append(pairs, match[1], ":***@", quoted[1:len(quoted)-1], ":***@")
		}
	}
	return strings.NewReplacer(pairs...)
}
