package superstream

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/twmb/murmur3"

	"github.com/runnel/runnel/internal/retry"
	"github.com/runnel/runnel/internal/wake"
	"github.com/runnel/runnel/transport"
)

// Picker chooses a message's partition, as an index into Distinct of the list that
// it was made from. It is safe for concurrent use.
type Picker interface {
	Pick(ctx context.Context, key string) (int, error)
}

func indexes(partitions []string) map[string]int {
	index := map[string]int{}
	for i, partition := range Distinct(partitions) {
		index[partition] = i
	}
	return index
}

// hashSeed makes a key go where RabbitMQ's other stream clients send it.
const hashSeed = 104729

type byHash struct {
	slots    []int // one for each binding, as other clients count them
	rotation atomic.Uint64
}

// ByHash hashes keys, and gives messages without one to the partitions in turn.
func ByHash(partitions []string) Picker {
	h, index := new(byHash), indexes(partitions)
	for _, partition := range partitions {
		h.slots = append(h.slots, index[partition])
	}
	return h
}

func (h *byHash) Pick(_ context.Context, key string) (int, error) {
	switch {
	case len(h.slots) == 1:
		return 0, nil
	case key == "":
		return h.slots[h.rotation.Add(1)%uint64(len(h.slots))], nil
	}
	return h.slots[murmur3.SeedStringSum32(hashSeed, key)%uint32(len(h.slots))], nil
}

// HasKeys reports whether a super stream seems made for routing by key: its keys
// are not simply numbered from 0.
func HasKeys(ctx context.Context, t transport.Transport, stream string, partitions []string, given Layout) bool {
	for i, b := range given.Bindings {
		if b.Key != strconv.Itoa(i) {
			return true
		}
	}
	if given.Bindings != nil {
		return false
	}
	if !isNumbered(stream, partitions) {
		return true
	}
	// Numbered partitions may be bound to other keys. Only a warning rests on the
	// answer, so one question is enough, and it may fail.
	router, canAsk := transport.Find[transport.Router](t)
	if !canAsk {
		return false
	}
	route, err := router.Route(ctx, stream, "0")
	return err == nil && !slices.Contains(route, partitions[0])
}

// spareAnswers is how many answers about keys are kept, besides one for each
// binding. That is about a megabyte of the longest keys.
const spareAnswers = 4096

type byKey struct {
	stream     string
	partitions []string
	index      map[string]int
	routes     map[string][]int // fixed once open
	// guessed is set if routes rests on nothing but the partitions' names.
	guessed bool

	// router is set only if there are bindings that routes lacks.
	router     transport.Router
	maxAnswers int
	mu         sync.Mutex
	answers    map[string][]int
}

// ByKey follows the bindings as they are now. It takes the keys from given, or else
// from the partitions' names, and checks them if the transport can ask the broker.
func ByKey(ctx context.Context, t transport.Transport, stream string, partitions []string, given Layout) (Picker, error) {
	k := &byKey{stream: stream, partitions: Distinct(partitions), index: indexes(partitions), routes: map[string][]int{}}
	bindings := given.Bindings
	if bindings == nil {
		bindings = guess(stream, k.partitions)
	}
	var keys []string
	for _, b := range bindings {
		if k.routes[b.Key] == nil {
			keys = append(keys, b.Key)
		}
		k.routes[b.Key] = append(k.routes[b.Key], k.index[b.Partition])
		slices.Sort(k.routes[b.Key])
	}
	router, canAsk := transport.Find[transport.Router](t)
	if !canAsk {
		k.guessed = given.Bindings == nil
		return k, nil
	}

	actual := make([][]int, len(keys))
	err := wake.ForEach(ctx, len(keys), func(ctx context.Context, i int) (err error) {
		actual[i], err = k.ask(ctx, router, keys[i])
		return err
	})
	if err != nil {
		return nil, err
	}
	found := 0
	for i, key := range keys {
		if given.Bindings != nil && !slices.Equal(actual[i], k.routes[key]) {
			return nil, fmt.Errorf("%w: the key %q is bound to %s, not to %s", transport.ErrConflict, key, k.names(actual[i]), k.names(k.routes[key]))
		}
		k.routes[key] = actual[i]
		found += len(actual[i])
	}
	if given.Bindings == nil && found < len(partitions) {
		k.router, k.maxAnswers, k.answers = router, len(partitions)+spareAnswers, map[string][]int{}
	}
	return k, nil
}

func guess(stream string, partitions []string) (bindings []transport.Binding) {
	for _, partition := range partitions {
		if key, usual := strings.CutPrefix(partition, stream+"-"); usual {
			bindings = append(bindings, transport.Binding{Key: key, Partition: partition})
		}
	}
	return bindings
}

// ask leaves out streams that are not partitions, such as one that is bound later
// or stands behind an alternate exchange.
func (k *byKey) ask(ctx context.Context, router transport.Router, key string) (route []int, err error) {
	var streams []string
	err = retry.Call(ctx, func() (err error) {
		streams, err = router.Route(ctx, k.stream, key)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("look up the binding key %q: %w", key, err)
	}
	for _, stream := range streams {
		if i, isPartition := k.index[stream]; isPartition {
			route = append(route, i)
		}
	}
	slices.Sort(route)
	return slices.Compact(route), nil
}

func (k *byKey) Pick(ctx context.Context, key string) (_ int, err error) {
	if key == "" {
		return 0, refuse("is empty, and routing by key needs one")
	}
	route, known := k.routes[key]
	if !known && k.router != nil {
		if route, err = k.lookUp(ctx, key); err != nil {
			return 0, err
		}
	}
	switch {
	case len(route) == 1:
		return route[0], nil
	case len(route) > 1:
		// Copies would reach a reader twice, and one partition alone would be a guess.
		return 0, refuse("%q is bound to several partitions, %s; publish to each by its name", key, k.names(route))
	case k.guessed:
		return 0, refuse("%q has no binding among the numbered partitions; if the super stream has others, %s", key, howToName)
	}
	return 0, refuse("%q has no binding to any of the partitions %s", key, list(k.partitions))
}

func (k *byKey) lookUp(ctx context.Context, key string) ([]int, error) {
	k.mu.Lock()
	route, known := k.answers[key]
	k.mu.Unlock()
	if known {
		return route, nil
	}
	route, err := k.ask(ctx, k.router, key)
	if err != nil {
		return nil, err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(k.answers) >= k.maxAnswers {
		clear(k.answers)
	}
	k.answers[strings.Clone(key)] = route // key may be part of a large string
	return route, nil
}

func (k *byKey) names(route []int) string {
	names := make([]string, len(route))
	for i, partition := range route {
		names[i] = k.partitions[partition]
	}
	return list(names)
}

func refuse(format string, args ...any) error {
	return &transport.MessageError{Field: "Key", Reason: fmt.Sprintf(format, args...), Err: transport.ErrInvalidMessage}
}
