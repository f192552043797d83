package k3s

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
)

func openRCServices(d *disk) ([]service, error) {
	names, err := d.list(d.path("/etc/init.d"))
	if err != nil {
		return nil, err
	}
	var services []service
	for _, name := range names {
		// A dot or a tilde marks a backup, such as k3s-agent.bak.
		if !isK3sName(name) || strings.ContainsAny(name, ".~") {
			continue
		}
		svc, err := readOpenRC(d, name)
		if err != nil {
			return nil, err
		}
		if svc.runsNode() {
			services = append(services, svc)
		}
	}
	return services, nil
}

// readOpenRC reads the plain assignments of a service script, and runs none of it.
func readOpenRC(d *disk, name string) (service, error) {
	svc := service{name: name, env: map[string]Setting{}}
	variables := map[string]string{"RC_SVCNAME": name}
	lookup := func(ref string) string {
		key, fallback, _ := strings.Cut(strings.Replace(ref, ":=", ":-", 1), ":-")
		return cmp.Or(variables[key], strings.Trim(fallback, `"`))
	}
	for _, file := range []string{d.path("/etc/conf.d", name), d.path("/etc/init.d", name)} {
		text, _, err := d.read(file)
		if err != nil {
			return service{}, err
		}
		for _, a := range assignments(text, shellSyntax) {
			value := os.Expand(a.value, lookup)
			variables[a.key] = value
			if a.exported {
				svc.env[a.key] = Setting{value, file}
			}
			if a.key == "command_args" {
				// OpenRC hands this to eval, so the shell reads it a second time.
				words, err := splitWords(value, shellSyntax)
				if err != nil {
					return service{}, quoteError(directive{file: file, line: a.line}, a.key)
				}
				svc.args = located(words, file)
			}
		}
	}
	if name != "k3s" && !strings.HasPrefix(filepath.Base(variables["command"]), "k3s") {
		return service{}, nil
	}
	if svc.isAgent() || !svc.runsNode() {
		return svc, nil
	}
	for _, file := range []string{d.path("/etc/environment"), d.path("/etc/rancher/k3s", name+".env")} {
		text, _, err := d.read(file)
		if err != nil {
			return service{}, err
		}
		for _, a := range assignments(text, shellSyntax) {
			svc.env[a.key] = Setting{a.value, file}
		}
	}
	svc.enabled = exists(d.watch(d.path("/etc/runlevels/default", name)))
	return svc, nil
}
