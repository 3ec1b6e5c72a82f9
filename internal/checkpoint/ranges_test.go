package checkpoint

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel/runnel/internal/scan"
	"github.com/runnel/runnel/offsets"
	"github.com/runnel/runnel/transport"
)

func TestAheadIsAStoredFormat(t *testing.T) {
	place, ranges := id{40, 0}, Ranges{{id{41, 0}, id{43, 2}}, {id{43, 5}, id{50, 0}}}
	const stored = "oQEFCgIMHQ"
	assert.Equal(t, stored, ranges.encode(place))
	assert.Equal(t, ranges, decodeRanges(place, stored))
	assert.Empty(t, decodeRanges(id{7, 0}, stored), "the checkpoint was moved by hand")
	assert.Empty(t, decodeRanges(place, stored[:len(stored)-2]))
}

func FuzzDecodeRanges(f *testing.F) {
	f.Add(uint64(40), "oQEFCgIMHQ")
	f.Fuzz(func(t *testing.T, offset uint64, text string) {
		at := id{offset, 0}
		for _, r := range decodeRanges(at, text) {
			require.True(t, at.compare(r.first) <= 0 && r.first.compare(r.end) <= 0)
			at = r.end
		}
	})
}

// Whatever order messages are handled in, through any restarts, each is delivered until it
// is handled and never after.
func TestACheckpointKnowsExactlyWhatIsHandled(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var (
			messages []transport.Message
			places   []Place
		)
		for offset := uint64(0); offset < 30; offset += 1 + random.Uint64N(2) {
			stored := Bundle{Mark: scan.Mark{Next: offset + 1, Fingerprint: 1 << 63}, Count: 1 + random.IntN(3)}
			for index := range stored.Count {
				messages, places = append(messages, transport.Message{Offset: offset, Index: index}), append(places, stored.After(index))
			}
		}
		handled := make([]bool, len(messages))
		for stored, left := (offsets.Checkpoint{}), len(messages); left > 0; {
			var (
				p       Progress
				pending []int
				fetched = Fetched{Incomplete: 99}
			)
			p.Reset(stored, false)
			for i := range messages {
				due := PlaceOf(stored).before(places[i]) && !p.Ahead().Has(&messages[i])
				require.Equal(t, !handled[i], due, "seed %d, message %d", seed, i)
				if due && (len(pending) == 0 || i < pending[0]+12) {
					pending, fetched.Places, fetched.After = append(pending, i), append(fetched.Places, places[i]), places[i]
				}
			}
			p.Extend(fetched)
			for _, number := range random.Perm(len(pending))[:random.IntN(len(pending)+1)] {
				p.MarkDone(number)
				handled[pending[number]], left = true, left-1
			}
			if random.IntN(2) == 0 {
				p.KeepUnhandled()
			}
			stored = p.checkpoint(Place{}, true)
		}
	}
}
