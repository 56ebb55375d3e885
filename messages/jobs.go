package messages

import "strings"

const (
	// MaxJobPage is the most jobs that a [JobPage] holds.
	MaxJobPage = 1000
	// MaxRetriedIDs is the most ids that one [RetryJobs] may name.
	MaxRetriedIDs = 256

	jobIDDigits = 32
)

// IsJobID reports whether a word has the form of a job's id: 32 hexadecimal digits.
func IsJobID(word string) bool {
	return len(word) == jobIDDigits && strings.Trim(word, "0123456789abcdef") == ""
}

// Add adds the counts of the next page of a retry, and takes that page's cursor.
func (c *JobsChanged) Add(page *JobsChanged) {
	c.Changed += page.GetChanged()
	c.Skipped += page.GetSkipped()
	c.Cursor = page.GetCursor()
}

// Validate reports what is wrong with a request for a purge.
func (p *PurgeJobs) Validate() error {
	if p.GetFunction() == "" {
		return Errorf(ErrInvalid, "name the function whose waiting jobs are to be cancelled")
	}
	return nil
}
