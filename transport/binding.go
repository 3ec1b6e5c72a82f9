package transport

import (
	"context"
	"strconv"
)

// Binding ties a key to a partition of a super stream. A list of them is in
// routing order.
type Binding struct {
	Key       string
	Partition string
}

// Bindings returns those of a super stream with numbered partitions.
func (d Declaration) Bindings() []Binding {
	bindings := make([]Binding, max(d.Partitions, 0))
	for i := range bindings {
		bindings[i] = Binding{Key: strconv.Itoa(i), Partition: PartitionName(d.Name, i)}
	}
	return bindings
}

// Binder is a Transport that can create a super stream with keys of the caller's
// choice.
type Binder interface {
	// DeclareSuperStream is Declare with bindings in place of d.Partitions. No two
	// of them have the same partition.
	DeclareSuperStream(ctx context.Context, d Declaration, bindings []Binding) error
}

// Router is a Transport that can ask the broker about a super stream's bindings.
// Its Partitions lists a stream once for each binding.
type Router interface {
	// Route returns the streams that key is bound to, which may be none, in any
	// order. It writes nothing.
	Route(ctx context.Context, superStream, key string) ([]string, error)
}

// PartitionChecker is a Transport that cannot list bindings. Its Partitions and
// Delete go by PartitionName, and these methods go by the caller's word.
type PartitionChecker interface {
	// CheckPartitions fails with ErrStreamNotFound if there is no super stream,
	// and with ErrConflict if it is a plain stream or one of partitions is missing.
	CheckPartitions(ctx context.Context, superStream string, partitions []string) error
	// DeletePartitions removes a super stream that CheckPartitions has accepted.
	DeletePartitions(ctx context.Context, superStream string, partitions []string) error
}
