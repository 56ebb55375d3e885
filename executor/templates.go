package executor

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/hotpin/hotpin/executor/cpu"
	"github.com/hotpin/hotpin/executor/worker"
	pb "github.com/hotpin/hotpin/messages"
)

// Templates of functions that have no replica here are kept for a quick wake, within these bounds.
const (
	idleTemplates      = 16
	idleTemplateTime   = 10 * time.Minute
	idleTemplateMemory = 0.1 // Of the node's.
)

// templates has at most one for each working folder of a deploy.
type templates struct {
	running sync.WaitGroup

	mu  sync.Mutex
	all []*template // The last to be released is first.
}

type template struct {
	function *pb.Function
	dir      string // The working folder, which its forks inherit.
	end      func()
	ended    chan struct{} // Closed once it has released its files.
	users    int
	released time.Time
	deleted  bool // Its function is, so it goes with its last replica.

	imported chan struct{} // Closed once the fields below are set.
	process  *worker.Template
	memory   uint64
	// How long it waited for its turn to start, and then took.
	waited, took time.Duration
}

// mayFork reports whether a replica loses nothing by being forked. A template has no
// GPU, pools of one thread, a shared replica's priority, and memory that no limit counts.
func (r *replica) mayFork() bool {
	threads := r.function.Options.GetEnv()["OMP_NUM_THREADS"]
	return !r.function.Program && r.grant.ThreadKind() == pb.CPU && r.tenant.Size == 0 && r.tenant.Memory == 0 && (threads == "" || threads == "1")
}

// useTemplate returns the template of a replica's function in a working folder, which may have only just been started.
func (e *executor) useTemplate(r *replica, dir string) (t *template, release func()) {
	ts := &e.templates
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if i := slices.IndexFunc(ts.all, func(t *template) bool { return t.function.DeployId == r.function.DeployId && t.dir == dir }); i >= 0 {
		t = ts.all[i]
	} else {
		ctx, end := context.WithCancel(context.Background())
		t = &template{function: r.function, dir: dir, end: end, ended: make(chan struct{}), imported: make(chan struct{})}
		ts.all = append(ts.all, t)
		ts.running.Go(func() { e.runTemplate(ctx, t, r) })
	}
	t.users++
	return t, func() {
		ts.mu.Lock()
		defer ts.mu.Unlock()
		t.users, t.released = t.users-1, time.Now()
		slices.SortStableFunc(ts.all, func(a, b *template) int { return b.released.Compare(a.released) })
		ts.trim(e.Share.Memory)
	}
}

// runTemplate holds a template's process, and the files that it uses, until ctx ends. It is like its first replica.
func (e *executor) runTemplate(ctx context.Context, t *template, first *replica) {
	defer close(t.ended)
	imported := sync.OnceFunc(func() { close(t.imported) })
	defer imported() // With no process, so that replicas are spawned, and meet any fault themselves.
	tenant := e.steward.NewAllocation(cpu.Request{ID: first.tenant.ID + "-template"})
	defer tenant.Leave()
	l, release, err := first.prepare(ctx)
	if err != nil {
		return
	}
	defer release()
	loading, loaded := context.WithCancel(ctx)
	defer loaded()
	began := time.Now()
	var process *worker.Template
	t.waited, err = e.starts.start(loading, func() (_ worker.Process, err error) {
		if err = tenant.Arrive(loading); err == nil {
			process, err = worker.StartTemplate(e.children, l.spec(tenant))
		}
		if err != nil {
			return worker.Process{}, err
		}
		return process.Process, nil
	})
	if err != nil {
		return
	}
	defer e.killOrphans(ctx)
	defer process.Close()
	if err := process.AwaitImports(ctx); err != nil {
		return
	}
	loaded()
	t.process, t.took = process, time.Since(began)-t.waited
	_, t.memory, _ = process.Usage()
	imported()
	select {
	case <-ctx.Done():
	case <-process.Done():
		if process.Forks() { // So that the next replica starts another.
			e.templates.drop(func(other *template) bool { return other == t })
		}
	}
}

// await returns nil if replicas are to be spawned.
func (t *template) await(ctx context.Context) (*worker.Template, error) {
	select {
	case <-t.imported:
		return t.process, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (t *template) hasImported() bool {
	select {
	case <-t.imported:
		return true
	default:
		return false
	}
}

// endIdle ends the templates that no replica uses, and waits until they have released their files.
func (ts *templates) endIdle() {
	var ending []*template
	ts.drop(func(t *template) bool {
		idle := t.users == 0 && t.hasImported() // One that has not may be the caller.
		if idle {
			ending = append(ending, t)
		}
		return idle
	})
	for _, t := range ending {
		<-t.ended
	}
}

// disown has the next sweep end the templates of a function that has been deleted.
func (ts *templates) disown(function string) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	for _, t := range ts.all {
		t.deleted = t.deleted || t.function.Name == function
	}
}

// sweep ends the templates that have been idle for too long.
func (ts *templates) sweep(memory int64) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.trim(memory)
}

func (ts *templates) trim(memory int64) {
	names := map[string]bool{}
	for _, t := range ts.all {
		names[t.function.Name] = names[t.function.Name] || t.users > 0
	}
	count, room := 0, idleTemplateMemory*float64(memory)
	ts.dropLocked(func(t *template) bool {
		if t.users > 0 {
			return false
		}
		if !t.hasImported() {
			return true // Its replicas gave up waiting.
		}
		if t.deleted || names[t.function.Name] || count == idleTemplates || float64(t.memory) > room || time.Since(t.released) > idleTemplateTime {
			return true
		}
		names[t.function.Name], count, room = true, count+1, room-float64(t.memory)
		return false
	})
}

func (ts *templates) drop(unwanted func(*template) bool) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.dropLocked(unwanted)
}

func (ts *templates) dropLocked(unwanted func(*template) bool) {
	ts.all = slices.DeleteFunc(ts.all, func(t *template) bool {
		ends := unwanted(t)
		if ends {
			t.end()
		}
		return ends
	})
}

// close follows the end of the last replica.
func (ts *templates) close() {
	ts.drop(func(*template) bool { return true })
	ts.running.Wait()
}
