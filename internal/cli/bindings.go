package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/runnel/runnel/internal/cli/exporter"
	"github.com/runnel/runnel/internal/superstream"
	"github.com/runnel/runnel/streams"
)

// bindingFlags tell a command the bindings of the super streams that it names.
type bindingFlags struct {
	keys, pairs []string
	// parsed is set by options.
	parsed map[string][]streams.Binding
}

func (f *bindingFlags) layout(stream string) superstream.Layout {
	return superstream.Layout{Bindings: f.parsed[stream]}
}

// addTo returns the commands, with the flags added.
func (f *bindingFlags) addTo(commands ...*cobra.Command) []*cobra.Command {
	for _, cmd := range commands {
		flags := cmd.PersistentFlags()
		flags.StringArrayVar(&f.keys, "binding-keys", nil, "the super stream's `KEYS` in their declared order, such as amer,emea,apac")
		flags.StringArrayVar(&f.pairs, "binding", nil, "a `KEY=PARTITION` whose partition is not named STREAM-KEY; repeat it for all")
	}
	return commands
}

// options reads the flags, once the command's streams are known.
func (f *bindingFlags) options(cmd *cobra.Command, args []string) ([]streams.Option, error) {
	named := args[:min(len(args), 1)]
	if cmd.Name() == "copy" || cmd.Name() == "redrive" {
		named = slices.Compact([]string{args[0], args[len(args)-1]})
	} else if cmd.Name() == "exporter" {
		named = exporter.Streams(cmd, args)
	}
	bindings := map[string][]streams.Binding{}
	for _, value := range f.pairs {
		stream, pair, err := streamOf("--binding", value, named)
		if err != nil {
			return nil, err
		}
		i := strings.LastIndexByte(pair, '=')
		if i < 0 {
			return nil, fmt.Errorf("--binding %q is not KEY=PARTITION", value)
		}
		bindings[stream] = append(bindings[stream], streams.Binding{Key: pair[:i], Partition: pair[i+1:]})
	}
	lists := f.keys
	if len(lists) == 1 && cmd.Name() == "copy" && !strings.Contains(lists[0], "=") { // the ends are alike
		lists = nil
		for _, stream := range named {
			lists = append(lists, stream+"="+f.keys[0])
		}
	}
	for _, value := range lists {
		stream, list, err := streamOf("--binding-keys", value, named)
		if err != nil {
			return nil, err
		}
		if bindings[stream] != nil {
			return nil, fmt.Errorf("give all the keys of %q in one --binding-keys, or else each with --binding", stream)
		}
		keys := strings.Split(list, ",")
		for i, key := range keys {
			keys[i] = strings.TrimSpace(key) // as rabbitmq-streams does
		}
		layout := superstream.FromKeys(stream, keys)
		if layout.Err != nil {
			return nil, layout.Err
		}
		bindings[stream] = layout.Bindings
	}
	f.parsed = bindings
	var options []streams.Option
	var mistake error
	for _, stream := range named {
		if list := bindings[stream]; list != nil {
			mistake = cmp.Or(mistake, superstream.FromBindings(stream, list).Err)
			options = append(options, streams.WithBindings(stream, list...))
		}
	}
	return options, mistake
}

// streamOf finds whose a flag's value is. With several streams it starts "STREAM=".
func streamOf(flag, value string, named []string) (stream, rest string, err error) {
	i := slices.IndexFunc(named, func(stream string) bool { return strings.HasPrefix(value, stream+"=") })
	// A lone KEY=PARTITION may have the stream's name for its key.
	lonePair := flag == "--binding" && strings.Count(value, "=") == 1
	switch {
	case i >= 0 && !lonePair:
		return named[i], value[len(named[i])+1:], nil
	case len(named) == 1:
		return named[0], value, nil
	case len(named) == 0:
		return "", "", fmt.Errorf("%s needs a STREAM", flag)
	}
	return "", "", fmt.Errorf("%s %q must start with STREAM=, for one of the streams %q", flag, value, named)
}
