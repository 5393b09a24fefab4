package wire

import (
	"bytes"
	"reflect"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// shape is how one value lies on the wire, which is all that it takes to pass over it.
type shape struct {
	kind  shapeKind
	bytes int     // A fixed value has so many.
	parts []shape // These are a struct's fields, or the one element of a list.
}

type shapeKind uint8

const (
	fixedShape shapeKind = iota
	stringShape
	bytesShape
	listShape
	structShape
	optionalShape // It is a struct behind a byte that is negative for none.
)

// versionsPerKey is above the newest version of any API.
const versionsPerKey = 32

var shapes [kmsg.MaxKey + 1][versionsPerKey]atomic.Pointer[shape]

// shapeOf returns the shape of a request's body. kmsg publishes no schema, so
// this finds one by experiment: a field is part of a version if changing it changes
// the encoding. That does not hold for tagged fields, which among the requests
// that Culvert serves only Fetch has.
func shapeOf(api API) *shape {
	known := &shapes[api.Key][api.Version]
	if known.Load() == nil {
		request := kmsg.RequestForKey(api.Key)
		request.SetVersion(api.Version)
		found, _ := explore(request, reflect.ValueOf(request).Elem())
		known.Store(&found)
	}
	return known.Load()
}

// explore changes v, which is part of request, and returns its shape and
// whether it is encoded at all.
func explore(request kmsg.Request, v reflect.Value) (s shape, present bool) {
	before := request.AppendTo(nil)
	switch t := v.Type(); {
	case t.Kind() == reflect.Struct:
		s.kind = structShape
		for field, value := range v.Fields() {
			if field.Type == reflect.TypeFor[kmsg.Tags]() || field.Name == "Version" && v.Addr().Interface() == request {
				continue
			}
			if part, present := explore(request, value); present {
				s.parts = append(s.parts, part)
			}
		}
	case t == reflect.TypeFor[[]byte]():
		s.kind = bytesShape
		v.SetBytes([]byte{1})
	case t == reflect.TypeFor[*string]():
		s.kind = stringShape
		v.Set(reflect.ValueOf(new("x")))
	case t.Kind() == reflect.String:
		s.kind = stringShape
		v.SetString("x")
	case t.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(t, 1, 1))
		element, _ := explore(request, v.Index(0))
		s = shape{kind: listShape, parts: []shape{element}}
	case t.Kind() == reflect.Pointer:
		v.Set(reflect.New(t.Elem()))
		s, _ = explore(request, v.Elem())
		s.kind = optionalShape
	default:
		s.bytes = int(t.Size())
		changeFixed(v)
	}
	return s, !bytes.Equal(before, request.AppendTo(nil))
}

func changeFixed(v reflect.Value) {
	switch {
	case v.CanInt():
		v.SetInt(v.Int() + 1)
	case v.CanUint():
		v.SetUint(v.Uint() + 1)
	case v.CanFloat():
		v.SetFloat(v.Float() + 1)
	case v.Kind() == reflect.Array:
		changeFixed(v.Index(0))
	default:
		v.SetBool(!v.Bool())
	}
}
