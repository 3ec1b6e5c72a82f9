package doctor

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/runnel/runnel/internal/cli/management"
	"github.com/runnel/runnel/internal/sidename"
)

const (
	policiesStep = "policies"
	// The words of a policy's apply-to for the two types of queue that Runnel creates.
	streamType = "streams"
	lockType   = "quorum_queues"
)

type policy struct {
	Name       string         `json:"name"`
	Pattern    string         `json:"pattern"`
	ApplyTo    string         `json:"apply-to"`
	Priority   float64        `json:"priority"`
	Definition map[string]any `json:"definition"`
}

// foreignKeys are those that keep the broker from applying a policy to a type at all.
var foreignKeys = map[string][]string{
	streamType: {
		"expires", "message-ttl", "dead-letter-exchange", "dead-letter-routing-key", "dead-letter-strategy", "max-length",
		"max-in-memory-length", "max-in-memory-bytes", "overflow", "delivery-limit", "target-group-size", "queue-mode",
		"queue-master-locator", "ha-mode",
	},
	lockType: {"max-age", "stream-max-segment-size-bytes", "initial-cluster-size", "queue-mode", "queue-master-locator", "ha-mode"},
}

// A hazard is a key that harms one type, if its value is not a number or is below the limit.
type hazard struct {
	queueType, key string
	below          float64 // 0 is no limit
	harm           string
}

const (
	erases      = "can erase a checkpoint or a sequence"
	losesToken  = "can remove the token of an AMQP lock, which delays a takeover"
	federates   = "links the AMQP locks to another broker's"
	sideStreams = 200_000 // the size limit that they are declared with
)

var hazards = []hazard{
	{streamType, "max-age", 0, erases},
	{streamType, "max-length-bytes", sideStreams, erases},
	{streamType, "stream-max-segment-size-bytes", 0, erases},
	{lockType, "message-ttl", 0, losesToken},
	{lockType, "max-length", 1, losesToken},
	{lockType, "delivery-limit", 10, losesToken},
	{lockType, "consumer-timeout", 60_000, "can take an AMQP lock from its holder"},
	{lockType, "federation-upstream", 0, federates},
	{lockType, "federation-upstream-set", 0, federates},
}

// checkPolicies only warns, as nothing has failed yet.
func (e *diagnosis) checkPolicies(ctx context.Context) {
	if e.Management == nil {
		e.note(policiesStep, Skipped, "give --management-url to check them", "")
		return
	}
	ctx, cancel := e.limited(ctx)
	defer cancel()
	names, err := e.ownNames(ctx)
	steps := len(e.report.Steps)
	for _, kind := range []string{"policies", "operator-policies"} {
		var policies []policy
		if err == nil {
			err = e.Management.Get(ctx, management.Request{Kind: kind, VirtualHost: e.endpoint.VirtualHost, Tag: "policymaker"}, &policies)
		}
		for _, finding := range harmful(policies, names) {
			e.notePolicy(finding, kind == "operator-policies")
		}
	}
	if err != nil {
		e.note(policiesStep, Warning, "not checked: "+err.Error(), "")
	} else if len(e.report.Steps) == steps {
		e.pass(policiesStep, "none harms the runnel.* streams and queues")
	}
}

func (e *diagnosis) notePolicy(f finding, operator bool) {
	label, remedy := "policy", fmt.Sprintf("let a harmless policy win over it: rabbitmqctl set_policy -p %s --priority %.0f --apply-to queues "+
		`runnel '^runnel\.' '{"queue-leader-locator":"client-local"}'`, shellWord(e.endpoint.VirtualHost), f.Priority+1)
	if operator {
		label, remedy = "operator policy", `change its pattern so that it leaves out runnel.*, as ^(?!runnel\.) does`
	}
	verb := "applies"
	if f.unsure {
		verb = "may apply"
	}
	e.note(policiesStep, Warning, fmt.Sprintf("the %s %q %s to runnel.*: %s", label, f.Name, verb, strings.Join(f.harms, "; ")), remedy)
}

