package cli

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/runnel/runnel/internal/sidestream"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/streams"
)

// overwriteWait covers two saves of a busy reader, at the default CommitInterval.
const overwriteWait = 2500 * time.Millisecond

// unfenced returns the partitions whose checkpoint in the default store was last saved by
// one who does not look for changes.
func unfenced(ctx context.Context, client *streams.Client, reader string, partitions []string) ([]string, error) {
	found := make([]string, len(partitions))
	err := wake.ForEach(ctx, len(partitions), func(ctx context.Context, i int) error {
		owned, err := sidestream.For(client.Transport(), "checkpoint", partitions[i], reader).Owned(ctx)
		if err == nil && !owned {
			found[i] = partitions[i]
		}
		return err
	})
	return slices.DeleteFunc(found, func(name string) bool { return name == "" }), err
}

// warnIfUnfenced cannot know whether such a reader is running.
func (a *app) warnIfUnfenced(ctx context.Context, client *streams.Client, ref streams.ReaderRef, places []streams.Place) (partitions []string) {
	for _, place := range places {
		if ref.Store == nil && hasCheckpoint(place) {
			partitions = append(partitions, place.Stream)
		}
	}
	if partitions, _ = unfenced(ctx, client, ref.Name, partitions); len(partitions) > 0 { // the change will meet any failure
		a.console.Notef("runnel: warning: this checkpoint was last saved by Runnel's first release, by another library or with --store server; "+
			"if %q is still running so, it takes no notice of the change, so stop it and do this again", ref.Name)
	}
	return partitions
}

// checkChangeHolds fails if such a reader is at work, and saves over a change just made.
func (a *app) checkChangeHolds(ctx context.Context, client *streams.Client, reader string, partitions []string) error {
	if len(partitions) == 0 {
		return nil
	}
	a.console.Notef("waiting %v to see whether it overwrites the change", overwriteWait)
	if err := wake.Sleep(ctx, overwriteWait); err != nil {
		return err
	}
	overwritten, err := unfenced(ctx, client, reader, partitions)
	if len(overwritten) > 0 {
		return withCode(exitConflict, fmt.Errorf("%q is running, and has overwritten the change in %q; stop it and do this again", reader, overwritten[0]))
	}
	return err
}
