package keyed

import (
	"container/heap"
	"slices"

	"github.com/runnel/runnel/internal/portable"
	"github.com/runnel/runnel/transport"
)

// About what a message and one of its headers take in memory, beside their content.
const (
	messageOverhead = 384
	headerOverhead  = 80
)

// Size returns about how much memory a message takes.
func Size(m *transport.Message) int {
	size := messageOverhead + len(m.Body)
	for key, value := range m.Headers {
		size += headerOverhead + portable.Size(key, value)
	}
	return size
}

type task struct {
	message       *transport.Message
	key           string // a copy, as the handler may change the message
	number, bytes int
	next          *task // with the same key
	// released is set once the handler has succeeded, so that next may start.
	released, finished bool

	slot Slot
	rest Rest
	err  error
}

// window holds the messages from the first unfinished one on.
type window struct {
	tasks             []*task
	added             int
	bytes, unfinished int
	restBytes         int // of the tasks that are released and not finished
	ready             readyTasks
	lastOfKey         map[string]*task // for the keys that have an unreleased task
}

// add counts what was unpacked for the messages, if that is more than they show.
func (w *window) add(messages []transport.Message, expanded int) {
	if w.lastOfKey == nil {
		w.lastOfKey = map[string]*task{}
	}
	tasks := make([]task, len(messages))
	for i := range messages {
		m, t := &messages[i], &tasks[i]
		*t = task{message: m, key: m.Key, number: w.added, bytes: Size(m)}
		if expanded -= t.bytes; i == len(messages)-1 {
			t.bytes += max(expanded, 0)
		}
		w.tasks = append(w.tasks, t)
		w.added, w.bytes, w.unfinished = w.added+1, w.bytes+t.bytes, w.unfinished+1
		if last := w.lastOfKey[t.key]; last != nil {
			last.next = t
		} else {
			heap.Push(&w.ready, t)
		}
		if t.key != "" {
			w.lastOfKey[t.key] = t
		}
	}
}

// takeReady returns the oldest message that may start, since that frees the window soonest.
func (w *window) takeReady() *task { return heap.Pop(&w.ready).(*task) }

func (w *window) release(t *task) {
	t.released, w.restBytes = true, w.restBytes+t.rest.Bytes
	if t.next != nil {
		heap.Push(&w.ready, t.next)
	} else {
		delete(w.lastOfKey, t.key)
	}
}

func (w *window) finish(t *task) {
	w.restBytes -= t.rest.Bytes
	t.finished, t.rest = true, Rest{}
	w.unfinished--
	for len(w.tasks) > 0 && w.tasks[0].finished {
		w.bytes -= w.tasks[0].bytes
		w.tasks[0], w.tasks = nil, w.tasks[1:]
	}
}

// first returns the first unfinished task, or nil.
func (w *window) first() *task {
	if len(w.tasks) == 0 {
		return nil
	}
	return w.tasks[0]
}

// lastFinished returns the highest number that is finished after an unfinished one, or -1.
func (w *window) lastFinished() int {
	for _, t := range slices.Backward(w.tasks) {
		if t.finished {
			return t.number
		}
	}
	return -1
}

func (w *window) unfinishedMessages() (messages []*transport.Message) {
	for _, t := range w.tasks {
		if !t.finished {
			messages = append(messages, t.message)
		}
	}
	return messages
}

type readyTasks []*task

func (r readyTasks) Len() int           { return len(r) }
func (r readyTasks) Less(i, j int) bool { return r[i].number < r[j].number }
func (r readyTasks) Swap(i, j int)      { r[i], r[j] = r[j], r[i] }
func (r *readyTasks) Push(t any)        { *r = append(*r, t.(*task)) }

func (r *readyTasks) Pop() any {
	last := len(*r) - 1
	t := (*r)[last]
	(*r)[last], *r = nil, (*r)[:last]
	return t
}
