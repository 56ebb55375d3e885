package inputs

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func values(t *testing.T, name, text string, options Options) (values []string) {
	t.Helper()
	lines, _, err := Read(strings.NewReader(text), name, options)
	require.NoError(t, err)
	for _, line := range lines {
		values = append(values, string(line.Value))
	}
	return values
}

func utf16(t *testing.T, text string) string {
	t.Helper()
	encoded, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	require.NoError(t, err)
	return encoded
}

func TestJSONLinesAsPeopleSaveThem(t *testing.T) {
	const clean = "{\"a\": \"é\"}\n2\n"
	for _, text := range []string{clean, utf16(t, clean), "\uFEFF{\"a\": \"é\"}\r\n2", "\n  {\"a\": \"é\"} \n\t\n2\n\n"} {
		assert.Equal(t, []string{`{"a": "é"}`, "2"}, values(t, "in.jsonl", text, Options{}))
	}
}

func TestCSVGivesTheCleanFilesResult(t *testing.T) {
	const (
		header = "name,price,stock\n"
		tea    = "\"Thé, vert\",1.5,1200\n"
		rice   = "Rice,-2.125,\n"
		clean  = header + tea + rice
	)
	want := []string{`{"name":"Thé, vert","price":1.5,"stock":1200}`, `{"name":"Rice","price":-2.125,"stock":null}`}
	for name, text := range map[string]string{
		"clean":                clean,
		"byte-order mark":      "\ufeff" + clean,
		"UTF-16":               utf16(t, clean),
		"CRLF":                 strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":                   strings.ReplaceAll(clean, "\n", "\r"),
		"blank rows":           "\n" + strings.ReplaceAll(clean, "\n", "\n\n , ,\n"),
		"padded rows":          strings.ReplaceAll(clean, "\n", ",,\n"),
		"spaces":               "name , price, stock\n\"Thé, vert\", 1.5 , 1200\n" + rice,
		"a title":              "Our 5\" range\n" + clean,
		"a padded title":       "Prices,,\nMarch,,\n,,\n" + clean,
		"a title with a comma": "Prices, March\n\n" + clean,
		"joined":               header + tea + "\ufeff" + header + rice,
		"thousands":            header + "\"Thé, vert\",1.5,\"1,200\"\n" + rice,
		"tabs":                 "name\tprice\tstock\nThé, vert\t1.5\t1200\nRice\t-2.125\t\n",
		"semicolons":           "sep=;\nname;price;stock\nThé, vert;1.5;1200\nRice;-2.125;\n",
		"no-break spaces":      "name;price;stock\nThé, vert;1,5;1\u00a0200\nRice;-2,125;\n",
		"decimal commas":       "Prices, March\nname;price;stock\nThé, vert;1,5;1.200\nRice;-2,125;\n",
	} {
		t.Run(name, func(t *testing.T) { assert.Equal(t, want, values(t, "in.CSV", text, Options{})) })
	}
}

func TestAColumnIsNumbersOnlyIfThatChangesNoCell(t *testing.T) {
	for _, cell := range []string{"01067", "+4930123", "9007199254740993", "12e345", "N/A", "true", "192.168.100.200", "030 123 456", ""} {
		got := values(t, "in.csv", "id,n\n"+cell+",1\n,2\n", Options{})
		assert.Equal(t, []string{`{"id":"` + cell + `","n":1}`, `{"id":"","n":2}`}, got)
	}
	for _, cell := range []string{"0", "-7", "1.234", "0.30000000000000004", "1e-05", "999999999999999"} {
		assert.Equal(t, []string{`{"x":` + cell + `}`}, values(t, "in.csv", "x\n"+cell, Options{}))
	}
	assert.Equal(t, []string{`{"zip":"10115"}`, `{"zip":"01067"}`}, values(t, "in.csv", "zip\n10115\n01067\n", Options{}))
}

func TestOptionsSettleWhatAFileLeavesOpen(t *testing.T) {
	got := values(t, "/dev/stdin", "Versions; all\nv;2024\n1.100;3\n", Options{CSV: true, HeaderLine: 2, Text: []string{"v"}})
	assert.Equal(t, []string{`{"v":"1.100","2024":3}`}, got)
}

