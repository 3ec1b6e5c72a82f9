package redisstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"regexp"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/transport"
)

// describe classifies a failure and says what failed. It returns nil for nil.
func describe(ctx context.Context, action, name string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, offsets.ErrFenced), errors.Is(err, offsets.ErrBadRecord):
	case ctx.Err() != nil:
		err = ctx.Err()
	case passes(err):
		err = fmt.Errorf("%w: %w", transport.ErrUnavailable, err)
	case replied(err, "NOAUTH", "WRONGPASS", "AUTH ", "invalid password"):
		err = fmt.Errorf("%w; check the Redis client's user name and password", err)
	case replied(err, "NOPERM", "ACL failure", "The user executing the script"):
		err = fmt.Errorf("%w; allow the Redis user GET, SET, DEL, EVAL and EVALSHA on this key", err)
	case replied(err, "WRONGTYPE"):
		err = fmt.Errorf("%w; something else uses this key, so choose another Config.Prefix", err)
	}
	return fmt.Errorf("redisstore: %s %q: %w", action, name, err)
}

// passes reports whether a later try may succeed with nothing put right.
func passes(err error) bool {
	if replied(err, "LOADING", "BUSY ", "READONLY", "MASTERDOWN", "CLUSTERDOWN", "TRYAGAIN", "NOREPLICAS",
		"MOVED", "ASK ", "REDIRECT", "max number of clients",
		// A script has its own words for MOVED and CLUSTERDOWN.
		"Lua script attempted to execute", "Lua script attempted to access a non local key",
		"Script attempted to execute", "Script attempted to access a key while", "Script attempted to access a non local key") {
		return true
	}
	if err.Error() == "redis: cluster has no nodes" { // it is not exported
		return true
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		// The others are TLS alerts.
		return op.Op != "remote error" && op.Op != "local error"
	}
	if _, ok := errors.AsType[net.Error](err); ok {
		return true
	}
	return slices.ContainsFunc(
		[]error{io.EOF, io.ErrUnexpectedEOF, redis.ErrPoolTimeout, redis.ErrPoolExhausted, redis.ErrClusterTopologyUnhealthy},
		func(target error) bool { return errors.Is(err, target) })
}

// wrapping is what comes before the cause in a reply. Up to Redis 6, that of a command
// in a script follows the script's name and line.
var wrapping = regexp.MustCompile(`^(ERR )?(Error running script \(call to \w+\): (@user_script: ?\d+: )*-?)?`)

func replied(err error, prefixes ...string) bool {
	reply, ok := errors.AsType[redis.Error](err)
	if !ok {
		return false
	}
	cause := wrapping.ReplaceAllString(reply.Error(), "")
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(cause, prefix) })
}
