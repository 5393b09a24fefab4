package api

import (
	"reflect"
	"slices"
	"sync"
)

// fieldNames holds those of each of kmsg's structs, by its type. FieldByName
// would decode them anew for every entry of a request.
var fieldNames sync.Map

func fields(message any) reflect.Value { return reflect.ValueOf(message).Elem() }

// member returns a struct's field, or the zero Value if it has none of that name.
func member(v reflect.Value, name string) reflect.Value {
	if i := slices.Index(namesOf(v.Type()), name); i >= 0 {
		return v.Field(i)
	}
	return reflect.Value{}
}

func namesOf(t reflect.Type) []string {
	if known, ok := fieldNames.Load(t); ok {
		return known.([]string)
	}
	var names []string
	for f := range t.Fields() {
		names = append(names, f.Name)
	}
	fieldNames.Store(t, names)
	return names
}