func TestLinesAreTheFilesAndTheNoteSaysWhatWasUnderstood(t *testing.T) {
	lines, note, err := Read(strings.NewReader("Title\n\ntext,n\n\" a\nb\",1\n\nc,2\n"), "in.csv", Options{})
	require.NoError(t, err)
	assert.Equal(t, []Line{{4, []byte(`{"text":" a\nb","n":1}`)}, {7, []byte(`{"text":"c","n":2}`)}}, lines)
	assert.Equal(t, `Columns, from line 3: "text" (text), "n" (number).`, note)

	_, note, err = Read(strings.NewReader("price\n1.5\nn/a\n"), "in.csv", Options{})
	require.NoError(t, err)
	assert.Equal(t, `Columns, from line 1: "price" (text, because of "n/a" on line 3).`, note)

	lines, note, err = Read(strings.NewReader("[1, 2]\n"), "/dev/stdin", Options{})
	require.NoError(t, err)
	assert.Equal(t, []Line{{1, []byte("[1, 2]")}}, lines)
	assert.Contains(t, note, "one array, so it is one call")
}

func TestReadRefuses(t *testing.T) {
	for _, test := range []struct {
		name, file, text string
		options          Options
		want             string
	}{
		{name: "another encoding", file: "in.jsonl", text: "1\n\"\xe9\"\n", want: "line 2 is not UTF-8"},
		{name: "an array over lines", file: "in.jsonl", text: "[\n 1,\n 2\n]\n", want: "one JSON array, not JSON Lines"},
		{name: "an array in a .json", file: "in.json", text: "[1, 2]", want: "jq -c '.[]'"},
		{name: "CSV as JSON Lines", file: "/dev/stdin", text: "a,b\n1,2\n", want: "if the file is CSV, pass --csv"},
		{name: "JSON Lines as CSV", file: "in.csv", text: "{\"a\": 1}\n{\"a\": 2}\n", want: "it has JSON, not CSV"},
		{name: "a CSV flag on JSON Lines", file: "in.jsonl", text: "1\n", options: Options{HeaderLine: 1}, want: "are for CSV"},
		{name: "an empty file", file: "in.csv", text: "\n", want: "it is empty"},
		{name: "a doubled name", file: "in.csv", text: "A title\na,b,a\n1,2,3\n", want: `line 2: two columns are named "a"`},
		{name: "an empty name", file: "in.csv", text: ",a\n0,1\n", want: "line 1: column 1 has no name"},
		{name: "an empty last name", file: "in.csv", text: "a,\nx,y\n", want: "whose second column has no name"},
		{name: "a short row", file: "in.csv", text: "Title\n\na,b\n1,2\n3\n", want: `line 5 ends before the column "b"`},
		{name: "a long row", file: "in.csv", text: "a,b\n1,2\n3,4,5\n", want: `line 3: "5" is beyond the header's 2 columns`},
		{name: "an open quote", file: "in.csv", text: "a,b\n1,\"2\n3,4\n", want: "line 2: extraneous or missing"},
		{name: "no header", file: "in.csv", text: "tea,3\nrice,4\n", want: `line 1 may not be the header, since "3" is a number`},
		{name: "a title over one column", file: "in.csv", text: "Names\n\nname\ntea\n", want: "like a title"},
		{name: "one column with bars", file: "in.csv", text: "prompt\nhello\nfoo|bar\nbaz|qux\n", want: "could be one column"},
		{name: "one column with unspaced commas", file: "in.csv", text: "name\nSmith,John\nDoe,Jane\n", want: "could be one column"},
		{name: "a title as wide as the table", file: "in.csv", text: "Sales, Q3\n\nname,qty\nbolt,3\n", want: "like a title, and then one that could be a header"},
		{name: "the same with no blank row", file: "in.csv", text: "Price list, March\r\nitem,price\r\ntea,1.5\r\n", want: "a word above a column of numbers"},
		{name: "one column with bare commas", file: "in.csv", text: "name\ntea, green\nrice, wild\n", want: "could be one column"},
		{name: "two separators", file: "in.csv", text: "name;price, EUR\ntea;1,5\n", want: `separated by ',' or by ';'`},
		{name: "an unsettled comma", file: "in.csv", text: "a;b\n1;1,234\n", want: `line 2: "1,234" in the column "b" could have decimals or thousands`},
		{name: "an unsettled point", file: "in.csv", text: "a;b\n1;-1.234\n", want: `"-1.234" in the column "b" could have decimals or thousands`},
		{name: "a comma among commas", file: "in.csv", text: "a,b\n1,\"1,2\"\n", want: "could be a number or a list"},
		{name: "an unknown column", file: "in.csv", text: "a,b\n1,2\n", options: Options{Text: []string{"c"}}, want: `--text names "c"`},
		{name: "a header past the end", file: "in.csv", text: "a,b\n", options: Options{HeaderLine: 5}, want: "--header-line 5"},
	} {
		t.Run(test.name, func(t *testing.T) {
			lines, _, err := Read(strings.NewReader(test.text), test.file, test.options)
			require.ErrorContains(t, err, test.want)
			assert.Empty(t, lines)
		})
	}
}
