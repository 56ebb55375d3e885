package setting

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
)

const (
	// MaxThreads is the largest number of threads that one executor may have.
	MaxThreads    = 4096
	threadsPerCPU = 8
)

// DefaultThreads is the number of threads of an executor with that many CPUs.
func DefaultThreads(cpus int) int { return min(threadsPerCPU*max(1, cpus), MaxThreads) }

// Faults collects what is wrong with some settings, so that all of it is reported together. It may hold nil errors.
type Faults []error

// Require adds a fault unless ok is true.
func (f *Faults) Require(ok bool, format string, args ...any) {
	if !ok {
		*f = append(*f, fmt.Errorf(format, args...))
	}
}

// Err joins the faults and more into one error, which is nil if they all are.
func (f *Faults) Err(more ...error) error { return errors.Join(append(*f, more...)...) }

// IsURL reports whether text is a URL with a host and one of the schemes.
func IsURL(text string, schemes ...string) bool {
	u, err := url.Parse(text)
	return err == nil && u.Hostname() != "" && !strings.HasSuffix(u.Host, ":") && slices.Contains(schemes, u.Scheme)
}
