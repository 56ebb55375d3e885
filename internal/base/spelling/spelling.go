// Package spelling finds the word that somebody meant to type.
package spelling

import (
	"slices"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
)

const mostTypos = 2

// Closest returns the known word that is a typo or two from this one, or "". Of several as close, it is the first in the alphabet.
func Closest(word string, known []string) string {
	length := utf8.RuneCountInString(word)
	closest, least := "", min(mostTypos, len(word)/2)+1
	for _, other := range slices.Sorted(slices.Values(known)) {
		if utf8.RuneCountInString(other)+mostTypos < length { // Which spares a huge word the comparison.
			continue
		}
		if distance := levenshtein.ComputeDistance(word, other); distance < least {
			closest, least = other, distance
		}
	}
	return closest
}