// ownNames returns, by type, names such as Runnel would create, and some that it has.
func (e *diagnosis) ownNames(ctx context.Context) (map[string][]string, error) {
	names := sampleNames(cmp.Or(e.Stream, "stream"))
	var page struct {
		Items []struct{ Name, Type string }
	}
	err := e.Management.Get(ctx, management.Request{Kind: "queues", VirtualHost: e.endpoint.VirtualHost, Tag: "policymaker", Query: url.Values{
		"name": {`^runnel\.(checkpoint|sequence|reader-lock|producer-lock)\.`}, "use_regex": {"true"},
		"page": {"1"}, "page_size": {"500"}, "columns": {"name,type"}, "disable_stats": {"true"},
	}}, &page)
	for _, queue := range page.Items {
		queueType := lockType
		if queue.Type == "stream" {
			queueType = streamType
		}
		names[queueType] = append(names[queueType], queue.Name)
	}
	return names, err
}

func sampleNames(stream string) map[string][]string {
	return map[string][]string{
		streamType: {sidename.For("checkpoint", stream, "name"), sidename.For("sequence", stream, "name")},
		lockType:   {sidename.For("reader-lock", stream, "name"), sidename.For("producer-lock", stream, "name")},
	}
}

type finding struct {
	policy
	harms  []string
	unsure bool // of the pattern
}

// harmful returns the policies that do harm to one of the names. Of those that match a
// name, the broker applies only one with the highest priority.
func harmful(policies []policy, names map[string][]string) (findings []finding) {
	type target struct{ queueType, name string }
	slices.SortStableFunc(policies, func(a, b policy) int { return cmp.Compare(b.Priority, a.Priority) })
	taken := map[target]float64{} // with the priority that has it
	for _, p := range policies {
		matches, sure := compilePattern(p.Pattern)
		f := finding{policy: p, unsure: !sure}
		for _, queueType := range []string{streamType, lockType} {
			applies := false
			for _, name := range names[queueType] {
				priority, isTaken := taken[target{queueType, name}]
				if isTaken && priority > p.Priority || !p.suits(queueType) || !matches(name) {
					continue
				}
				applies = true
				if sure {
					taken[target{queueType, name}] = p.Priority
				}
			}
			if applies {
				f.harms = append(f.harms, p.harms(queueType)...)
			}
		}
		if f.harms != nil {
			findings = append(findings, f)
		}
	}
	return findings
}

func (p policy) suits(queueType string) bool {
	return slices.Contains([]string{"all", "queues", queueType}, p.ApplyTo) &&
		!slices.ContainsFunc(foreignKeys[queueType], func(key string) bool { return p.Definition[key] != nil })
}

func (p policy) harms(queueType string) (harms []string) {
	for _, h := range hazards {
		value := p.Definition[h.key]
		number, _ := value.(float64)
		if h.queueType != queueType || value == nil || h.below > 0 && (number < 0 || number >= h.below) {
			continue
		}
		text := h.key + " " + h.harm
		if h.harm == losesToken && p.Definition["dead-letter-exchange"] != nil {
			text += ", and sends it to the dead-letter exchange"
		}
		harms = append(harms, text)
	}
	return harms
}

var exclusion = regexp.MustCompile(`^\^\(\?!((?:[^()\\]|\\.|\([^()]*\))*)\)([^|]*)$`)

// compilePattern also knows the usual ^(?!…), which Go's syntax lacks. Any other pattern
// that it cannot read is taken to match.
func compilePattern(pattern string) (matches func(string) bool, sure bool) {
	excludes := func(string) bool { return false }
	if parts := exclusion.FindStringSubmatch(pattern); parts != nil {
		if excluded, err := regexp.Compile("^(?:" + parts[1] + ")"); err == nil {
			excludes, pattern = excluded.MatchString, "^"+parts[2]
		}
	}
	wanted, err := regexp.Compile(pattern)
	return func(name string) bool { return !excludes(name) && (err != nil || wanted.MatchString(name)) }, err == nil
}
