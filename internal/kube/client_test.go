package kube

import (
	"errors"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func TestOnlyAnswersThatMayPassCountAsAway(t *testing.T) {
	pods := schema.GroupResource{Resource: "pods"}
	for answer, away := range map[error]bool{
		apierrors.NewResourceExpired("the continue token is too old"): true,
		apierrors.NewUnauthorized("an old certificate"):               true,
		apierrors.NewTooManyRequests("slow down", 1):                  true,
		apierrors.NewServiceUnavailable("starting"):                   true,
		apierrors.NewNotFound(pods, "a"):                              false,
		apierrors.NewForbidden(pods, "a", errors.New("a policy")):     false,
		apierrors.NewConflict(pods, "a", errors.New("changed")):       false,
	} {
		if got := errors.Is(classify(answer), ErrAway); got != away {
			t.Errorf("%v: away is %t, want %t", answer, got, away)
		}
	}
}
