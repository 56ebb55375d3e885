package trace

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	counts    = "HashApp,HashFunction,Trigger,7,8,9\na,f,http,2,0,1\na,g,timer,0,1,0\na,idle,http,0,0,0\n"
	durations = "HashApp,HashFunction,Average\na,g,0\na,f,250\n"
)

func TestCallsFallInTheirMinutes(t *testing.T) {
	functions, err := Read(folder(t, map[string]string{"x": counts, "y": durations, "README": "notes"}))
	require.NoError(t, err)
	for _, f := range functions {
		for i := range f.Calls {
			f.Calls[i].Arrival = f.Calls[i].Arrival.Truncate(time.Minute)
		}
	}
	assert.Equal(t, []Function{
		{"a/f", []Call{{0, 250 * ms}, {0, 250 * ms}, {2 * time.Minute, 250 * ms}}},
		{"a/g", []Call{{time.Minute, ms}}},
	}, functions)
}

func TestPlacementIgnoresLayout(t *testing.T) {
	want, err := Read(folder(t, map[string]string{"x": counts, "y": durations}))
	require.NoError(t, err)
	const name = "invocations_per_function_md.anon.d02.csv"
	got, err := Read(filepath.Join(folder(t, map[string]string{
		name: "9.0;hashfunction;7;hashapp;8\n0;g;0;a;1\n1;f;1;a;0\n0;f;1;a;0\n",

		"function_durations_percentiles.anon.d01.csv": "HashApp,HashFunction,Average\na,g,9\na,f,9\n",
		"function_durations_percentiles.anon.d02.csv": durations,
	}), name))
	require.NoError(t, err)
	assert.Equal(t, want, got)
}

func TestReadRefusesFolder(t *testing.T) {
	for want, files := range map[string]map[string]string{
		"no Azure Functions 2019 invocations": {"y": durations},
		"no durations file":                   {"x": counts},
		"several invocations files":           {"x": counts, "x2": counts, "y": durations},
		`line 5: function "a/h" has no row`:   {"x": counts + "a,h,http,1,0,0\n", "y": durations},
		`line 5: minute 8 "0.5" is not`:       {"x": counts + "a,f,http,1,0.5,0\n", "y": durations},
		`line 4: Average "9" contradicts`:     {"x": counts, "y": durations + "a,f,9\n"},
		`"n/a" stands where minute 2 should`:  {"x": "HashApp,HashFunction,1,n/a,3\na,f,1,1,1\n", "y": durations},
		"more than 50 million calls":          {"x": counts + "a,f,http,30000000,30000000,0\n", "y": durations},
		`"one" stands where minute 1 should`:  {"x": "HashApp,HashFunction,Trigger,one,2\na,f,http,1,1\n", "y": durations},
	} {
		t.Run(want, func(t *testing.T) {
			_, err := Read(folder(t, files))
			assert.ErrorContains(t, err, want)
		})
	}
}
