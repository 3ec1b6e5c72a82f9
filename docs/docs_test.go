// Package docs_test keeps the manual's links and code true to the repository.
package docs_test

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var repository = os.DirFS("..")

var (
	codeBlock = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")
	codeSpan  = regexp.MustCompile("`[^`]*`")
	link      = regexp.MustCompile(`\]\(([^)]+)\)`)
	heading   = regexp.MustCompile(`(?m)^#+ (.+)$`)
	// notInAnchor is what GitHub leaves out when it makes an anchor of a heading.
	notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)
)

func TestLinksResolve(t *testing.T) {
	for _, page := range pages(t) {
		for _, target := range links(page, read(t, page)) {
			file, anchor, hasAnchor := strings.Cut(target, "#")
			_, err := fs.Stat(repository, file)
			if assert.NoError(t, err, "a link in %s", page) && hasAnchor {
				assert.Contains(t, anchors(read(t, file)), anchor, "%s links to %s", page, target)
			}
		}
	}
}

func TestContentsListEveryPage(t *testing.T) {
	const contents = "docs/README.md"
	manual, err := fs.Glob(repository, "docs/*.md")
	require.NoError(t, err)
	assert.Subset(t, append(links(contents, read(t, contents)), contents), manual)
}

// A Go block quotes the Go file that the paragraph before it links to. On the
// pages that a newcomer copies from, every Go block must be such a quote.
func TestGoBlocksMatchTheirFiles(t *testing.T) {
	mustQuote := []string{"README.md", "docs/guide.md"}
	var quoting []string
	for _, page := range pages(t) {
		text := read(t, page)
		for _, at := range codeBlock.FindAllStringSubmatchIndex(text, -1) {
			language, code := text[at[2]:at[3]], text[at[4]:at[5]]
			if language != "go" {
				continue
			}
			paragraphs := strings.Split(strings.TrimSpace(text[:at[0]]), "\n\n")
			targets := links(page, paragraphs[len(paragraphs)-1])
			i := slices.IndexFunc(targets, func(target string) bool { return path.Ext(target) == ".go" })
			if i < 0 {
				assert.NotContains(t, mustQuote, page, "no link names the file of this block:\n%s", code)
				continue
			}
			quoting = append(quoting, page)
			source := read(t, targets[i])
			if strings.Contains(code, "package main\n") {
				assert.Equal(t, source, code, "%s shows the whole of %s", page, targets[i])
			} else {
				assert.Contains(t, source, code, "%s quotes %s", page, targets[i])
			}
		}
	}
	assert.Subset(t, quoting, mustQuote)
}

// pages lists the repository's Markdown files.
func pages(t *testing.T) (found []string) {
	require.NoError(t, fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case path.Ext(name) == ".md":
			found = append(found, name)
		}
		return nil
	}))
	require.Contains(t, found, "docs/guide.md")
	return found
}

func read(t *testing.T, name string) string {
	text, err := fs.ReadFile(repository, name)
	require.NoError(t, err)
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

// links returns the targets of the relative links in text, which is from page,
// as paths from the repository's root.
func links(page, text string) (targets []string) {
	prose := codeSpan.ReplaceAllString(codeBlock.ReplaceAllString(text, ""), "")
	for _, match := range link.FindAllStringSubmatch(prose, -1) {
		switch target := match[1]; {
		case strings.Contains(target, "://"):
		case strings.HasPrefix(target, "#"):
			targets = append(targets, page+target)
		default:
			targets = append(targets, path.Join(path.Dir(page), target))
		}
	}
	return targets
}

// anchors returns those that GitHub gives to the headings in text.
func anchors(text string) (found []string) {
	seen := map[string]int{}
	for _, match := range heading.FindAllStringSubmatch(codeBlock.ReplaceAllString(text, ""), -1) {
		name := strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-")
		anchor := name
		if seen[name] > 0 {
			anchor += "-" + strconv.Itoa(seen[name])
		}
		seen[name]++
		found = append(found, anchor)
	}
	return found
}
