package standin

import (
	"errors"
	"os"
	"path/filepath"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// WriteCredentials lays a kubeconfig out as k3s keeps its own: admin.kubeconfig
// names the certificates by their paths on the host, which is under root.
func WriteCredentials(kubeconfig, root, dataDir string) error {
	config, err := clientcmd.LoadFromFile(kubeconfig)
	if err != nil {
		return err
	}
	if err := errors.Join(clientcmdapi.MinifyConfig(config), clientcmdapi.FlattenConfig(config)); err != nil {
		return err
	}
	write := func(name string, content []byte) string {
		path := filepath.Join("/", dataDir, "server", name)
		file := filepath.Join(root, path)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, content, 0o600))
		return path
	}
	for _, cluster := range config.Clusters {
		*cluster = clientcmdapi.Cluster{Server: cluster.Server, CertificateAuthority: write("tls/server-ca.crt", cluster.CertificateAuthorityData)}
	}
	for _, user := range config.AuthInfos {
		*user = clientcmdapi.AuthInfo{
			ClientCertificate: write("tls/client-admin.crt", user.ClientCertificateData),
			ClientKey:         write("tls/client-admin.key", user.ClientKeyData),
		}
	}
	content, encodeErr := clientcmd.Write(*config)
	write("cred/admin.kubeconfig", content)
	return errors.Join(err, encodeErr)
}
