package messages

import (
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"slices"
	"strings"

	"github.com/hotpin/hotpin/internal/base/limit"
)

// AccessKeyPrefix begins the secret of every access key. It tells one from a token, and lets a scanner find one that has leaked.
const AccessKeyPrefix = "hpk_"

var validSHA256 = regexp.MustCompile(`^[0-9a-f]{64}$`)

// HashAccessKey returns the [AccessKey.Sha256] of a secret. A secret is random and long, so a quick hash with no salt is enough.
func HashAccessKey(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}

// Allows reports whether the key may call a function, or a method that is given as FUNCTION/METHOD.
func (k *AccessKey) Allows(name string) bool {
	function, _, _ := strings.Cut(name, "/")
	return slices.Contains(k.GetAllow(), function)
}

// Validate reports everything that is wrong with an access key that is about to be stored.
func (k *AccessKey) Validate() error {
	isName := func(name string) bool { return validName.MatchString(name) && len(name) <= limit.NameBytes }
	var all faults
	all.require(isName(k.GetName()), "a key's name (%.200q) must be 1 to %d letters, digits, '_', '.' or '-', and not begin with '.' or '-'", k.GetName(), limit.NameBytes)
	all.require(validSHA256.MatchString(k.GetSha256()), "a key's sha256 must be 64 hexadecimal digits in lower case")
	all.require(len(k.GetAllow()) > 0 && len(k.GetAllow()) <= limit.AllowedFunctions,
		"a key must allow 1 to %d functions, and this one allows %d", limit.AllowedFunctions, len(k.GetAllow()))
	for _, name := range k.GetAllow() {
		all.require(isName(name), "%.200q is not a function's name; name each function in full, and its methods are allowed with it", name)
	}
	return all.err()
}
