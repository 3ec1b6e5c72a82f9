package testbroker

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"time"
)

// Names of the broker's own PEM files.
const (
	caFile         = "ca.pem"
	serverCertFile = "server.pem"
	serverKeyFile  = "server-key.pem"
)

// Certs holds the paths of PEM files for TLS clients.
type Certs struct {
	// CA signed the client's certificate and the server's, which is valid for
	// localhost and 127.0.0.1 only.
	CA string
	// ClientCert and ClientKey log in as guest through the EXTERNAL mechanism.
	ClientCert, ClientKey string
	// OtherCA signed nothing.
	OtherCA string
}

// makeCerts writes the clients' files to dir and returns the server's by name.
func makeCerts(dir string) (Certs, map[string][]byte, error) {
	ca, err := issue("Runnel test CA", nil, authority())
	if err != nil {
		return Certs{}, nil, err
	}
	other, otherErr := issue("Unrelated test CA", nil, authority())
	server, serverErr := issue("localhost", ca, &x509.Certificate{
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		DNSNames:    []string{"localhost"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	})
	client, clientErr := issue("guest", ca, &x509.Certificate{
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	if err := errors.Join(otherErr, serverErr, clientErr); err != nil {
		return Certs{}, nil, err
	}
	certs := Certs{
		CA:         filepath.Join(dir, caFile),
		ClientCert: filepath.Join(dir, "client.pem"),
		ClientKey:  filepath.Join(dir, "client-key.pem"),
		OtherCA:    filepath.Join(dir, "other-ca.pem"),
	}
	serverFiles := map[string][]byte{caFile: ca.certPEM, serverCertFile: server.certPEM, serverKeyFile: server.keyPEM}
	return certs, serverFiles, errors.Join(
		os.WriteFile(certs.CA, ca.certPEM, 0o600),
		os.WriteFile(certs.ClientCert, client.certPEM, 0o600),
		os.WriteFile(certs.ClientKey, client.keyPEM, 0o600),
		os.WriteFile(certs.OtherCA, other.certPEM, 0o600),
	)
}

type identity struct {
	cert            *x509.Certificate
	key             *ecdsa.PrivateKey
	certPEM, keyPEM []byte
}

func authority() *x509.Certificate {
	return &x509.Certificate{IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
}

// issue completes template and has issuer sign it; nil means self-signed.
func issue(name string, issuer *identity, template *x509.Certificate) (*identity, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template.Subject = pkix.Name{CommonName: name}
	template.NotBefore = time.Now().Add(-time.Hour)
	template.NotAfter = time.Now().Add(48 * time.Hour)
	if issuer == nil {
		issuer = &identity{cert: template, key: key}
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, issuer.cert, key.Public(), issuer.key)
	if err != nil {
		return nil, err
	}
	cert, err := x509.ParseCertificate(certDER)
	if err != nil {
		return nil, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	return &identity{
		cert:    cert,
		key:     key,
		certPEM: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}),
		keyPEM:  pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}),
	}, nil
}
