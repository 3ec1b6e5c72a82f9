package cli

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/streams"
)

// parsedValue is a flag that a function reads.
type parsedValue[T any] struct {
	target *T
	parse  func(string) (T, error)
	text   string
	// forms is what help shows after the flag, unless its usage names that.
	forms string
}

func parsed[T any](target *T, parse func(string) (T, error)) *parsedValue[T] {
	return &parsedValue[T]{target: target, parse: parse}
}

func (v *parsedValue[T]) String() string { return v.text }
func (v *parsedValue[T]) Type() string   { return v.forms }

func (v *parsedValue[T]) Set(text string) (err error) {
	v.text = text
	*v.target, err = v.parse(text)
	return err
}

// choice is a flag that takes one of choices. The first is the default.
func choice(target *string, choices ...string) *parsedValue[string] {
	value := parsed(target, func(text string) (string, error) {
		if !slices.Contains(choices, text) {
			return "", errors.New("want " + strings.Join(choices, " or "))
		}
		return text, nil
	})
	*target, value.text, value.forms = choices[0], choices[0], strings.Join(choices, "|")
	return value
}

// choiceFlag adds a choice, and lists it in help and completion.
func choiceFlag(cmd *cobra.Command, target *string, name, usage string, choices ...string) {
	cmd.Flags().Var(choice(target, choices...), name, usage)
	suggest(cmd, name, choices...)
}

// suggest makes the shell complete a flag's value with words.
func suggest(cmd *cobra.Command, flag string, words ...string) {
	if err := cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)); err != nil {
		panic(err) // the flag is misspelled in this program
	}
}

// nonEmpty reads a name. An empty one, as from an unset variable, would silently
// turn its feature off.
func nonEmpty(text string) (string, error) {
	if text == "" {
		return "", errors.New("it is empty")
	}
	return text, nil
}

// arguments checks a command's arguments against their names. One in brackets is
// optional, and one that ends in "..." may repeat.
func arguments(names ...string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		repeats := len(names) > 0 && strings.HasSuffix(names[len(names)-1], "...")
		switch {
		case len(args) < len(names) && !strings.HasPrefix(names[len(args)], "["):
			return fmt.Errorf("%s is missing", strings.TrimSuffix(names[len(args)], "..."))
		case len(args) > len(names) && !repeats:
			return fmt.Errorf("unexpected argument %q", args[len(names)])
		}
		return nil
	}
}

// misplacedURL is a broker's URL, or any other with a login.
var misplacedURL = regexp.MustCompile(`(?is)^((rabbitmq-stream(\+tls)?|amqps?)://|\w+://.*@)`)

// refuseURLs keeps a URL, with its password, from becoming the name of a stream.
func refuseURLs(args []string) error {
	if slices.ContainsFunc(args, misplacedURL.MatchString) {
		return errors.New("a URL cannot be an argument; give the broker's with --url or in " + urlVariable)
	}
	return nil
}

// storeOpener makes a checkpoint store. A nil store is the default one.
type storeOpener func(*streams.Client) (offsets.Store, error)

// storeFlag adds --store.
func storeFlag(cmd *cobra.Command, target *storeOpener) {
	value := parsed(target, parseStore)
	*target, value.text, value.forms = defaultStore, "stream", "stream|server|file:DIR"
	cmd.Flags().Var(value, "store", "where the reader's checkpoint is kept")
	suggest(cmd, "store", "stream", "server", "file:")
}

func defaultStore(*streams.Client) (offsets.Store, error) { return nil, nil }

func parseStore(text string) (storeOpener, error) {
	switch dir, isFile := strings.CutPrefix(text, "file:"); {
	case text == "stream":
		return defaultStore, nil
	case text == "server":
		return func(c *streams.Client) (offsets.Store, error) { return offsets.NewServer(c.Transport()) }, nil
	case isFile && dir != "":
		return func(*streams.Client) (offsets.Store, error) { return offsets.NewFile(dir), nil }, nil
	}
	return nil, errors.New("want stream, server or file:DIR")
}
