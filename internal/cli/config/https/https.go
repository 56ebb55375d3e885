// Package https owns the rule that no token crosses a network over plain HTTP unless the user allows it,
// and the settings that satisfy that rule.
package https

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"

	"github.com/spf13/pflag"

	"github.com/hotpin/hotpin/internal/base/textfile"
	"github.com/hotpin/hotpin/internal/launcher"
	"github.com/hotpin/hotpin/messages/transport"
)

const (
	// AllowPlain is the name of the flag that lifts the rule.
	AllowPlain = "allow-plain-http"
	// OrAllowPlain is the last remedy that every refusal of plain HTTP offers.
	OrAllowPlain = "or set --" + AllowPlain + " if something else protects that link, such as a TLS proxy or a VPN"
)

// Settings say what protects the tokens that go over HTTP beyond loopback.
type Settings struct {
	Cert, Key  string
	AllowPlain bool
}

// Declare adds the settings to flags.
func (s *Settings) Declare(flags *pflag.FlagSet) {
	flags.StringVar(&s.Cert, "tls-cert", "", "serve HTTPS, with the certificate chain in this PEM `file`")
	flags.StringVar(&s.Key, "tls-key", "", "the PEM `file` of that certificate's key")
	DeclareAllowPlain(flags, &s.AllowPlain)
}

// DeclareAllowPlain adds only --allow-plain-http to flags.
func DeclareAllowPlain(flags *pflag.FlagSet, allow *bool) {
	flags.BoolVar(allow, AllowPlain, false, "let tokens go over plain HTTP beyond loopback, because something else protects that link")
}

// TLS reads the certificate. It returns nil if the settings are for plain HTTP.
func (s *Settings) TLS() (*tls.Config, error) {
	if s.Cert == "" && s.Key == "" {
		return nil, nil
	} else if s.Cert == "" || s.Key == "" {
		return nil, errors.New("--tls-cert and --tls-key go together; give both, or neither")
	}
	return LoadKeyPair("--tls", s.Cert, s.Key)
}

// LoadKeyPair reads a certificate and its key. Its error names the flags flagPrefix-cert and flagPrefix-key.
func LoadKeyPair(flagPrefix, certFile, keyFile string) (*tls.Config, error) {
	chain, chainErr := textfile.Read(certFile)
	key, keyErr := textfile.Read(keyFile)
	certificate, err := tls.X509KeyPair(chain, key)
	if err = cmp.Or(chainErr, keyErr, err); err != nil {
		return nil, fmt.Errorf("%s-cert and %[1]s-key must be a certificate and its unencrypted key, as PEM files: %w", flagPrefix, err)
	}
	return &tls.Config{Certificates: []tls.Certificate{certificate}}, nil
}

// MayServeOn reports whether an HTTP port on host may take tokens.
func (s *Settings) MayServeOn(host string) bool {
	return s.Cert != "" || s.AllowPlain || transport.IsLoopback(host)
}

// Listen binds the address that the named flag gave, unless tokens would reach it over a network unprotected.
// The TLS configuration is nil for plain HTTP.
func (s *Settings) Listen(address, flag string) (*net.TCPListener, *tls.Config, error) {
	config, err := s.TLS()
	if err != nil {
		return nil, nil, err
	}
	listener, err := launcher.Listen(address, flag)
	if err != nil {
		return nil, nil, err
	}
	if !s.MayServeOn(transport.BoundAddress("", listener).Host) {
		_ = listener.Close() // It has accepted no connection.
		return nil, nil, fmt.Errorf("%s (%s) is beyond loopback, where plain HTTP would expose tokens; set --tls-cert and --tls-key, %s", flag, address, OrAllowPlain)
	}
	return listener, config, nil
}

// Scheme returns "https://" if the settings have a certificate, and otherwise "http://".
func (s *Settings) Scheme() string {
	if s.Cert == "" {
		return "http://"
	}
	return "https://"
}

// ExposesTokens reports whether a URL is plain HTTP beyond loopback.
func ExposesTokens(text string) bool {
	u, err := url.Parse(text)
	return err == nil && u.Scheme == "http" && !transport.IsLoopback(u.Hostname())
}
