package mapinput

import (
	"cmp"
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
		"blank lines":          "\n" + strings.ReplaceAll(clean, "\n", "\n\n \n"),
		"empty rows around":    ",,\n" + clean + " , ,\n,,\n",
		"doubled CR":           strings.ReplaceAll(clean, "\n", "\r\r\n"),
		"Windows-1252":         strings.ReplaceAll(clean, "é", "\xe9"),
		"pandas":               "," + header + "0," + tea + "1," + rice,
		"R":                    `"","name","price","stock"` + "\n" + `"1","Thé, vert",1.5,1200` + "\n" + `"2","Rice",-2.125,NA` + "\n",
		"R, with semicolons":   `"";"name";"price";"stock"` + "\n" + `"1";"Thé, vert";1,5;1200` + "\n" + `"2";"Rice";-2,125;NA` + "\n",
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
	for _, code := range []string{"01067", "+4930123", "9007199254740993"} {
		assert.Equal(t, []string{`{"x":"10115"}`, `{"x":"` + code + `"}`}, values(t, "in.csv", "x\n10115\n"+code, Options{}))
	}
}

func TestACellAmongNumbers(t *testing.T) {
	for cell, want := range map[string]string{
		"N/A": "null", "NaN": "null", "NA": "null", "#N/A": "null", "null": "null", "-": "null", " ": "null",
		".5": "0.5", "-.5": "-0.5", "5.": "5.0", "1e5": "1e5", "1.E+05": "1.0E+05", "+3": "3", "−3": "-3", "12.500": "12.500",
		"1 200": "1200", "1'200.5": "1200.5", "10000000000000000": "10000000000000000",
	} {
		got := values(t, "in.csv", "item,price\ntea,"+cell+"\nrice,1.5\n", Options{})
		assert.Equal(t, []string{`{"item":"tea","price":` + want + `}`, `{"item":"rice","price":1.5}`}, got, cell)
	}
}

func TestTables(t *testing.T) {
	for _, test := range []struct {
		name, file, text string
		options          Options
		want             []string
	}{
		{name: "a row of empty cells keeps its place", text: "a,b\nx,1\n,\ny,2\n", want: []string{`{"a":"x","b":1}`, `{"a":"","b":null}`, `{"a":"y","b":2}`}},
		{name: "so does an empty cell of one column", text: "n\n1\n\n\"\"\n2\n\n", want: []string{`{"n":1}`, `{"n":null}`, `{"n":null}`, `{"n":2}`}},
		{name: "a number among words is text", text: "title\nEmma\n1984\nDune\n", want: []string{`{"title":"Emma"}`, `{"title":"1984"}`, `{"title":"Dune"}`}},
		{name: "NA is a word among words", text: "land\nNA\nFR\n", want: []string{`{"land":"NA"}`, `{"land":"FR"}`}},
		{name: "R quotes every word but a missing one", text: "\"a\",\"b\"\n\"x\ny\",NA\n\nNA,\"NA\"\n", want: []string{`{"a":"x\ny","b":null}`, `{"a":null,"b":"NA"}`}},
		{name: "spaces around a cell go", text: "a,b,c\n x ,y , \" z \"\n", want: []string{`{"a":"x","b":"y ","c":" z "}`}},
		{name: "labels of rows are kept", text: ",n\ntea,1\n", want: []string{`{"index":"tea","n":1}`}},
		{name: "R quotes a numeral that is text", text: "\"\",\"zip\",\"n\"\n\"1\",\"12345\",2\n\"2\",\"1e5\",NA\n", want: []string{`{"zip":"12345","n":2}`, `{"zip":"1e5","n":null}`}},
		{name: "a writer that quotes every cell", text: "\"zip\",\"n\"\n\"12345\",\"2\"\n", want: []string{`{"zip":12345,"n":2}`}},
		{name: "pandas ends one column with a missing value", text: "n\n1\n\"\"\n", want: []string{`{"n":1}`, `{"n":null}`}},
		{name: "pandas numbers unnamed columns", text: ",0,1\n0,5,6\n", want: []string{`{"0":5,"1":6}`}},
		{name: "years", text: "land,2023,2024\nFR,7,8\n", want: []string{`{"land":"FR","2023":7,"2024":8}`}},
		{name: "one year above fractions", text: "land,2024\nFR,7.5\n", want: []string{`{"land":"FR","2024":7.5}`}},
		{name: "a number beside the name of numbers", text: "id,50\n1,7\n", want: []string{`{"id":1,"50":7}`}},
		{name: "a heading of two lines", text: "item,\"price\n(EUR)\"\ntea,2\n", want: []string{`{"item":"tea","price\n(EUR)":2}`}},
		{name: "millions settle a point", text: "a;n\nx;1.200.000\ny;12.500\n", want: []string{`{"a":"x","n":1200000}`, `{"a":"y","n":12500}`}},
		{name: "a given point", text: "a;n\nx;12.500\n", options: Options{Decimal: "."}, want: []string{`{"a":"x","n":12.500}`}},
		{name: "a given comma", text: "a,n\n\"1,5\",12.500\n", options: Options{Decimal: ","}, want: []string{`{"a":1.5,"n":12500}`}},
		{name: "no header", text: "\"t\nea\",3,7\n,,\nrice,4,8\n", options: Options{NoHeader: true, Text: []string{"3"}}, want: []string{`["t\nea",3,"7"]`, `["",null,""]`, `["rice",4,"8"]`}},
		{name: "no header, and decimal commas", text: "tea;1,5\nrice;2,5\n", options: Options{NoHeader: true}, want: []string{`["tea",1.5]`, `["rice",2.5]`}},
		{name: "no header, and one column", text: "tea\nrice\n", options: Options{NoHeader: true}, want: []string{`["tea"]`, `["rice"]`}},
		{name: "quote marks among tabs", file: "in.tsv", text: "a\tb\n5\" nail\t\"Hi\"\n\"So\tx\n", want: []string{`{"a":"5\" nail","b":"\"Hi\""}`, `{"a":"\"So","b":"x"}`}},
		{name: "marks that happen to pair up", file: "in.tsv", text: "a\tb\nx\t\"So\ny\t5\"\n", want: []string{`{"a":"x","b":"\"So"}`, `{"a":"y","b":"5\""}`}},
		{name: "quoted cells among tabs", file: "in.tsv", text: "a\tb\n\"5\"\" nail\"\t\"x\ny\"\n", want: []string{`{"a":"5\" nail","b":"x\ny"}`}},
		{name: "one column of a TSV has commas", file: "in.tsv", text: "say\nwell, \"no\"\nyes, yes\n", want: []string{`{"say":"well, \"no\""}`, `{"say":"yes, yes"}`}},
	} {
		t.Run(test.name, func(t *testing.T) {
			assert.Equal(t, test.want, values(t, cmp.Or(test.file, "in.csv"), test.text, test.options))
		})
	}
}

