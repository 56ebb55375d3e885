package dashboard

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"strconv"
	"strings"
	"time"

	"github.com/hotpin/hotpin/messages/transport"
)

// NewPass returns a credential that every scheduler with this token admits until it expires.
// It is stored nowhere, and reveals nothing about the token.
func NewPass(token string, expires time.Time) string {
	seconds := strconv.FormatInt(expires.Unix(), 10)
	signature := hmac.New(sha256.New, transport.Derive(token, "hotpin dashboard pass"))
	signature.Write([]byte(seconds))
	return seconds + "." + base64.RawURLEncoding.EncodeToString(signature.Sum(nil))
}

// IsPass reports whether [NewPass] made pass from token, and it has not expired.
func IsPass(token, pass string, now time.Time) bool {
	claimed, _, _ := strings.Cut(pass, ".")
	seconds, err := strconv.ParseInt(claimed, 10, 64)
	return err == nil && now.Unix() < seconds && hmac.Equal([]byte(pass), []byte(NewPass(token, time.Unix(seconds, 0))))
}
