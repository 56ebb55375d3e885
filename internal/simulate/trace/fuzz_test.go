package trace

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func FuzzRead(f *testing.F) {
	for _, seed := range []string{
		header + "1.5,b,0.25\n0,a,1\n",
		"\ufeffA title\r\nArrival;Function;Duration\r\n13/02/2024 10:00:01;\"a;b\";1,5\r\n",
		header + "0,a,1\n1e18,a,1\n",
		header + "1970-01-01 00:00,a,1\n2099-01-01 00:00,a,1\n",
		"app,func,end_timestamp,duration\na,f,1700000000.5,2\n",
		"TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 18:15:46.68Z,374,44\n",
	} {
		f.Add([]byte(seed))
	}
	path := filepath.Join(f.TempDir(), "trace.csv")
	read := func(t *testing.T, text []byte) ([]Function, error) {
		require.NoError(t, os.WriteFile(path, text, 0o600))
		return Read(path)
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		functions, err := read(t, text)
		if err != nil {
			require.ErrorContains(t, err, path)
			return
		}
		for _, function := range functions {
			require.True(t, slices.IsSortedFunc(function.Calls, compareCalls))
			for _, c := range function.Calls {
				require.True(t, min(c.Arrival, c.Duration) >= 0 && max(c.Arrival, c.Duration) <= maxSpan, "%v", c)
			}
		}
		var written bytes.Buffer
		require.NoError(t, Write(&written, functions))
		again, err := read(t, written.Bytes())
		require.NoError(t, err)
		assert.Equal(t, functions, again)
	})
}

// FuzzCounts stops before the calls are made, since a few digits may rightly ask for a gigabyte of them.
func FuzzCounts(f *testing.F) {
	for _, seed := range []string{"1,2\na,f,3,0\na,f,1,1", "1,2\na,f,50000000,1", "1,2\na,f,4e9,1", "1,4000000000\na,f,1,1"} {
		f.Add(seed)
	}
	path := filepath.Join(f.TempDir(), "invocations.csv")
	f.Fuzz(func(t *testing.T, text string) {
		require.NoError(t, os.WriteFile(path, []byte("HashApp,HashFunction,"+text), 0o600))
		table, err := openTable(path)
		if err != nil {
			return
		}
		defer table.file.Close()
		if table.format != counts2019 || table.learnStyles() != nil {
			return
		}
		counts, _ := countCalls(table) // What it has when it refuses is bounded too.
		total := 0
		for _, a := range counts {
			for minute, n := range a.byMinute {
				require.True(t, n > 0 && minute >= 0 && float64(minute) <= maxSpan.Minutes(), "%d calls in minute %d", n, minute)
				total += n
			}
		}
		assert.LessOrEqual(t, total, maxCalls)
	})
}
