package report

import (
	"encoding/json"
	"io"
	"regexp"
	"strconv"
	"strings"
)

const masked = "xxxxx"

var (
	// These stop at a bare quote, so that they keep within one string of a JSON line.
	userInfo    = regexp.MustCompile(`://(?:\\.|[^\s"\\])*@`)
	secretParam = regexp.MustCompile(`(?i)([?&][\w.-]*(?:token|password|secret|key|auth)[\w.-]*=)[^\s"\\&]+`)
	// argumentUser finds the credentials in one argument, which may have any character, and no scheme.
	argumentUser = regexp.MustCompile(`(?s)^(?:.*?://(.+)|(?:-[\w-]+=)?(.*:.+))@`)
	// argumentHeader finds an HTTP header, which is echoed if its flag is mistyped or missing.
	argumentHeader = regexp.MustCompile(`(?s)^(?:-[\w-]+=)?((?i:authorization|x-[\w-]+|[\w-]*(?:token|key|secret)):\s*\S.*)`)
)

// mask hides the credentials in URLs, and those in the program's arguments wherever they are echoed.
type mask struct{ typed, headers []string }

func newMask(args []string) mask {
	var m mask
	for _, arg := range args {
		if found := argumentHeader.FindStringSubmatch(arg); found != nil {
			m.headers = append(m.headers, found[1], inner(strconv.Quote(found[1])))
		}
		if found := argumentUser.FindStringSubmatch(arg); found != nil {
			user := found[1] + found[2] + "@"
			// A message may quote it, and the output may then escape the message.
			for _, form := range []string{user, inner(strconv.Quote(user))} {
				var encoded strings.Builder
				encoder := json.NewEncoder(&encoded)
				encoder.SetEscapeHTML(false)
				_ = encoder.Encode(form) // A string always encodes.
				m.typed = append(m.typed, form, line(form), inner(strconv.Quote(form)), inner(strings.TrimSpace(encoded.String())))
			}
		}
	}
	return m
}

func inner(quoted string) string { return quoted[1 : len(quoted)-1] }

func (m mask) text(text string) string {
	for _, header := range m.headers {
		text = strings.ReplaceAll(text, header, masked)
	}
	for _, user := range m.typed {
		text = strings.ReplaceAll(text, user, masked+"@")
	}
	return secretParam.ReplaceAllString(userInfo.ReplaceAllString(text, "://"+masked+"@"), "${1}"+masked)
}

// maskedWriter relies on each Write being whole lines.
type maskedWriter struct {
	mask
	to io.Writer
}

func (w maskedWriter) Write(p []byte) (int, error) {
	if _, err := io.WriteString(w.to, w.text(string(p))); err != nil {
		return 0, err
	}
	return len(p), nil
}
