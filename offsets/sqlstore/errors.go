package sqlstore

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/transport"
)

// SQLSTATE codes, under PostgreSQL's names for them.
const (
	connectionExceptionClass = "08"
	uniqueViolation          = "23505"
	readOnlyTransaction      = "25006"
	idleInTransactionTimeout = "25P03"
	transactionTimeout       = "25P04"
	invalidAuthorization     = "28000"
	invalidPassword          = "28P01"
	invalidCatalogName       = "3D000"
	invalidSchemaName        = "3F000"
	serializationFailure     = "40001"
	completionUnknown        = "40003"
	deadlockDetected         = "40P01"
	insufficientPrivilege    = "42501"
	undefinedColumn          = "42703"
	duplicateObject          = "42710"
	undefinedTable           = "42P01"
	duplicateTable           = "42P07"
	invalidColumnReference   = "42P10"
	tooManyConnections       = "53300"
	lockNotAvailable         = "55P03"
	queryCanceled            = "57014"
	adminShutdown            = "57P01"
	crashShutdown            = "57P02"
	cannotConnectNow         = "57P03"
	idleSessionTimeout       = "57P05"
)

var errNotPrimary = errors.New("the server cannot write, as in a failover; if that lasts, connect to the primary")

// classify marks a failure that passes with time, or adds its remedy.
func classify(ctx context.Context, err error) error {
	switch {
	case errors.Is(err, offsets.ErrFenced), errors.Is(err, offsets.ErrBadRecord):
		return err
	case ctx.Err() != nil:
		return ctx.Err()
	case quotesDataSource(err):
		return fmt.Errorf("%w: the driver cannot parse its connection string; check the one given to sql.Open", transport.ErrInvalidConfig)
	case errors.Is(err, errNotPrimary), passes(err):
		return fmt.Errorf("%w: %w", transport.ErrUnavailable, err)
	}
	if advice := remedy(sqlState(err)); advice != "" {
		return fmt.Errorf("%w; %s", err, advice)
	}
	return err
}

// quotesDataSource recognises how lib/pq and pgx refuse a connection string.
// They do so at first use, and may quote the password.
func quotesDataSource(err error) bool {
	if parse, ok := errors.AsType[*url.Error](err); ok && parse.Op == "parse" {
		return true
	}
	return strings.HasPrefix(err.Error(), "cannot parse `")
}

// sqlState returns the server's code for err, or "".
func sqlState(err error) string {
	var coded interface{ SQLState() string }
	if errors.As(err, &coded) {
		return coded.SQLState()
	}
	return ""
}

func passes(err error) bool {
	switch state := sqlState(err); state {
	case "":
		return connectionFailed(err) || foundNoPrimary(err)
	case adminShutdown, crashShutdown, cannotConnectNow, tooManyConnections, serializationFailure, deadlockDetected,
		completionUnknown, lockNotAvailable, queryCanceled, idleInTransactionTimeout, transactionTimeout, idleSessionTimeout:
		return true
	default:
		return strings.HasPrefix(state, connectionExceptionClass)
	}
}

// foundNoPrimary recognises how pgx and lib/pq refuse a server for target_session_attrs.
func foundNoPrimary(err error) bool {
	return slices.ContainsFunc([]string{"read only connection", "server is in standby mode", "session is read-only", "server is in hot standby mode"},
		func(text string) bool { return strings.Contains(err.Error(), text) })
}

func connectionFailed(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		// The others are TLS alerts.
		return op.Op != "remote error" && op.Op != "local error"
	}
	if network, ok := errors.AsType[net.Error](err); ok && network.Timeout() {
		return true
	}
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return true
	}
	// This is how pgx marks a connection that closed under a transaction.
	var unsent interface{ SafeToRetry() bool }
	return errors.As(err, &unsent) && unsent.SafeToRetry() ||
		errors.Is(err, driver.ErrBadConn) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

func remedy(state string) string {
	switch state {
	case undefinedTable:
		return "call CreateTable first, or correct Config.Table"
	case invalidSchemaName:
		return "create the schema, or correct Config.Table"
	case undefinedColumn, invalidColumnReference:
		return "the table is not a checkpoint table, so choose another Config.Table"
	case invalidAuthorization, invalidPassword:
		return "check the user name and password in the connection string"
	case invalidCatalogName:
		return "check the database name in the connection string"
	case insufficientPrivilege:
		return "grant SELECT, INSERT, UPDATE and DELETE on the table, and CREATE on its schema for CreateTable"
	case readOnlyTransaction:
		return "use a transaction that can write, on the primary server"
	}
	return ""
}
