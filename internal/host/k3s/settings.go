package k3s

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"
)

// flagNames maps each spelling of the flags that we read to its long name.
// Every other flag is dropped unread, tokens among them.
var flagNames = map[string]string{
	"config": "config", "c": "config",
	"data-dir": "data-dir", "d": "data-dir",
	"write-kubeconfig": "write-kubeconfig", "o": "write-kubeconfig",
	"node-name":   "node-name",
	"disable":     "disable",
	"kubelet-arg": "kubelet-arg",
}

// flags holds the values of each flag, by long name and in order.
type flags map[string][]Setting

// replaced, before a name, holds the last file that replaced the flag's earlier values.
const replaced = "replaced "

// settings is what one service's k3s would start with.
type settings struct {
	dataDir, kubeconfig, nodeName string
	config, kubeletArgsReset      string
	kubeletConfig                 string
	disables, kubeletArgs         []Setting
	configured                    bool // a config file or drop-in exists
}

// readSettings follows k3s, which puts the config file's values in front of
// its command line. So lists add up, the last single value wins, and the
// environment only fills in for a flag that neither gives.
func readSettings(d *disk, svc service) (settings, error) {
	resolve := func(path string) string {
		if filepath.IsAbs(path) {
			return d.path(path)
		}
		return d.path(svc.workDir, path)
	}
	line := commandFlags(svc.args)
	config := svc.env["K3S_CONFIG_FILE"].Value
	if given := line["config"]; config == "" && len(given) > 0 {
		config = given[0].Value // here alone, k3s takes the first
	}
	config = resolve(cmp.Or(config, "/etc/rancher/k3s/config.yaml"))
	file, configured, err := readConfig(d, config)
	if err != nil {
		return settings{}, err
	}
	list := func(name string) []Setting {
		return slices.DeleteFunc(slices.Concat(file[name], line[name]), func(s Setting) bool { return s.Value == "" })
	}
	single := func(name, variable, fallback string) string {
		all := slices.Concat([]Setting{svc.env[variable]}, file[name], line[name])
		return cmp.Or(all[len(all)-1].Value, fallback)
	}
	home := cmp.Or(svc.env["HOME"].Value, "/root")
	dataDir := strings.NewReplacer("${HOME}", home, "$HOME", home, "~", home).
		Replace(single("data-dir", "K3S_DATA_DIR", "/var/lib/rancher/k3s"))
	var kubeletConfig string
	for _, arg := range list("kubelet-arg") {
		if path, ok := strings.CutPrefix(strings.TrimPrefix(arg.Value, "--"), "config="); ok && path != "" {
			kubeletConfig = d.watch(resolve(path))
		}
	}
	return settings{
		kubeletConfig:    kubeletConfig,
		dataDir:          resolve(dataDir),
		kubeconfig:       resolve(single("write-kubeconfig", "K3S_KUBECONFIG_OUTPUT", "/etc/rancher/k3s/k3s.yaml")),
		nodeName:         single("node-name", "K3S_NODE_NAME", ""),
		disables:         list("disable"),
		kubeletArgs:      list("kubelet-arg"),
		configured:       configured,
		config:           config,
		kubeletArgsReset: cmp.Or(file[replaced+"kubelet-arg"]...).Where,
	}, nil
}

// commandFlags picks our flags out of a command line. k3s takes one dash or
// two before any name, where pflag would read -disable as "-d isable".
func commandFlags(args []Setting) flags {
	found := flags{}
	for i := 0; i < len(args); i++ {
		arg := args[i]
		// systemd passes a note on as words, the first of them `#` or `\ #`,
		// and k3s reads no flag past such a word.
		if arg.Value == "--" || strings.HasPrefix(strings.TrimLeft(arg.Value, "\\ \t"), "#") {
			break
		}
		spelling, isFlag := strings.CutPrefix(arg.Value, "-")
		spelling, value, hasValue := strings.Cut(strings.TrimPrefix(spelling, "-"), "=")
		name := flagNames[spelling]
		switch {
		case !isFlag || name == "":
		case hasValue:
			found[name] = append(found[name], Setting{value, arg.Where})
		case i+1 < len(args):
			i++
			found[name] = append(found[name], args[i])
		}
	}
	return found
}
