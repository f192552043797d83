package record

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k3s-budget/k3s-budget/internal/budget"
	"github.com/k3s-budget/k3s-budget/internal/hint"
	"github.com/k3s-budget/k3s-budget/internal/host/disk"
	"github.com/k3s-budget/k3s-budget/internal/kube"
)

// ConfigMap is where the cluster keeps the record.
var ConfigMap = kube.ConfigMaps.Named(metav1.NamespaceSystem, "k3s-budget")

const (
	recordKey  = "record.json"
	damagedKey = "damaged.json"
)

// Store is the record's two homes. API is nil while the cluster is away, and
// Dir is empty on a machine that is no k3s server.
type Store struct {
	API *kube.Client
	Dir string
}

// CachePath is the file that holds the cache.
func (s Store) CachePath() string { return filepath.Join(s.Dir, recordKey) }

type cache struct {
	Version int    `json:"version"`
	Cluster string `json:"cluster,omitempty"`
	Record  Record `json:"record"`
}

// Snapshot is the record as read at one moment, with what it takes to save it.
type Snapshot struct {
	Record
	Warnings []error

	store     Store
	cluster   string
	cached    []byte
	configMap *corev1.ConfigMap
	damaged   bool
}

// Load reads the record and writes nothing. For each entry the later of the
// cluster's and the cache's counts: that sends offline changes, and fills in
// what the cluster has lost, since entries are never deleted on purpose.
func (s Store) Load(ctx context.Context) (*Snapshot, error) {
	snap := &Snapshot{store: s, Record: Record{Version: version, Items: map[string]*Item{}}}
	if err := snap.readCache(); err != nil {
		return nil, err
	}
	if s.API == nil {
		return snap, nil
	}
	if snap.cluster != s.API.ID {
		snap.ForgetCluster()
	}
	snap.cluster = s.API.ID
	var err error
	if snap.configMap, err = kube.Get[corev1.ConfigMap](ctx, s.API, ConfigMap); err != nil || snap.configMap == nil {
		return snap, err
	}
	var stored Record
	if err = Decode([]byte(snap.configMap.Data[recordKey]), &stored); err == nil {
		err = stored.validate()
	}
	if errors.Is(err, ErrNewer) {
		return nil, fmt.Errorf("%s: %w", ConfigMap, err)
	}
	if err != nil {
		snap.damaged = true
		snap.Warnings = append(snap.Warnings, hint.With(fmt.Errorf("the record in %s is damaged: %w", ConfigMap, err),
			"the agent or the next apply rebuilds it from this server's cache and copies, and keeps the old text as "+damagedKey))
		return snap, nil
	}
	for name, item := range stored.Items {
		if name != budget.Reserved {
			snap.Items[name] = item.merge(snap.Items[name])
		}
	}
	if !snap.Relief.changed().After(stored.Relief.changed()) {
		snap.Relief = stored.Relief
	}
	return snap, nil
}

func (snap *Snapshot) readCache() error {
	if snap.store.Dir == "" {
		return nil
	}
	file, err := disk.Read(snap.store.CachePath())
	if err == nil && !file.Exists {
		return nil
	}
	var c cache
	if err == nil {
		err = Decode(file.Data, &c)
	}
	if err == nil {
		err = c.Record.validate()
	}
	snap.cached = file.Data
	switch {
	case errors.Is(err, ErrNewer):
		return fmt.Errorf("%s: %w", file.Path, err)
	case err != nil:
		snap.Warnings = append(snap.Warnings, hint.With(fmt.Errorf("ignoring the cache %s: %w", file.Path, err),
			"the agent or the next apply writes it again"))
	default:
		snap.Record, snap.cluster = c.Record, c.Cluster
	}
	return nil
}

// ForgetCluster drops what was cached from a cluster that is gone. What was
// applied offline, before there was any cluster, stays.
func (snap *Snapshot) ForgetCluster() {
	if snap.cluster != "" {
		snap.Record, snap.cluster = Record{Version: version, Items: map[string]*Item{}}, ""
	}
}

