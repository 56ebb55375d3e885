package messages

import (
	"slices"
	"strings"
	"time"

	"github.com/hotpin/hotpin/internal/base/limit"
	"github.com/hotpin/hotpin/internal/base/spelling"
)

// SplitTarget returns the parts of what a call, a job or a step names: "model", or "model/explain" for a method.
func SplitTarget(target string) (function, method string) {
	function, method, _ = strings.Cut(target, "/")
	return function, method
}

// JoinTarget is the inverse of [SplitTarget].
func JoinTarget(function, method string) string {
	if method == "" {
		return function
	}
	return function + "/" + method
}

// FunctionOf returns the function that a target names.
func FunctionOf(target string) string {
	function, _ := SplitTarget(target)
	return function
}

// MethodNumber is how a version's executor and worker know one of its methods. Methods are counted from 1, and 0 is the function itself.
type MethodNumber uint8

// FindMethod returns the number of a method, which is 0 if the name is empty.
func (f *Function) FindMethod(name string) (MethodNumber, *Error) {
	i := slices.IndexFunc(f.GetOptions().GetMethods(), func(m *Method) bool { return m.Name == name })
	if i < 0 && name != "" {
		return 0, f.NoMethod(name)
	}
	return MethodNumber(i + 1), nil
}

// NoMethod says that the function has no such method, and what it has instead. An empty name stands for a call of the function itself.
func (f *Function) NoMethod(name string) (failure *Error) {
	names := f.GetOptions().MethodNames()
	switch meant := spelling.Closest(name, names); {
	case names == nil:
		failure = Errorf(ErrNotFound, "%s has no method %.128q, nor any other; mark those of a Python class with @hotpin.method", f.Name, name)
	case name == "":
		failure = Errorf(ErrNotFound, "%s has no __call__; call one of its methods, as in %[1]s/%s, which are %s", f.Name, names[0], joinAbridged(names, ", "))
	case meant != "":
		failure = Errorf(ErrNotFound, "%s has no method %.128q; did you mean %q?", f.Name, name, meant)
	default:
		failure = Errorf(ErrNotFound, "%s has no method %.128q; its methods are %s", f.Name, name, joinAbridged(names, ", "))
	}
	failure.NoMethod = true
	return failure
}

// MethodNames returns the names of the function's methods, in the order of their numbers.
func (o *Options) MethodNames() (names []string) {
	for _, m := range o.GetMethods() {
		names = append(names, m.Name)
	}
	return names
}

// Batching returns the most calls of a method that run together, which is at least 1, and how long a call may wait for the others.
func (o *Options) Batching(method MethodNumber) (size int, wait time.Duration) {
	if method == 0 {
		return int(max(1, o.GetBatchSize())), o.GetBatchWait().AsDuration()
	}
	m := o.Methods[method-1]
	return int(max(1, m.BatchSize)), m.BatchWait.AsDuration()
}

// TotalBatchSize adds up the batch sizes of the function and of its methods. It is zero if none of them takes batches.
func (o *Options) TotalBatchSize() int {
	total := int(o.GetBatchSize())
	for _, m := range o.GetMethods() {
		total += int(m.BatchSize)
	}
	return total
}

func (o *Options) methodFaults() (all faults) {
	all.require(len(o.Methods) <= limit.Methods, "it has %d methods, over the limit of %d", len(o.Methods), limit.Methods)
	named := map[string]bool{}
	for _, m := range o.Methods {
		all.require(validName.MatchString(m.Name) && len(m.Name) <= limit.NameBytes, "the method name %.200q must be 1 to %d letters, digits or '_'", m.Name, limit.NameBytes)
		all.require(!named[m.Name], "two methods are named %s", m.Name)
		all.require(m.BatchWait.AsDuration() >= 0, "the batch_wait of its method %s must not be negative", m.Name)
		all.require(m.BatchWait.AsDuration() == 0 || m.BatchSize > 0, "the batch_wait of its method %s needs a batch_size; set both, or neither", m.Name)
		named[m.Name] = true
	}
	return all
}
