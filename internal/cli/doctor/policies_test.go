package doctor

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestHarmfulPolicies(t *testing.T) {
	blanket := func(pattern, definition string) policy {
		p := policy{Name: "p", Pattern: pattern, ApplyTo: "all"}
		require.NoError(t, json.Unmarshal([]byte(definition), &p.Definition))
		return p
	}
	const age = `{"max-age":"1D"}`
	shield, forLocks := blanket(`^runnel\.`, `{"queue-leader-locator":"client-local"}`), blanket(".*", age)
	shield.Priority, forLocks.ApplyTo = 1, lockType
	for _, c := range []struct {
		want     string
		policies []policy
	}{
		{"max-age can erase", []policy{blanket(".*", age)}},
		{"max-age can erase", []policy{blanket("orders", age)}},
		{"max-age can erase", []policy{blanket(`^(?!amq\.).*`, age)}},
		{"max-age can erase.*true", []policy{blanket(`.*(?<!x)`, age)}},
		{"max-length-bytes can erase", []policy{blanket(".*", `{"max-length-bytes":1000}`)}},
		{"message-ttl.*dead-letter", []policy{blanket(".*", `{"message-ttl":5000,"dead-letter-exchange":"x"}`)}},
		{"consumer-timeout", []policy{blanket(".*", `{"consumer-timeout":5000}`)}},
		{"", []policy{blanket("^orders", age)}},
		{"", []policy{blanket(`^(?!amq\.|runnel\.)`, age)}},
		{"", []policy{blanket(".*", age), shield}},
		{"", []policy{forLocks}},
		{"", []policy{blanket(".*", `{"max-age":"1D","message-ttl":5000}`)}}, // it suits neither type
		{"", []policy{blanket(".*", `{"max-length-bytes":1e9,"max-length":1000,"delivery-limit":-1,"dead-letter-exchange":"x"}`)}},
	} {
		found := harmful(c.policies, sampleNames("orders"))
		if c.want == "" {
			assert.Empty(t, found, c.policies)
		} else if assert.Len(t, found, 1, c.policies) {
			assert.Regexp(t, c.want, fmt.Sprint(found[0].harms, found[0].unsure))
		}
	}
}
