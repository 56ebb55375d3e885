package setting

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/pflag"
)

const choicesAnnotation = "choices"

// InvalidValue returns the error for text that a flag refused.
func InvalidValue(flag *pflag.Flag, text string) error {
	return fmt.Errorf("%q is not %s", text, Expectation(flag))
}

// Expectation says what a flag takes, in a user's words.
func Expectation(flag *pflag.Flag) string {
	return cmp.Or(map[string]string{
		"bool":          "true or false",
		"int":           "a whole number",
		"uint8":         "a whole number from 0 to 255",
		"uint16":        "a whole number from 0 to 65535",
		"uint32":        "a whole number from 0",
		"float64":       "a number",
		"duration":      "a duration, such as 30s",
		"size":          "a size, such as 200MiB",
		"share":         "a share above 0% and below 100%, such as 10%",
		"string":        "one value",
		"intSlice":      "a list of whole numbers, such as 4,2,1",
		"durationSlice": "a list of durations, such as [54m, 5m, 1m]",
	}[flag.Value.Type()], "a list of words")
}

// Choice declares a flag that takes one of a few words. The first is its default.
func Choice(flags *pflag.FlagSet, value *string, name, usage string, words ...string) {
	flags.StringVar(value, name, words[0], usage+": "+english.WordSeries(words, "or"))
	annotate(flags.Lookup(name), choicesAnnotation, words...)
}

// Choices returns the words of a flag that [Choice] declared.
func Choices(flag *pflag.Flag) []string { return flag.Annotations[choicesAnnotation] }

// CheckChoices reports each flag of [Choice] whose value is not one of its words. It puts the valid values in lower case.
func CheckChoices(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		words := Choices(flag)
		if word := strings.ToLower(flag.Value.String()); slices.Contains(words, word) {
			_ = flag.Value.Set(word) // A string flag accepts any text.
		} else if words != nil {
			err = errors.Join(err, fmt.Errorf("--%s (%s) must be %s", flag.Name, flag.Value, english.WordSeries(words, "or")))
		}
	})
	return err
}

// Size is a number of bytes as a flag's value, such as 200MiB.
type Size uint64

// Type implements [pflag.Value].
func (b *Size) Type() string { return "size" }

// String never rounds, because `up` passes the text on to the members.
func (b *Size) String() string {
	if *b == 0 {
		return "0" // Help does not show a default of 0.
	}
	text := strings.NewReplacer(".0 ", "", " ", "").Replace(humanize.IBytes(uint64(*b)))
	if parsed, _ := humanize.ParseBytes(text); parsed == uint64(*b) {
		return text
	}
	return fmt.Sprintf("%dB", uint64(*b))
}

// Set implements [pflag.Value].
func (b *Size) Set(text string) error {
	size, err := humanize.ParseBytes(text)
	if err != nil {
		return errors.New("a size reads like 200MiB")
	}
	*b = Size(size)
	return nil
}

// Share is a part of a whole as a flag's value, such as 10% or 0.1.
type Share float64

// Type implements [pflag.Value].
func (s *Share) Type() string { return "share" }

// String implements [pflag.Value].
func (s *Share) String() string { return fmt.Sprint(float64(*s)) }

// Set implements [pflag.Value].
func (s *Share) Set(text string) error {
	number, isPercentage := strings.CutSuffix(text, "%")
	share, err := strconv.ParseFloat(number, 64)
	if isPercentage {
		share /= 100
	}
	if isPart := share > 0 && share < 1; err != nil || !isPart {
		return errors.New("a share reads like 10%, and is above 0% and below 100%")
	}
	*s = Share(share)
	return nil
}