// Detach cuts the snapshot off from both homes, so that changes to it stay in memory.
func (snap *Snapshot) Detach() { snap.store = Store{} }

// Change returns an entry's item for the caller to alter before Save.
func (snap *Snapshot) Change(name string) *Item {
	if snap.Items[name] == nil {
		snap.Items[name] = &Item{Applied: To(nil)}
	}
	item := snap.Items[name]
	item.Changed = after(item.Changed)
	return item
}

// Current returns kube.ErrStale if the cluster's record has changed since it was read.
func (snap *Snapshot) Current(ctx context.Context) error {
	if snap.store.API == nil || snap.configMap == nil {
		return nil
	}
	now, err := kube.Get[metav1.PartialObjectMetadata](ctx, snap.store.API, ConfigMap)
	if err == nil && (now == nil || now.ResourceVersion != snap.configMap.ResourceVersion) {
		return fmt.Errorf("the record: %w", kube.ErrStale)
	}
	return err
}

// Save writes the record to whichever of its homes holds something else. It
// returns kube.ErrStale if another writer came first.
func (snap *Snapshot) Save(ctx context.Context) error {
	if snap.store.API == nil {
		return snap.writeCache()
	}
	if snap.damaged && snap.store.Dir == "" {
		// Starting afresh would take the budget's values for the owners', and outrank every server's cache.
		return hint.With(fmt.Errorf("the record in %s is damaged, and this machine has no cache of it", ConfigMap), "run this on a k3s server")
	}
	if err := snap.writeConfigMap(ctx); err != nil {
		return err
	}
	// A full disk must not stop a change that the cluster has already recorded.
	if err := snap.writeCache(); err != nil {
		if reserved := snap.Items[budget.Reserved]; reserved != nil && reserved.Pending != nil {
			return err
		}
		snap.Warnings = append(snap.Warnings, fmt.Errorf("cannot cache the record: %w", err))
		// An outdated cache would be believed if the cluster's record were lost,
		// while without one the copies are. A read-only disk keeps it.
		_ = disk.Remove(snap.store.CachePath())
	}
	return nil
}

func (snap *Snapshot) writeConfigMap(ctx context.Context) error {
	// A reservation is one node's alone, so only that node's cache has it.
	shared := snap.Record
	shared.Items = maps.Clone(snap.Items)
	delete(shared.Items, budget.Reserved)
	if snap.configMap == nil && shared.empty() {
		return nil
	}
	text, err := json.MarshalIndent(shared, "", "  ")
	if err != nil {
		return err
	}
	next := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: ConfigMap.Namespace, Name: ConfigMap.Name}}
	write := kube.Write[*corev1.ConfigMap]{Ref: ConfigMap, Body: next}
	send := write.Create
	if snap.configMap != nil {
		if snap.configMap.Data[recordKey] == string(text) {
			return nil
		}
		snap.configMap.DeepCopyInto(next)
		send = write.Replace
	}
	if next.Data == nil {
		next.Data = map[string]string{}
	}
	if snap.damaged {
		next.Data[damagedKey] = next.Data[recordKey]
	}
	next.Data[recordKey] = string(text)
	stored, err := send(ctx, snap.store.API)
	if err != nil {
		return err
	}
	snap.configMap, snap.damaged = next, false
	return json.Unmarshal(stored, next)
}

func (snap *Snapshot) writeCache() error {
	if snap.store.Dir == "" {
		return nil
	}
	// What a killed write left does no harm, so a failure to remove it is none.
	_ = disk.Sweep(snap.store.CachePath())
	if snap.cached == nil && snap.empty() {
		return nil
	}
	text, err := json.MarshalIndent(cache{version, snap.cluster, snap.Record}, "", "  ")
	if err != nil || bytes.Equal(text, snap.cached) {
		return err
	}
	if err := disk.Write(snap.store.CachePath(), text, time.Now()); err != nil {
		return err
	}
	snap.cached = text
	return nil
}
