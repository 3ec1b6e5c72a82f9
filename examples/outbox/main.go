// Outbox relays the rows of a PostgreSQL table to a stream. It can be killed at
// any moment, and started again, without losing or repeating one.
//
//	psql DSN -f examples/outbox/schema.sql
//	go run ./examples/outbox DSN URL STREAM
//
// A named producer skips every sequence at or below the last that it stored. A
// row's id cannot be that sequence: id 7 may commit after id 8 was published,
// and would be dropped. So the relay numbers the rows itself as they become
// visible, and commits those numbers before it publishes.
//
// Over AMQP to a cluster, a repeat remains possible; see docs/producers.md.
package main

import (
	"context"
	"log"
	"os"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/runnel/runnel/streams"
)

const (
	// The lock ends with the session, so a second relay stands by until then.
	awaitTurn = `SELECT pg_advisory_lock('outbox'::regclass::oid::bigint)`

	numberRows = `
		WITH oldest AS (SELECT id FROM outbox WHERE sequence IS NULL ORDER BY id LIMIT 500),
		     numbered AS (SELECT id, nextval('outbox_sequence') AS sequence FROM oldest)
		UPDATE outbox SET sequence = numbered.sequence FROM numbered WHERE outbox.id = numbered.id`

	selectNumbered = `SELECT sequence, body FROM outbox WHERE sequence IS NOT NULL ORDER BY sequence`
	deleteStored   = `DELETE FROM outbox WHERE sequence <= $1`
)

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: outbox DSN URL STREAM")
	}
	log.Fatal(relay(context.Background(), os.Args[1], os.Args[2], os.Args[3]))
}

func relay(ctx context.Context, dsn, url, stream string) error {
	db, err := pgx.Connect(ctx, dsn)
	if err != nil {
		return err
	}
	defer db.Close(ctx)
	if _, err := db.Exec(ctx, awaitTurn); err != nil {
		return err
	}

	client, err := streams.Dial(ctx, url)
	if err != nil {
		return err
	}
	defer client.Close()
	if err := client.Declare(ctx, stream, streams.StreamConfig{MaxAge: 7 * 24 * time.Hour}); err != nil {
		return err
	}
	producer, err := client.NewProducer(ctx, stream, streams.ProducerConfig{Name: "outbox", Exclusive: true})
	if err != nil {
		return err
	}

	for {
		moved, err := moveBatch(ctx, db, producer)
		if err != nil {
			return err
		}
		if moved == 0 {
			time.Sleep(100 * time.Millisecond)
		}
	}
}

func moveBatch(ctx context.Context, db *pgx.Conn, producer *streams.Producer) (moved int, err error) {
	if _, err := db.Exec(ctx, numberRows); err != nil {
		return 0, err
	}
	rows, _ := db.Query(ctx, selectNumbered) // CollectRows reports its error
	batch, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (m streams.Message, err error) {
		err = row.Scan(&m.Sequence, &m.Body)
		return m, err
	})
	if err != nil || len(batch) == 0 {
		return 0, err
	}
	if err := producer.Publish(ctx, batch...); err != nil {
		return 0, err
	}
	// Killed here, the relay publishes the same numbers again, and they are skipped.
	_, err = db.Exec(ctx, deleteStored, batch[len(batch)-1].Sequence)
	return len(batch), err
}
