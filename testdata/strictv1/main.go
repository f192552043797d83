// Strictv1 decodes the admission policies and bindings in the files that it is
// given into Kubernetes 1.36's v1 types, and fails on a field that they lack. It
// is a module of its own, as the product is built with an older k8s.io/api.
package main

import (
	"fmt"
	"log"
	"os"

	v1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/json"
)

func main() {
	scheme := runtime.NewScheme()
	if err := v1.AddToScheme(scheme); err != nil {
		log.Fatal(err)
	}
	strict := json.NewSerializerWithOptions(json.DefaultMetaFactory, scheme, scheme, json.SerializerOptions{Strict: true})
	for _, path := range os.Args[1:] {
		text, err := os.ReadFile(path)
		if err != nil {
			log.Fatal(err)
		}
		object, _, err := strict.Decode(text, nil, nil)
		if err != nil {
			log.Fatalf("%s: %v", path, err)
		}
		fmt.Printf("%T\n", object)
	}
}
