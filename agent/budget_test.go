package agent

import (
	"encoding/json"
	"os"
	"testing"
)

func TestTheFirstNoteOfAnEditOpens(t *testing.T) {
	text, err := os.ReadFile("../testdata/formats/v1/stored/agent.json")
	if err != nil {
		t.Fatal(err)
	}
	var last edit
	if err := json.Unmarshal(text, &last); err != nil || last.Version != 1 || len(last.Cluster) != 36 || len(last.Budget) != 64 {
		t.Errorf("got %+v, %v", last, err)
	}
}
