package trace

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/hotpin/hotpin/internal/testkit"
)

const (
	ms     = time.Millisecond
	header = "arrival,function,duration\n"
)

// folder saves files, given by name, in a new folder.
func folder(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return dir
}

func readText(t *testing.T, text string) ([]Function, error) {
	t.Helper()
	return Read(filepath.Join(folder(t, map[string]string{"t.csv": text}), "t.csv"))
}

func TestReadGivesTheCleanFilesResult(t *testing.T) {
	const clean = header + "0,b,1.25\n1.5,a,2\n86400,b,0.5\n"
	want := []Function{
		{Name: "a", Calls: []Call{{1500 * ms, 2000 * ms}}},
		{Name: "b", Calls: []Call{{0, 1250 * ms}, {24 * time.Hour, 500 * ms}}},
	}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	require.NoError(t, err)
	arriving := func(first, second, third string) string {
		return header + first + ",b,1.25\n" + second + ",a,2\n" + third + ",b,0.5\n"
	}
	for name, text := range map[string]string{
		"clean":                 clean,
		"byte-order mark":       "\ufeff" + clean,
		"UTF-16":                utf16,
		"CRLF":                  strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":                    strings.ReplaceAll(clean, "\n", "\r"),
		"tabs":                  strings.ReplaceAll(clean, ",", "\t"),
		"titles":                "Our 5\" trace\n\n" + clean,
		"blank rows":            strings.ReplaceAll(clean, "\n", "\n\n , ,\n"),
		"joined, unsorted":      header + "86400,b,0.5\n1.5,a,2\n\ufeff" + header + "0,b,1.25",
		"other columns":         " Duration ,note,FUNCTION,Arrival\n1.25,, b ,0\n2,\"x,y\",a,1.5\n0.5,,b,86400\n",
		"decimal commas":        "arrival;function;duration\n0;b;1,250\n1,5;a;2\n86.400;b;0,5\n",
		"thousands":             arriving("0", "1.5", `"86,400"`),
		"Unix times":            arriving("1700000000.1", "1700000001.6", "1700086400.1"),
		"dates":                 arriving("2024-03-01 10:00", "2024-03-01 10:00:01.5", "2024-03-02 10:00:00"),
		"zones":                 arriving("2024-03-01T10:00:00Z", "2024-03-01T11:00:01.5+01:00", "2024-03-02 10:00:00 UTC"),
		"day first, settled":    arriving("12.03.2024 10:00", "12.03.2024 10:00:01.5", "13.03.2024 10:00"),
		"month first, settled":  arriving("3/12/2024 1:00 PM", "3/12/2024 1:00:01.5 pm", "3/13/2024 1:00 PM"),
		"offsets after PM":      arriving(`"1 March 2024, 1:00 PM +01:00"`, `"2024-03-01, 7:00:01.5 AM -05"`, "2024.03.02 12:00 GMT"),
		"pandas":                "," + header + "0,0,b,1.25\n1,1.5,a,2\n2,86400,b,0.5\n",
		"months given by names": arriving("1 Mar 2024 10:00", "1 Mar 2024 10:00:01.5", "2 Mar 2024 10:00"),
	} {
		t.Run(name, func(t *testing.T) {
			got, err := readText(t, text)
			require.NoError(t, err)
			assert.Equal(t, want, got)
		})
	}
}

func TestReadFormats(t *testing.T) {
	for _, test := range []struct {
		name, text string
		want       []Function
	}{
		{"seconds are kept as they are", header + "60,f,0\n", []Function{{"f", []Call{{time.Minute, 0}}}}},
		{"Windows-1252", header + "0,caf\xe9,0\n", []Function{{"café", []Call{{0, 0}}}}},
		{"an hour from the middle of a day", header + "43200,f,0\n46800,f,0\n", []Function{{"f", []Call{{12 * time.Hour, 0}, {13 * time.Hour, 0}}}}},
		{
			"a 2021 call arrives its duration before its end, and not before 0",
			"app,func,end_timestamp,duration\nx,f,10,2.5\ny,f,1,3\n",
			[]Function{{"x/f", []Call{{7500 * ms, 2500 * ms}}}, {"y/f", []Call{{0, 3000 * ms}}}},
		},
		{
			"an LLM call lasts as long as its tokens",
			"TIMESTAMP,ContextTokens,GeneratedTokens\n2020-01-01 23:59:59.7500000,\"1,500\",10\n2020-01-02 00:00:00.0000000,5,0",
			[]Function{{"llm", []Call{{0, 500 * ms}, {250 * ms, ms}}}},
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			got, err := readText(t, test.text)
			require.NoError(t, err)
			assert.Equal(t, test.want, got)
		})
	}
}

