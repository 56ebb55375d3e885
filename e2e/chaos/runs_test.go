//go:build chaos

package chaos

import (
	"fmt"
	"slices"
	"time"
)

// act is what a job's input makes its function do. The code is in testdata/functions.py.
type act string

const (
	answer act = "answer"
	raise  act = "raise"
	crash  act = "crash"
	hang   act = "hang"
	// nest uses the store, enqueues a child job and calls a function, and then answers.
	nest act = "nest"
)

// run is one start of a job's code, as the function itself noted it.
type run struct {
	act     act
	process string
	code    string // Which deploy it ran on, if the test labelled that.
	began   time.Time
	ended   time.Time // Zero unless it returned or raised.
	raised  bool
}

// parseRuns returns the runs of each job in order, by the job's number.
func parseRuns(notes []string) (map[int][]run, error) {
	runs := map[int][]run{}
	for _, note := range notes {
		var number int
		var nanos int64
		var what, process, code string
		if _, err := fmt.Sscan(note, &number, &what, &nanos, &process, &code); err != nil {
			return nil, fmt.Errorf("read the note %q: %w", note, err)
		}
		at := time.Unix(0, nanos)
		if what != "returned" && what != "raised" {
			runs[number] = append(runs[number], run{act: act(what), process: process, code: code, began: at})
			continue
		}
		for i, r := range slices.Backward(runs[number]) {
			if r.process == process && r.ended.IsZero() {
				runs[number][i].ended, runs[number][i].raised = at, what == "raised"
				break
			}
		}
	}
	for _, its := range runs {
		slices.SortFunc(its, func(a, b run) int { return a.began.Compare(b.began) })
	}
	return runs, nil
}
