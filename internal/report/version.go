package report

type versionJSON struct {
	envelope
	Release string `json:"release"`
}

// Version says which release of the program this is.
func (p *Printer) Version(release string) {
	if p.Format == JSON {
		emit(p, versionJSON{p.envelope(nil), release})
	} else {
		p.printf("k3s-budget version %s\n", release)
	}
}
