// Package spelling finds the word that somebody meant to type.
package spelling

import (
	"slices"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
)

const maxTypos = 2

// Closest returns the known word that is one or two typos away from word, or "".
// Among equally close words, it returns the first in the alphabet.
func Closest(word string, known []string) string {
	length := utf8.RuneCountInString(word)
	closest, minDistance := "", min(maxTypos, len(word)/2)+1
	for _, other := range slices.Sorted(slices.Values(known)) {
		if utf8.RuneCountInString(other)+maxTypos < length { // This avoids comparing a huge word.
			continue
		}
		if distance := levenshtein.ComputeDistance(word, other); distance < minDistance {
			closest, minDistance = other, distance
		}
	}
	return closest
}
