package api

import (
	"reflect"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/buffer/buffertest"
	"culvert/internal/kafka/wire"
)

// inflate gives each list two entries and each other field a value that is not its default.
func inflate(v reflect.Value) {
	switch {
	case v.Type() == reflect.TypeFor[kmsg.Tags]():
	case v.Kind() == reflect.Struct:
		for _, field := range v.Fields() {
			inflate(field)
		}
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		inflate(v.Elem())
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 2, 2))
		inflate(v.Index(0))
	case v.Kind() == reflect.String:
		v.SetString("name")
	case v.CanInt():
		v.SetInt(77)
	}
}

func entriesIn(v reflect.Value) (n int) {
	switch v = reflect.Indirect(v); {
	case v.Kind() == reflect.Struct:
		for _, field := range v.Fields() {
			n += entriesIn(field)
		}
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() != reflect.Uint8:
		for _, element := range v.Seq2() {
			n += 1 + entriesIn(element)
		}
	}
	return n
}

func eachCounted(visit func(api wire.API, encoded []byte)) {
	for _, d := range Descriptors() {
		for version := d.Min; version <= d.Max && d.Service != Fetching; version++ {
			request := kmsg.RequestForKey(d.Key)
			inflate(fields(request))
			request.SetVersion(version)
			visit(wire.APIOf(request), request.AppendTo(nil))
		}
	}
}

func TestEveryRequestIsCountedAsItIsDecoded(t *testing.T) {
	eachCounted(func(api wire.API, encoded []byte) {
		body := wire.Body{API: api, Frame: buffertest.FrameOf(encoded)}
		counted, err := body.CountRequest()
		decoded, _ := body.DecodeRequest()
		if want := entriesIn(reflect.ValueOf(decoded)); err != nil || counted != want {
			t.Errorf("%v: counted %d of %d entries: %v", api, counted, want, err)
		}
		if len(encoded) > 0 {
			body.Frame = buffertest.FrameOf(encoded[:len(encoded)-1])
			if _, err := body.CountRequest(); err == nil {
				t.Errorf("%v: the count stops short of the end", api)
			}
		}
	})
}

func FuzzCountRequest(f *testing.F) {
	eachCounted(func(api wire.API, encoded []byte) { f.Add(uint8(api.Key), uint8(api.Version), encoded) })
	f.Fuzz(func(t *testing.T, key, version uint8, encoded []byte) {
		api := wire.API{Key: int16(key) % (kmsg.MaxKey + 1), Version: int16(version)}
		if d := Lookup(api.Key); d == nil || d.Service == Fetching || api.Version < d.Min || api.Version > d.Max {
			return
		}
		body := wire.Body{API: api, Frame: buffertest.FrameOf(encoded)}
		wire.FirstPartition(body.Frame)
		counted, err := body.CountRequest()
		if err != nil {
			return
		}
		if decoded, err := body.DecodeRequest(); err == nil && entriesIn(reflect.ValueOf(decoded)) > counted {
			t.Errorf("%v: %d entries were counted, and more decoded", api, counted)
		}
	})
}
