package watch

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/hotpin/hotpin/internal/code/bundle"
	"github.com/hotpin/hotpin/internal/testkit"
	pb "github.com/hotpin/hotpin/messages"
)

func TestWhatCountsAsAChange(t *testing.T) {
	write := func(path string) error { return os.WriteFile(path, []byte("changed"), 0o600) }
	saveByRenaming := func(path string) error {
		old, _ := os.Stat(path)
		require.NoError(t, os.WriteFile(path+"~", []byte("b"), old.Mode()))
		require.NoError(t, os.Chtimes(path+"~", old.ModTime(), old.ModTime()))
		return os.Rename(path+"~", path)
	}
	for _, c := range []struct {
		name, path string
		change     func(string) error
		counts     bool
	}{
		{"an edit", "app/lib/a.py", write, true},
		{"a save by renaming, with the same size and time", "app/main.py", saveByRenaming, true},
		{"a new file", "app/lib/b.py", write, true},
		{"a file that goes", "app/lib/a.py", os.Remove, true},
		{"a lone file that comes", "hotpin.yaml", write, true},
		{"a swap file", "app/.main.py.swp", write, false},
		{"an ignored file", "app/run.log", write, false},
		{"a file beside a lone one", "notes.txt", write, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			dir := t.TempDir()
			testkit.WriteFiles(t, dir, map[string]string{"app/main.py": "a", "app/lib/a.py": "a", "app/.hotpinignore": "*.log"})
			files, path := &Files{}, filepath.Join(dir, c.path)
			files.Add(filepath.Join(dir, "hotpin.yaml"))
			files.AddBundle(bundle.Source{Root: filepath.Join(dir, "app"), Entries: []string{"main.py"}})
			require.NoError(t, c.change(path))
			if !c.counts {
				path = ""
			}
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				assert.Equal(t, path, files.AwaitChange(ctx))
			})
		})
	}
}

// monitor is a fake [History]. Each line's text is its node and the second of its time, such as a1.
type monitor struct {
	lines []string
}

func (m *monitor) Logs(_ context.Context, _ string, after uint64) (*pb.LogPage, error) {
	page := &pb.LogPage{Cursor: uint64(len(m.lines))}
	for _, line := range m.lines[min(after, page.Cursor):] {
		page.Lines = append(page.Lines, &pb.LogLine{Text: line, Node: line[:1], Time: &timestamppb.Timestamp{Seconds: int64(line[1])}})
	}
	return page, nil
}

func TestEachLineComesOnceWhicheverMonitorAnswers(t *testing.T) {
	m := &monitor{}
	next := Logs(m, "f")
	for _, step := range []struct {
		name      string
		has, want []string
	}{
		{"nothing yet", nil, nil},
		{"the first", []string{"a1"}, []string{"a1"}},
		{"nothing more", []string{"a1"}, nil},
		{"lines that repeat", []string{"a1", "a2", "a2", "b3"}, []string{"a2", "a2", "b3"}},
		{"a clock that goes back", []string{"a1", "a2", "a2", "b3", "b1"}, []string{"b1"}},
		{"a standby with another order", []string{"b3", "b1", "a1", "a2", "a2", "a3"}, []string{"a3"}},
		{"a monitor that started late", []string{"a3", "b4"}, []string{"b4"}},
		{"one that has restarted", nil, nil},
		{"and has gone past the cursor", []string{"a5", "a6", "a7"}, []string{"a5", "a6", "a7"}},
	} {
		m.lines = step.has
		lines, err := next(t.Context())
		require.NoError(t, err)
		var got []string
		for _, line := range lines {
			got = append(got, line.Text)
		}
		assert.Equal(t, step.want, got, step.name)
	}
}

// Events returns each line as an event.
func (m *monitor) Events(context.Context) (events []*pb.Event, _ error) {
	for _, line := range m.lines {
		events = append(events, &pb.Event{Reason: line, Member: line[:1], Time: &timestamppb.Timestamp{Seconds: int64(line[1])}})
	}
	return events, nil
}

func TestEventsGoOnAfterTheClockIsSetBack(t *testing.T) {
	m := &monitor{}
	next := Events(m)
	for _, line := range []string{"a8", "a9", "a1", "a2"} {
		m.lines = append(m.lines, line)
		events, err := next(t.Context())
		require.NoError(t, err)
		require.Len(t, events, 1)
		assert.Equal(t, line, events[0].Reason)
	}
}
