package transport

// Wrapper is a Transport around another, such as one that logs or counts calls.
// Embedding a Transport hides its optional interfaces, and with them groups and
// deduplication. Unwrap keeps them in reach:
//
//	type counting struct{ transport.Transport }
//
//	func (c counting) Unwrap() transport.Transport { return c.Transport }
//
// Calls of an optional interface go straight to the inner Transport, unless the
// wrapper implements that interface itself.
type Wrapper interface {
	Transport
	Unwrap() Transport
}

// Find returns the outermost of t and the transports that it wraps which
// implements the optional interface T.
func Find[T any](t Transport) (T, bool) {
	for {
		found, ok := t.(T)
		wrapper, wraps := t.(Wrapper)
		if ok || !wraps {
			return found, ok
		}
		t = wrapper.Unwrap()
	}
}
