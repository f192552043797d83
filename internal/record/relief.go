package record

import "time"

// Relief holds the terms of emergency relief. It stays once Over, so that no
// server's cache can bring it back.
type Relief struct {
	// Millicores is the most that a container may request.
	Millicores int64     `json:"millicores"`
	Until      time.Time `json:"until"`
	Exclude    []string  `json:"exclude,omitempty"`
	// Spared are the workloads whose relieved pods were being replaced.
	Spared []string `json:"spared,omitempty"`
	// Over says that the pods have been restored.
	Over bool `json:"over,omitempty"`
}

// On reports whether pods are to be lowered now.
func (r *Relief) On() bool { return r.Lasts() && time.Now().Before(r.Until) }

// Lasts reports whether pods may still be lowered, be its time up or not.
func (r *Relief) Lasts() bool { return r != nil && !r.Over }
