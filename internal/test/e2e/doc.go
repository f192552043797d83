// Package e2e tests the built binary, as an operator runs it, against the test bed.
package e2e
