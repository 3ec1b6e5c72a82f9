package exporter

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/runnel/runnel/internal/retention"
)

const (
	// defaultSegmentBytes is the broker's, which the API does not report.
	defaultSegmentBytes = 500_000_000
	maxAnswerBytes      = 1 << 20
)

// management reads RabbitMQ's HTTP API. The login is kept apart from the URL,
// which errors quote.
type management struct {
	root   string
	login  *url.Userinfo
	vhost  string
	client http.Client
}

func newManagement(raw, vhost string) (*management, error) {
	// In a malformed URL any part may be the password, so none is quoted.
	u, err := url.Parse(raw)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" ||
		strings.ContainsAny(raw, "?#") || strings.Contains(u.Path, "@") {
		return nil, invalid("the management URL must be http(s)://user:password@host:port, with special characters percent-encoded")
	}
	m := &management{login: u.User, vhost: vhost}
	if m.login == nil {
		m.login = url.UserPassword("guest", "guest")
	}
	u.User = nil
	m.root = strings.TrimSuffix(strings.TrimRight(u.String(), "/"), "/api")
	m.client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return m, nil
}

// queue is what the API says of one stream. The counts are missing until the
// broker's first round of statistics, and if it collects none.
type queue struct {
	Type      string   `json:"type"`
	Segments  *float64 `json:"segments"`
	Consumers *float64 `json:"consumers"`
	// The broker may write an empty object as [].
	Arguments any `json:"arguments"`
	Policy    any `json:"effective_policy_definition"`
}

func (m *management) queue(ctx context.Context, name string) (q queue, err error) {
	address := m.root + "/api/queues/" + url.PathEscape(m.vhost) + "/" + url.PathEscape(name) +
		"?columns=type,segments,consumers,arguments,effective_policy_definition"
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return q, err
	}
	password, _ := m.login.Password()
	request.SetBasicAuth(m.login.Username(), password)
	response, err := m.client.Do(request)
	if err != nil {
		return q, err
	}
	defer response.Body.Close()
	switch status := response.StatusCode; status {
	case http.StatusOK:
	case http.StatusUnauthorized, http.StatusForbidden:
		return q, fmt.Errorf("%s refused the login; its user needs the tag monitoring and access to the vhost %q", m.root, m.vhost)
	case http.StatusNotFound:
		return q, fmt.Errorf("%s has no stream %q in the vhost %q; check --management-vhost", m.root, name, m.vhost)
	default:
		return q, fmt.Errorf("%s answered %d %s", m.root, status, http.StatusText(status))
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, maxAnswerBytes)).Decode(&q); err != nil {
		return q, fmt.Errorf("read the answer of %s: %w", m.root, err)
	}
	if q.Type != "stream" {
		return q, fmt.Errorf("%s does not describe %q in the vhost %q as a stream", m.root, name, m.vhost)
	}
	return q, nil
}

// report calls put for each value that the broker has.
func (q queue) report(put func(metric, float64)) {
	segmentBytes, set := q.setting("stream-max-segment-size-bytes").(float64)
	if set {
		put(segmentLimit, segmentBytes)
	} else {
		segmentBytes = defaultSegmentBytes
	}
	if q.Segments != nil {
		put(segments, *q.Segments)
		put(estimatedSize, max(*q.Segments-1, 0)*segmentBytes)
	}
	if q.Consumers != nil {
		put(consumers, *q.Consumers)
	}
	if limit, set := q.setting("max-length-bytes").(float64); set {
		put(sizeLimit, limit)
	}
	text, _ := q.setting("max-age").(string)
	if age, err := retention.ParseAge(text); err == nil && age > 0 {
		put(ageLimit, age.Seconds())
	}
}

// setting returns the value in force: on a stream, a policy beats an argument.
func (q queue) setting(name string) any {
	if policy, _ := q.Policy.(map[string]any); policy[name] != nil {
		return policy[name]
	}
	arguments, _ := q.Arguments.(map[string]any)
	return arguments["x-"+name]
}
