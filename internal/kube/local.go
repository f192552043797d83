package kube

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Local is the Source for this host's k3s. It takes an address and
// certificates from k3s's files, and never a plugin, a token or a proxy.
type Local struct {
	// Admin is the kubeconfig that k3s keeps for itself.
	Admin string
	// Shared is the copy for people, who merge other clusters into it. It counts only where Admin is absent.
	Shared string
	// CA signs this host's API server, and so tells its entry in Shared from the others.
	CA string
	// Root holds the files that the kubeconfigs name.
	Root string
}

func (l Local) read() (*clientcmdapi.Config, error) {
	file, err := File(l.Admin).parse()
	if errors.Is(err, errNoKubeconfig) {
		return l.readShared(err)
	} else if err != nil {
		return nil, err
	}
	if own := l.extract(file, file.CurrentContext); own != nil {
		return own, nil
	}
	return nil, unusable(l.Admin)
}

func (l Local) readShared(noAdmin error) (*clientcmdapi.Config, error) {
	file, err := File(l.Shared).parse()
	if errors.Is(err, errNoKubeconfig) {
		return nil, noAdmin
	} else if err != nil {
		return nil, err
	}
	ca, err := os.ReadFile(l.CA)
	if _, noServer := os.Stat(filepath.Dir(filepath.Dir(l.CA))); errors.Is(err, fs.ErrNotExist) && noServer == nil {
		// On a server with no CA to go by, only the entry that k3s itself writes will do.
		if own := l.extract(file, "default"); own != nil && onLoopback(own.Clusters[Manager].Server) {
			return own, nil
		}
	}
	if ca = bytes.TrimSpace(ca); err != nil || len(ca) == 0 {
		return nil, fmt.Errorf("%w, and no readable %s to identify this host's cluster", noAdmin, l.CA)
	}
	// k3s names its own context "default". Any other may have a user with fewer rights.
	for _, name := range append([]string{"default"}, slices.Sorted(maps.Keys(file.Contexts))...) {
		if own := l.extract(file, name); own != nil {
			// Cloned hosts share a CA, and a tunnel or a local test cluster shares the loopback address.
			if cluster := own.Clusters[Manager]; onLoopback(cluster.Server) && bytes.Equal(bytes.TrimSpace(cluster.CertificateAuthorityData), ca) {
				return own, nil
			}
		}
	}
	return nil, fmt.Errorf("%w, and %s has no client certificate for this host's cluster", noAdmin, l.Shared)
}

// extract copies a context's address and certificates into a kubeconfig of
// their own. It returns nil if the context lacks any of them.
func (l Local) extract(file *clientcmdapi.Config, name string) *clientcmdapi.Config {
	context := file.Contexts[name]
	if context == nil {
		return nil
	}
	cluster, user := file.Clusters[context.Cluster], file.AuthInfos[context.AuthInfo]
	if cluster == nil || user == nil || len(user.ClientKeyData) == 0 && user.ClientKey == "" {
		return nil
	}
	ca := cluster.CertificateAuthorityData
	if len(ca) == 0 {
		ca, _ = os.ReadFile(l.path(cluster.CertificateAuthority))
	}
	if address, err := url.Parse(cluster.Server); err != nil || address.Scheme != "https" || len(ca) == 0 {
		return nil
	}
	own := clientcmdapi.NewConfig()
	own.Clusters[Manager] = &clientcmdapi.Cluster{Server: cluster.Server, CertificateAuthorityData: ca}
	own.AuthInfos[Manager] = &clientcmdapi.AuthInfo{
		ClientCertificate: l.path(user.ClientCertificate), ClientCertificateData: user.ClientCertificateData,
		ClientKey: l.path(user.ClientKey), ClientKeyData: user.ClientKeyData,
	}
	own.Contexts[Manager], own.CurrentContext = &clientcmdapi.Context{Cluster: Manager, AuthInfo: Manager}, Manager
	return own
}

// path finds a file that a kubeconfig names, from any working directory. k3s writes absolute paths.
func (l Local) path(name string) string {
	if name == "" {
		return ""
	}
	path, _ := filepath.Abs(filepath.Join(l.Root, filepath.Join("/", name)))
	return path
}

func onLoopback(server string) bool {
	address, err := url.Parse(server)
	if err != nil {
		return false
	}
	ip, _ := netip.ParseAddr(address.Hostname())
	return ip.IsLoopback() || address.Hostname() == "localhost"
}

func (l Local) String() string { return l.Admin }
