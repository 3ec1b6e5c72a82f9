// Package bench measures Runnel beside the libraries that it replaces, in one
// run against one broker:
//
//	go test -bench . ./bench
//
// Each benchmark has one body, and the last part of its name says who runs it:
//
//	native        Runnel on the stream protocol
//	official      Runnel on the backend in native/official
//	amqp          Runnel on AMQP 0-9-1
//	vendor        rabbitmq-stream-go-client, reading
//	vendor-send   the same, publishing with Send
//	vendor-batch  the same, publishing with BatchSend
//	amqp091       hand-written amqp091-go
//	frames        the ceiling: bare frames with no client logic
//	hand-packed   the ceiling for bundles: bodies joined by hand, on amqp091-go
//
// The benchmarks whose names start with Bundle run their own peers, so that
// -bench Bundle gives every ratio of theirs.
//
// An operation is one message, confirmed or handled, except in Scale, BundleScale,
// Concurrency, Pipe and CaughtUp, where it is a whole run. The last three report a ratio
// of their own. CPU time and allocations are those of this
// process, so they leave out the broker. The flags -vendor.* and -amqp091.* tune
// the peers.
package bench
