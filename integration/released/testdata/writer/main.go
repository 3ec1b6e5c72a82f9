// Command writer makes the library store one of each of its records, and prints
// them as JSON. It is built against the released commit.
package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"flag"
	"log"
	"os"
	"strconv"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/redis/go-redis/v9"

	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/offsets/redisstore"
	"github.com/runnel/runnel/offsets/sqlstore"
	"github.com/runnel/runnel/streams"
	"github.com/runnel/runnel/transport"
)

// reader needs escaping in every store.
const reader = "bill:ing/é 5%"

// records is the output. Package internal/compat reads it.
type records struct {
	Streams map[string][]message
	Files   map[string]string
	Redis   map[string]string
	SQL     []row
}

type message struct {
	Offset uint64
	// Body is left out of a part of a split message, which has only its size.
	Body      string         `json:",omitempty"`
	BodyBytes int            `json:",omitempty"`
	Headers   map[string]any `json:",omitempty"`
	Key       string         `json:",omitempty"`
	Producer  string         `json:",omitempty"`
	Sequence  uint64         `json:",omitempty"`
}

type row struct{ Table, Stream, Reader, Record string }

// recording notes the streams that the library declares, whose names are private.
type recording struct {
	transport.Transport
	transport.Elector
	declared map[string]bool
}

func (r recording) Declare(ctx context.Context, d transport.Declaration) error {
	r.declared[d.Name] = true
	return r.Transport.Declare(ctx, d)
}

// recordingNative adds what only the stream protocol has.
type recordingNative struct {
	recording
	transport.SequenceTracker
	transport.OffsetTracker
}

func main() {
	var (
		url       = flag.String("url", "", "the broker")
		stream    = flag.String("stream", "", "the stream to declare")
		dir       = flag.String("dir", "", "the file store's directory")
		redisAddr = flag.String("redis", "", "the address of Redis")
		dsn       = flag.String("postgres", "", "the URL of PostgreSQL")
	)
	flag.Parse()
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	defer cancel()

	backend := must(streams.Dial(ctx, *url, streams.WithQuietPeriod(time.Second))).Transport()
	recorder := recording{backend, backend.(transport.Elector), map[string]bool{}}
	client := streams.New(recorder)
	if tracker, ok := backend.(transport.SequenceTracker); ok {
		client = streams.New(recordingNative{recorder, tracker, backend.(transport.OffsetTracker)})
	}
	defer client.Close()
	cache := redis.NewClient(&redis.Options{Addr: *redisAddr})
	db := must(sql.Open("pgx", *dsn))
	table := must(sqlstore.New(db, sqlstore.Config{}))
	check(table.CreateTable(ctx))

	publish(ctx, client, *stream)
	for _, store := range []offsets.Store{nil, offsets.NewFile(*dir), redisstore.New(cache, redisstore.Config{}), table} {
		commitSecond(ctx, client, *stream, store)
	}
	// Over AMQP, a reader that opens appends a probe to its checkpoint's stream.
	check(must(client.NewReader(ctx, *stream, streams.ReaderConfig{Name: reader})).Close())
	joinGroup(ctx, client, *stream)

	out := records{Streams: map[string][]message{}, Files: map[string]string{}, Redis: map[string]string{}}
	for name := range recorder.declared {
		out.Streams[name] = dump(ctx, backend, name)
	}
	for _, file := range must(os.ReadDir(*dir)) {
		out.Files[file.Name()] = string(must(os.ReadFile(*dir + "/" + file.Name())))
	}
	for _, key := range must(cache.Keys(ctx, "*"+*stream+"*").Result()) {
		out.Redis[key] = must(cache.Get(ctx, key).Result())
	}
	r := row{Table: "runnel_checkpoints"}
	check(db.QueryRowContext(ctx, "SELECT stream, reader, record FROM "+r.Table+" WHERE stream = $1", *stream).Scan(&r.Stream, &r.Reader, &r.Record))
	out.SQL = append(out.SQL, r)
	os.Stdout.Write(append(must(json.MarshalIndent(out, "", "  ")), '\n'))
}

// publish stores "1", "2" and "3", and then a message in three parts.
func publish(ctx context.Context, client *streams.Client, stream string) {
	check(client.Declare(ctx, stream, streams.StreamConfig{MaxAge: time.Hour}))
	producer := must(client.NewProducer(ctx, stream, streams.ProducerConfig{Name: "importer", Split: true}))
	for n := 1; n <= 3; n++ {
		check(producer.Publish(ctx, streams.Message{Body: []byte(strconv.Itoa(n)), Key: "k", Sequence: uint64(10 * n)}))
	}
	large := make([]byte, 2*streams.MaxBodyBytes+5)
	for i := range large {
		large[i] = byte(i % 251)
	}
	check(producer.Publish(ctx, streams.Message{Body: large, Key: "large", Sequence: 40, Headers: map[string]any{"tenant": "acme"}}))
	check(producer.Close())
}

func commitSecond(ctx context.Context, client *streams.Client, stream string, store offsets.Store) {
	r := must(client.NewReader(ctx, stream, streams.ReaderConfig{Name: reader, From: streams.First(), ManualCommit: true, Store: store}))
	for m, err := range r.Messages(ctx) {
		check(err)
		if string(m.Body) == "2" {
			check(r.Commit(ctx, m))
			break
		}
	}
	check(r.Close())
}

// joinGroup stays long enough for the member to renew its record.
func joinGroup(ctx context.Context, client *streams.Client, stream string) {
	member := must(client.NewReader(ctx, stream, streams.ReaderConfig{Name: "workers", From: streams.First(), SingleActive: true}))
	time.Sleep(5 * time.Second)
	check(member.Close())
}

// dump reads below the reader, which would join the parts.
func dump(ctx context.Context, backend transport.Transport, stream string) (all []message) {
	end := must(backend.End(ctx, stream))
	if end.Last == nil {
		return nil
	}
	link := must(backend.Subscribe(ctx, transport.SubscriptionConfig{Stream: stream, From: transport.Position{Kind: transport.AtFirst}}))
	defer link.Close()
	for len(all) == 0 || all[len(all)-1].Offset < end.Last.Offset {
		var delivery transport.Delivery
		check(link.Next(ctx, &delivery))
		for _, m := range delivery.Messages {
			stored := message{Offset: m.Offset, Body: string(m.Body), Headers: m.Headers, Key: m.Key, Producer: m.Producer, Sequence: m.Sequence}
			if m.Key == "large" {
				stored.Body, stored.BodyBytes = "", len(m.Body)
			}
			all = append(all, stored)
		}
	}
	return all
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
