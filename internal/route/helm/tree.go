package helm

import (
	"maps"
	"slices"
	"strings"
)

// Path is a key of a chart's values, from the top down.
type Path []string

func (p Path) String() string { return strings.Join(p, ".") }

func (p Path) with(keys ...string) Path { return slices.Concat(p, keys) }

// Tree is decoded JSON of a shape that only the chart knows.
type Tree map[string]any

// table returns a value as a Tree, or nil if it is anything else.
func table(value any) Tree {
	fields, _ := value.(map[string]any)
	return fields
}

// clone copies the tables. Lists are shared, as nothing here changes one.
func (t Tree) clone() Tree {
	clone := make(Tree, len(t))
	for key, value := range t {
		if clone[key] = value; table(value) != nil {
			clone[key] = map[string]any(table(value).clone())
		}
	}
	return clone
}

// reach follows a path as far as it exists, and returns what stands there.
func (t Tree) reach(path Path) (value any, depth int) {
	value = map[string]any(t)
	for i, key := range path {
		next, ok := table(value)[key]
		if !ok {
			return value, i
		}
		value = next
	}
	return value, len(path)
}

// get returns the value at a path, or nil.
func (t Tree) get(path Path) any {
	if value, depth := t.reach(path); depth == len(path) {
		return value
	}
	return nil
}

// Set puts a value at a path, making the tables on the way.
func (t Tree) Set(path Path, value any) {
	for _, key := range path[:len(path)-1] {
		if table(t[key]) == nil {
			t[key] = map[string]any{}
		}
		t = table(t[key])
	}
	t[path[len(path)-1]] = value
}

// remove deletes a key, and the tables deeper than keep that are then empty.
func (t Tree) remove(path Path, keep int) {
	if _, depth := t.reach(path); depth < len(path) {
		return
	}
	for n := len(path) - 1; n >= 0; n-- {
		parent := table(t.get(path[:n]))
		if delete(parent, path[n]); len(parent) > 0 || n <= keep {
			return
		}
	}
}

// walk visits every key outside lists, in order.
func (t Tree) walk(above Path, visit func(Path, any)) {
	for _, key := range slices.Sorted(maps.Keys(t)) {
		visit(above.with(key), t[key])
		table(t[key]).walk(above.with(key), visit)
	}
}

// hollow reports whether a value is null, or a table of nothing else.
func hollow(value any) bool {
	for _, inner := range table(value) {
		if !hollow(inner) {
			return false
		}
	}
	return value == nil || table(value) != nil
}