func TestReadRefuses(t *testing.T) {
	for _, test := range []struct{ name, text, want string }{
		{"an unknown header", "when,what\n1,f\n", "Azure LLM 2023"},
		{"an empty file", "", "no header of a known format"},
		{"no calls", header, "has no calls"},
		{"a doubled column", "arrival,function,duration,Arrival\n", `line 1: two columns are named "Arrival"`},
		{"a negative", "title\n" + header + "\n-1,f,1\n", `line 4: arrival "-1" is negative`},
		{"NaN", header + "1,f,NaN\n", `line 2: duration "NaN" is not a finite`},
		{"infinity", header + "1e999,f,1\n", `"1e999" is not a finite`},
		{"a unit", header + "1,f,5ms\n", `"5ms" is not a number`},
		{"no name", header + "1,,1\n", "line 2: function is missing"},
		{"a short row", header + "1,f\n", "line 2: duration is missing"},
		{"a bare decimal comma", header + "1,f,1,5\n", `"5" is beyond the header's 3 columns`},
		{"an open quote", header + "1,\"f,1\n2,f,1\n", "line 2: extraneous or missing"},
		{"an endless call", header + "1,f,1e30\n", `"1e30" is over a year`},
		{"Unix milliseconds", header + "1700000000000,f,1\n", "convert it to seconds"},
		{"two clocks", header + "0,f,1\n1700000000,f,1\n", "is a Unix time, but line 2 has seconds"},
		{"a stray year", header + "2024-03-01 10:00,f,1\n2004-03-01 10:00,f,1\n", "over a year before line 2"},
		{"an unsettled comma", "arrival;function;duration\n1,234;f;1\n", `"1,234" could have decimals or thousands`},
		{"an unsettled point among semicolons", "arrival;function;duration\n1.000;f;1\n", `"1.000" could have decimals or thousands`},
		{"serial dates", header + "45352.4375,f,1\n45353.5,f,1\n", "line 2: the times start at 45352.437500 and look like a spreadsheet's serial dates"},
		{"serial dates of ends", "app,func,end_timestamp,duration\na,f,45352.5,900\na,f,45352.6,1\n", "serial dates"},
		{"a zone's name", header + "2024-03-01 10:00 CST,f,1\n", "write an offset"},
		{"a date alone", header + "2024-03-01,f,1\n", "neither seconds nor a date and time"},
		{"an unsettled date", header + "01/02/2024 10:00,f,1\n", "day first or month first"},
		{"both date orders", header + "13/02/2024 10:00,f,1\n02/14/2024 10:00,f,1\n", "day first or month first"},
	} {
		t.Run(test.name, func(t *testing.T) {
			_, err := readText(t, test.text)
			require.ErrorContains(t, err, test.want)
			assert.ErrorContains(t, err, "t.csv")
		})
	}
}

func TestReadPublishedTraces(t *testing.T) {
	if testing.Short() {
		t.Skip("it reads 400,000 calls")
	}
	dir := testkit.Shared(t, "traces")
	for _, test := range []struct {
		path             string
		functions, calls int
	}{
		{"azure-functions-2019", 327, 409_830},
		{"azure-functions-2021/invocations.csv", 49, 998},
		{"azure-llm-2023/AzureLLMInferenceTrace_code.csv", 1, 8_819},
		{"azure-llm-2023/AzureLLMInferenceTrace_conv.csv", 1, 19_366},
	} {
		t.Run(test.path, func(t *testing.T) {
			functions, err := Read(filepath.Join(dir, test.path))
			require.NoError(t, err)
			calls := 0
			for _, f := range functions {
				calls += len(f.Calls)
			}
			assert.Len(t, functions, test.functions)
			assert.Equal(t, test.calls, calls)
		})
	}
}

func TestReadGivesBackWhatWasWritten(t *testing.T) {
	functions := []Function{
		{`a,"b"`, []Call{{1234 * ms, 0}, {300*24*time.Hour + time.Microsecond, 7 * time.Microsecond}}},
		{"function", []Call{{2000 * ms, 1001 * ms}}},
	}
	var text strings.Builder
	require.NoError(t, Write(&text, functions))
	assert.Equal(t, header+`1.234000,"a,""b""",0.000000
2.000000,function,1.001000
25920000.000001,"a,""b""",0.000007
`, text.String())

	got, err := readText(t, text.String())
	require.NoError(t, err)
	assert.Equal(t, functions, got)
}
