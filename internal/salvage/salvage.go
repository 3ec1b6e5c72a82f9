// Package salvage repairs another client's message, so that a producer accepts it.
package salvage

import (
	"errors"
	"strings"
	"time"

	"github.com/runnel/runnel/transport"
)

// Properties strips "urn:uuid:", and empties any other property that a producer
// would refuse. It returns how many it changed, and leaves headers and body alone.
func Properties(m *transport.Message) (changed int) {
	for ; ; changed++ {
		properties := *m
		properties.Body, properties.Headers = nil, nil
		var refused *transport.MessageError
		if !errors.As(properties.Validate(), &refused) {
			return changed
		}
		text := map[string]*string{
			"Key": &m.Key, "Filter": &m.Filter, "ID": &m.ID, "CorrelationID": &m.CorrelationID,
			"ContentType": &m.ContentType, "ContentEncoding": &m.ContentEncoding, "Type": &m.Type, "AppID": &m.AppID,
		}[refused.Field]
		switch {
		case refused.Field == "Time":
			m.Time = time.Time{}
		case text == nil:
			return changed
		case strings.HasPrefix(*text, uuidPrefix):
			*text = (*text)[len(uuidPrefix):]
		default:
			*text = ""
		}
	}
}

const uuidPrefix = "urn:uuid:"
