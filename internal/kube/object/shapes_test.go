package object

import (
	"maps"
	"reflect"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/k3s-budget/k3s-budget/internal/kube"
)

// fieldsOf notes the kind and the merge rule of every field in a type, by its path in JSON.
func fieldsOf(shape reflect.Type, path, merge string, into map[string]string) map[string]string {
	if shape.Kind() == reflect.Pointer {
		shape = shape.Elem()
	}
	into[path] = shape.Kind().String() + merge
	if shape.Kind() == reflect.Slice || shape.Kind() == reflect.Map {
		fieldsOf(shape.Elem(), path+"[]", "", into)
	} else if shape.Kind() == reflect.Struct {
		for field := range shape.Fields() {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); field.IsExported() {
				fieldsOf(field.Type, path+"."+name, field.Tag.Get("patchStrategy")+field.Tag.Get("patchMergeKey"), into)
			}
		}
	}
	return into
}

func TestOurShapesHaveTheFieldsOfKubernetesTypes(t *testing.T) {
	for _, theirs := range []reflect.Type{
		reflect.TypeFor[rbacv1.Role](), reflect.TypeFor[rbacv1.ClusterRole](), reflect.TypeFor[rbacv1.RoleBinding](),
		reflect.TypeFor[rbacv1.ClusterRoleBinding](), reflect.TypeFor[storagev1.StorageClass](),
	} {
		ours := reflect.TypeOf(goType(kube.Kind{Kind: theirs.Name()}))
		if got, want := fieldsOf(ours, "", "", map[string]string{}), fieldsOf(theirs, "", "", map[string]string{}); !maps.Equal(got, want) {
			t.Errorf("%s has\n%v, want\n%v", theirs.Name(), got, want)
		}
	}
}
