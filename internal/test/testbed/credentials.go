package testbed

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/keyutil"
)

// The API server has two identities. The admin one is what the product sees,
// and can be rotated. The test bed's own parts ask for the stable one by name,
// so a rotation does not lock them out.
const (
	adminKubeconfigFile  = "admin.yaml"
	stableKubeconfigFile = "stable.yaml"
	stableServerName     = "testbed.invalid"
)

// identity is a CA and one certificate that serves both the API and its admin, as PEM.
type identity struct{ ca, cert, key []byte }

func (p *controlPlane) writeStableCredentials() {
	p.t.Helper()
	id := newIdentity(p.t, "stable")
	p.writeFile("stable-ca.crt", id.ca)
	p.writeFile("stable.crt", id.cert)
	p.writeFile("stable.key", id.key)
	p.writeKubeconfig(stableKubeconfigFile, id, stableServerName)
}

func (p *controlPlane) writeAdminCredentials() {
	p.t.Helper()
	stableCA, err := os.ReadFile(p.path("stable-ca.crt"))
	failOn(p.t, "read the stable CA", err)
	id := newIdentity(p.t, "system:admin")
	p.writeFile("clients.crt", slices.Concat(stableCA, id.ca))
	p.writeFile("admin.crt", id.cert)
	p.writeFile("admin.key", id.key)
	p.writeKubeconfig(adminKubeconfigFile, id, "")
}

func (p *controlPlane) writeKubeconfig(name string, id identity, serverName string) {
	p.t.Helper()
	config := clientcmdapi.NewConfig()
	config.Clusters["default"] = &clientcmdapi.Cluster{Server: "https://" + p.address, CertificateAuthorityData: id.ca, TLSServerName: serverName}
	config.AuthInfos["default"] = &clientcmdapi.AuthInfo{ClientCertificateData: id.cert, ClientKeyData: id.key}
	config.Contexts["default"] = &clientcmdapi.Context{Cluster: "default", AuthInfo: "default"}
	config.CurrentContext = "default"
	failOn(p.t, "write a kubeconfig", clientcmd.WriteToFile(*config, p.path(name)))
}

func (p *controlPlane) writeFile(name string, content []byte) {
	p.t.Helper()
	failOn(p.t, "write "+name, os.WriteFile(p.path(name), content, 0o600))
}

func newIdentity(t testing.TB, user string) identity {
	t.Helper()
	// The API server checks the CA's signature on every request, and RSA's is the quickest to check.
	caKey, err := rsa.GenerateKey(rand.Reader, 2048)
	failOn(t, "make a CA key", err)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	failOn(t, "make a key", err)
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	failOn(t, "encode a key", err)

	from, until := time.Now().Add(-time.Hour), time.Now().Add(7*24*time.Hour)
	ca := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "testbed-ca-" + rand.Text()},
		NotBefore: from, NotAfter: until,
		IsCA: true, BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageCertSign,
	}
	leaf := &x509.Certificate{
		Subject:   pkix.Name{CommonName: user, Organization: []string{"system:masters"}},
		NotBefore: from, NotAfter: until,
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		DNSNames:    []string{stableServerName},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	sign := func(cert *x509.Certificate, holder crypto.Signer) []byte {
		der, err := x509.CreateCertificate(rand.Reader, cert, ca, holder.Public(), caKey)
		failOn(t, "sign a certificate", err)
		return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	}
	return identity{ca: sign(ca, caKey), cert: sign(leaf, key), key: keyPEM}
}
