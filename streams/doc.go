// Package streams publishes to and reads from RabbitMQ streams, over the native
// stream protocol or AMQP 0-9-1. The URL given to [Dial] picks the transport,
// and a program behaves the same on both.
//
// A [Client] declares streams and makes the other two types. A [Producer]
// batches messages and sends them again until the broker confirms them. A
// [Reader] delivers them in order, to a loop or a handler, and with a name keeps
// its place across restarts. Both reconnect by themselves.
//
// [ProducerConfig] turns on the rest of publishing: Name and Exclusive store each
// message once, Bundle stores many as one, and Split allows large ones.
// [ReaderConfig] does so for reading: SingleActive shares a stream between
// processes, Concurrency runs many handlers at once, and Retries, OnFailure and
// MaxCrashes deal with messages that fail. To read, transform and publish exactly
// once, use package pipe.
//
// Every call that takes a context returns when that context ends, except that
// a running handler is waited for.
package streams
