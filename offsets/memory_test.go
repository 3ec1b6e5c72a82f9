package offsets_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/offsets/offsetstest"
)

var _ offsets.Swapper = (*offsets.Memory)(nil)

func TestMemory(t *testing.T) {
	offsetstest.Run(t, func(*testing.T) offsetstest.Fixture {
		return offsetstest.Fixture{Store: new(offsets.Memory), Whole: true}
	})
}

func ExampleMemory_Swap() {
	ctx := context.Background()
	key := offsets.Key{Stream: "events", Reader: "billing"}
	var store offsets.Memory

	// Two instances of a reader each believe that there is no checkpoint yet.
	fmt.Println(store.Swap(ctx, offsets.Move{Key: key, To: offsets.Checkpoint{Next: 10}}))
	fmt.Println(store.Swap(ctx, offsets.Move{Key: key, To: offsets.Checkpoint{Next: 4}}))
	// Output:
	// <nil>
	// checkpoint was moved by someone else
}
