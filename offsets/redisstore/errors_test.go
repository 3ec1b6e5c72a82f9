package redisstore

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/runnel/runnel/transport"
)

type reply string

func (r reply) Error() string { return string(r) }
func (reply) RedisError()     {}

// The integration tests run on a later Redis, which passes a command's error on as it is.
func TestFailuresInsideAScriptOfRedis6(t *testing.T) {
	const script = "ERR Error running script (call to f_5f3c): @user_script:4: "
	for cause, passing := range map[string]bool{
		"@user_script: 4: -READONLY You can't write against a read only replica.":              true,
		"@user_script: 2: Lua script attempted to access a non local key in a cluster node":    true,
		"@user_script: 2: Lua script attempted to execute a command while the cluster is down": true,
		"@user_script: 4: The user executing the script can't run this command or subcommand":  false,
		"@user_script: 4: -OOM command not allowed when used memory > 'maxmemory'.":            false,
	} {
		err := describe(t.Context(), "save", "READONLY", reply(script+cause))
		assert.Equal(t, passing, errors.Is(err, transport.ErrUnavailable), cause)
	}
}
