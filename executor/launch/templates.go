package launch

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hotpin/hotpin/executor/worker"
	pb "github.com/hotpin/hotpin/messages"
)

// A template that no replica uses is idle. Idle templates are kept for a quick wake from zero, within these bounds.
const (
	maxIdleTemplates    = 16
	idleTemplateTimeout = 10 * time.Minute
	maxIdleMemory       = 0.1 // A fraction of the node's memory.
)

// templatePool decides which templates run. It has at most one for each working folder of a deploy, and each set of values of its secrets.
type templatePool struct {
	nodeMemory int64
	running    sync.WaitGroup

	mu  sync.Mutex  // Guards all, and each template's users, releasedAt and obsolete.
	all []*template // The most recently released is first.
}

// template is a process that has imported a function's libraries, or is about to.
type template struct {
	function *pb.Function
	dir      string // The working folder, which its forks inherit.
	end      func()
	ended    chan struct{} // Closed once it has released its files.
	imported chan struct{} // Closed once imports is set.
	imports  imports

	users      int
	releasedAt time.Time
	// obsolete is true once its function has been deleted, or one of its secrets has changed.
	obsolete bool
}

// imports is the outcome of a template's start.
type imports struct {
	// process is nil if the start failed. Replicas are then spawned, and meet and report the fault themselves.
	process *worker.Template
	memory  uint64
	// waited is the wait for a start slot, and took is the time after that.
	waited, took time.Duration
}

// runFunc holds a template's process until ctx ends. It calls died if the process exits and should be replaced.
type runFunc func(ctx context.Context, imported func(imports), died func())

// use returns the template of a function in a working folder, and starts one with run if there is none.
func (p *templatePool) use(f *pb.Function, dir string, run runFunc) (t *template, release func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	suits := func(t *template) bool {
		return t.function.DeployId == f.DeployId && t.dir == dir && maps.Equal(t.function.Options.GetEnv(), f.Options.GetEnv())
	}
	if i := slices.IndexFunc(p.all, suits); i >= 0 {
		t = p.all[i]
	} else {
		t = p.start(f, dir, run)
		p.all = append(p.all, t)
	}
	t.users++
	return t, func() {
		defer p.sweep()
		p.mu.Lock()
		defer p.mu.Unlock()
		t.users, t.releasedAt = t.users-1, time.Now()
		slices.SortStableFunc(p.all, func(a, b *template) int { return b.releasedAt.Compare(a.releasedAt) })
	}
}

func (p *templatePool) start(f *pb.Function, dir string, run runFunc) *template {
	ctx, end := context.WithCancel(context.Background())
	t := &template{function: f, dir: dir, end: end, ended: make(chan struct{}), imported: make(chan struct{})}
	imported := func(outcome imports) {
		if !t.hasImported() {
			t.imports = outcome
			close(t.imported)
		}
	}
	p.running.Go(func() {
		defer close(t.ended)
		defer imported(imports{})
		run(ctx, imported, func() { p.drop(func(other *template) bool { return other == t }) })
	})
	return t
}

// await waits for the imports. It returns no process if the replica must be spawned.
func (t *template) await(ctx context.Context) (process *worker.Template, timing Timing, err error) {
	asked := time.Now()
	select {
	case <-t.imported:
	case <-ctx.Done():
		return nil, timing, context.Cause(ctx)
	}
	process, timing.Waited = t.imports.process, min(t.imports.waited, time.Since(asked))
	if process != nil && process.Forks() {
		timing.Saved = max(0, t.imports.took-time.Since(asked))
	}
	return process, timing, nil
}

func (t *template) hasImported() bool {
	select {
	case <-t.imported:
		return true
	default:
		return false
	}
}

// endIdle ends the idle templates, and waits until they have released their files.
func (p *templatePool) endIdle() {
	var ending []*template
	p.drop(func(t *template) bool {
		idle := t.users == 0 && t.hasImported() // A template that is still starting may be the caller.
		if idle {
			ending = append(ending, t)
		}
		return idle
	})
	for _, t := range ending {
		<-t.ended
	}
}

func (p *templatePool) markObsolete(match func(*pb.Function) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, t := range p.all {
		t.obsolete = t.obsolete || match(t.function)
	}
}

// sweep ends the idle templates that exceed the bounds, or whose function has a template in use or a more recent one.
func (p *templatePool) sweep() {
	p.mu.Lock()
	defer p.mu.Unlock()
	hasTemplate := map[string]bool{}
	for _, t := range p.all {
		hasTemplate[t.function.Name] = hasTemplate[t.function.Name] || t.users > 0
	}
	kept, freeMemory := 0, maxIdleMemory*float64(p.nodeMemory)
	p.dropLocked(func(t *template) bool {
		if t.users > 0 {
			return false
		}
		if !t.hasImported() {
			return true // Its replicas gave up waiting.
		}
		memory := float64(t.imports.memory)
		if t.obsolete || hasTemplate[t.function.Name] || kept == maxIdleTemplates || memory > freeMemory || time.Since(t.releasedAt) > idleTemplateTimeout {
			return true
		}
		hasTemplate[t.function.Name], kept, freeMemory = true, kept+1, freeMemory-memory
		return false
	})
}

func (p *templatePool) drop(unwanted func(*template) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dropLocked(unwanted)
}

func (p *templatePool) dropLocked(unwanted func(*template) bool) {
	p.all = slices.DeleteFunc(p.all, func(t *template) bool {
		ends := unwanted(t)
		if ends {
			t.end()
		}
		return ends
	})
}

func (p *templatePool) close() {
	p.drop(func(*template) bool { return true })
	p.running.Wait()
}
