package messages

import (
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/hotpin/hotpin/internal/base/limit"
)

// SecretsCursor is the first cursor of a backup that has the secrets too.
const SecretsCursor = "secret/"

var validSecretName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// ValidateSecretName reports what is wrong with a secret's name.
func ValidateSecretName(name string) error { return secretNameFaults(name).err() }

func secretNameFaults(name string) (all faults) {
	if before, _, hasValue := strings.Cut(name, "="); hasValue { // The fault must not repeat the value.
		all.require(false, "a secret is named without its value; give the value of %.128s to `hotpin secret set` on standard input", before)
		return all
	}
	all.require(validSecretName.MatchString(name) && len(name) <= limit.NameBytes,
		"the secret's name %.200q is that of a variable, so it must be 1 to %d ASCII letters, digits or '_', and not begin with a digit", name, limit.NameBytes)
	all.require(name != "CUDA_VISIBLE_DEVICES", "a secret cannot be named %s, which is each replica's own device", name)
	return all
}

// Validate reports what is wrong with a secret, without any of its value.
func (s *SetSecret) Validate() error {
	all := secretNameFaults(s.GetName())
	all.require(s.GetValue() != "", "the secret's value is empty; check what supplies it, or remove the secret with `hotpin secret delete`")
	all.require(len(s.GetValue()) <= limit.SecretBytes,
		"the secret's value is over the limit of %d KiB; encrypt it as a file of the bundle, and make its key the secret", limit.SecretBytes>>10)
	all.require(utf8.ValidString(s.GetValue()) && !strings.Contains(s.GetValue(), "\x00"),
		"the secret's value must be UTF-8 text without a NUL; save it as UTF-8, or encode binary data with base64")
	return all.err()
}

func (o *Options) secretFaults() (all faults) {
	listed := map[string]bool{}
	for _, name := range o.Secrets {
		all = append(all, secretNameFaults(name)...)
		_, inEnv := o.Env[name]
		all.require(!inEnv, "%.128s is in both env and secrets; leave it out of one", name)
		all.require(!listed[name] || ValidateSecretName(name) != nil, "secrets lists %s twice", name)
		listed[name] = true
	}
	return all
}
