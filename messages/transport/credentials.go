package transport

import (
	"crypto/ecdh"
	"crypto/hkdf"
	"crypto/sha256"
	"errors"

	zmq "github.com/pebbe/zmq4"
)

const (
	// The user name is not checked, but ZeroMQ picks PLAIN only if there is one.
	plainUser      = "hotpin"
	maxTokenLength = 255 // PLAIN's limit on a password.
)

// credentials are the token, and the CURVE keys that follow from it. Each side
// proves that it has the token by having its key, so no key has to be handed out.
type credentials struct {
	token          string
	server, client *ecdh.PrivateKey
}

func newCredentials(token string) credentials {
	key := func(purpose string) *ecdh.PrivateKey {
		key, _ := ecdh.X25519().NewPrivateKey(Derive(token, purpose)) // Any 32 bytes will do.
		return key
	}
	return credentials{token, key("hotpin curve server"), key("hotpin curve client")}
}

// Derive returns 32 secret bytes for one purpose, which tell nothing of the token.
func Derive(token, purpose string) []byte {
	secret, _ := hkdf.Key(sha256.New, []byte(token), nil, purpose, 32) // Fails only for an absurd length.
	return secret
}

func (c credentials) setUpServer(z *zmq.Socket, mechanism Mechanism) error {
	// The domain tells the ZAP handler which mechanism this socket demands.
	if err := z.SetZapDomain(string(mechanism)); err != nil || mechanism == Plain {
		return errors.Join(err, z.SetPlainServer(1))
	}
	return errors.Join(z.SetCurveServer(1), z.SetCurveSecretkey(z85(c.server.Bytes())))
}

func (c credentials) setUpClient(z *zmq.Socket, mechanism Mechanism) error {
	if mechanism == Plain {
		return errors.Join(z.SetPlainUsername(plainUser), z.SetPlainPassword(c.token))
	}
	return errors.Join(
		z.SetCurveServerkey(z85(c.server.PublicKey().Bytes())),
		z.SetCurvePublickey(z85(c.client.PublicKey().Bytes())),
		z.SetCurveSecretkey(z85(c.client.Bytes())),
	)
}

func z85(key []byte) string { return zmq.Z85encode(string(key)) }