func TestTheWholeFileDecidesItsEncoding(t *testing.T) {
	start := "name,n\n" + strings.Repeat("tea,1\n", 20_000)
	for last, isWindows := range map[string]bool{"Åse’s €,2\n": false, "\xc5se\x92s \x80,2\n": true} {
		lines, note, err := Read(strings.NewReader(start+last), "in.csv", Options{})
		require.NoError(t, err)
		assert.JSONEq(t, `{"name":"Åse’s €","n":2}`, string(lines[len(lines)-1].Value))
		assert.Equal(t, isWindows, strings.Contains(note, "read as Windows-1252"))
	}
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

	_, note, err = Read(strings.NewReader(",zip,price\n0,10115,1.5\n1,01067,n/a\n,,\n"), "in.csv", Options{})
	require.NoError(t, err)
	assert.Equal(t, `Columns, from line 1: "zip" (text, because of "01067" on line 3), "price" (number, or null as on line 3). `+
		`The empty rows at the end, from line 4, are left out. The first column only numbers the rows, and is left out.`, note)

	_, note, err = Read(strings.NewReader("item,n\ntea,1\nTotal,1\n"), "in.csv", Options{})
	require.NoError(t, err)
	assert.Contains(t, note, "Line 3 looks like a total")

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
		{name: "Python's NaN", file: "in.jsonl", text: `{"a": NaN}`, want: "write null in place of NaN"},
		{name: "an array over lines", file: "in.jsonl", text: "[\n 1,\n 2\n]\n", want: "one JSON array, not JSON Lines"},
		{name: "an array in a .json", file: "in.json", text: "[1, 2]", want: "jq -c '.[]'"},
		{name: "CSV as JSON Lines", file: "/dev/stdin", text: "a,b\n1,2\n", want: "if the file is CSV, pass --csv"},
		{name: "JSON Lines as CSV", file: "in.csv", text: "{\"a\": 1}\n{\"a\": 2}\n", want: "it has JSON, not CSV"},
		{name: "a CSV flag on JSON Lines", file: "in.jsonl", text: "1\n", options: Options{HeaderLine: 1}, want: "are for CSV"},
		{name: "an empty file", file: "in.csv", text: "\n", want: "it is empty"},
		{name: "a doubled name", file: "in.csv", text: "A title\na,b,a\n1,2,3\n", want: `line 2: two columns are named "a"`},
		{name: "an empty name", file: "in.csv", text: "a,,b\n0,1,2\n", want: "line 1: column 2 has no name"},
		{name: "a stray word", file: "in.csv", text: "a,n\nx,1.5\ny,ask\n", want: `line 3: "ask" in the column "n" is not a finite number`},
		{name: "a stray word in the first row", file: "in.csv", text: "a,n\nx,ask\ny,2\n", want: `line 2 has a word above a column of numbers, like a header: "ask"`},
		{name: "infinity", file: "in.csv", text: "n\n1\ninf\n", want: `line 3: "inf"`},
		{name: "a code among prices", file: "in.csv", text: "n\n1.5\n05\n", want: `line 3: "05" in the column "n" has a leading zero`},
		{name: "round thousands", file: "in.csv", text: "a,n\nx,800\ny,12.500\n", want: `line 3: "12.500" in the column "n" could have decimals or thousands`},
		{name: "an unsettled point among tabs", file: "in.tsv", text: "a\tn\nx\t12.345\n", want: "--decimal"},
		{name: "years that are data", file: "in.csv", text: "Ada,1815,1852\nAlan,1912,1954\n", want: "--no-header"},
		{name: "an amount like a year", file: "in.csv", text: "rent,2000\nfood,350\n", want: "--no-header"},
		{name: "a header and none", file: "in.csv", text: "a\n", options: Options{HeaderLine: 1, NoHeader: true}, want: "contradicts"},
		{name: "an unknown mark", file: "in.csv", text: "a\n", options: Options{Decimal: "dot"}, want: "a point or a comma"},
		{name: "a workbook", file: "in.xlsx", text: "PK\x03\x04\x14\x00\xff", want: "save the sheet as CSV"},
		{name: "a wrong byte-order mark", file: "in.csv", text: "\ufeffa\n\xe9\n", want: "line 2 is not UTF-8"},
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
