package k3s

import (
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"strings"
)

// nodeName prefers the kubelet's certificate, which has the name that the node
// registered under, with any suffix from --with-node-id. k3s rewrites that file
// at each start, so a damaged one is no reason to fail.
func nodeName(d *disk, dataDir, configured string) string {
	text, _, _ := d.read(filepath.Join(dataDir, "agent", "client-kubelet.crt"))
	if block, _ := pem.Decode([]byte(text)); block != nil {
		if cert, err := x509.ParseCertificate(block.Bytes); err == nil {
			if name, ok := strings.CutPrefix(cert.Subject.CommonName, "system:node:"); ok {
				return name
			}
		}
	}
	if configured != "" {
		return strings.ToLower(configured)
	}
	return strings.ToLower(hostname(d))
}

// hostname returns "" if the host has no name that we can read.
func hostname(d *disk) string {
	if d.path() == "/" {
		name, _ := os.Hostname()
		return name
	}
	text, _, _ := d.read(d.path("/etc/hostname"))
	for line := range strings.Lines(text) {
		if name := strings.TrimSpace(line); name != "" && name[0] != '#' {
			return name
		}
	}
	return ""
}
