package helm

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/k3s-budget/k3s-budget/internal/kube"
)

// ErrFailed marks a run of helm that the same input would make fail again.
var ErrFailed = errors.New("helm failed")

var errKilled = errors.New("helm was killed")

var (
	template = regexp.MustCompile(`[\w.-]+/templates/[\w./-]+(:\d+)?`)
	policy   = regexp.MustCompile(`(ValidatingAdmissionPolicy|admission webhook) ['"][\w.-]+['"]`)
)

// fault puts helm's complaint in our own words, since helm's may quote values.
func fault(said string) error {
	has := func(phrase string) bool { return strings.Contains(said, phrase) }
	why := "its message is left out, as it may quote values"
	switch {
	case has("cluster unreachable"), has("connection refused") && !has("webhook"):
		return fmt.Errorf("%w: helm could not reach the cluster", kube.ErrFailed)
	case has("another operation (install/upgrade/rollback) is in progress"), has("release: already exists"):
		return fmt.Errorf("another helm command is running on the release: %w", kube.ErrStale)
	case has("unknown flag"), has(`for "--dry-run" flag`):
		why = "it is older than 3.13"
	case has("specifications of the schema"):
		why = "the chart's schema rejects the values"
	case policy.MatchString(said):
		why = policy.FindString(said) + " denied a change"
	case template.MatchString(said):
		why = "the chart does not render, at " + template.FindString(said)
	case has("is forbidden"):
		why = "the cluster forbids one of its requests"
	case has("no matches for kind"):
		why = "the release has an object of a kind that the cluster no longer serves"
	}
	return fmt.Errorf("%w: %s", ErrFailed, why)
}
