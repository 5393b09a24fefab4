package view

import (
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/api"
	"culvert/internal/kafka/topology"
	"culvert/internal/kafka/wire"
	"culvert/internal/transport"
)

// This file holds what both views do.

var (
	tagsType    = reflect.TypeFor[kmsg.Tags]()
	messageType = reflect.TypeFor[*string]()
)

func fields(message any) reflect.Value { return reflect.ValueOf(message).Elem() }

// scrub deals with what could name a broker although no field says so. It drops
// the tags that we cannot read, and has error messages reworded.
func scrub(resp kmsg.Response, reword func(message string, code int16) *string) {
	v := fields(resp)
	s, known := scrubbings.Load(v.Type())
	if !known {
		s, _ = scrubbings.LoadOrStore(v.Type(), scrubbingOf(v.Type()))
	}
	s.(*scrubbing).apply(v, reword)
}

// scrubbing lists the fields of one of kmsg's structs that scrub looks at, since
// an answer may have a hundred thousand of that struct.
type scrubbing struct {
	tags     []int
	messages []messageField
	inner    []innerField
}

// messageField is an error's text. The index of its code is empty if it has none.
type messageField struct {
	text int
	code []int
}

// innerField is a struct, a pointer to one or a list of them.
type innerField struct {
	index int
	*scrubbing
}

var scrubbings sync.Map // The key is the type of a response.

func scrubbingOf(t reflect.Type) *scrubbing {
	s := new(scrubbing)
	for f := range t.Fields() {
		held := f.Type
		if held.Kind() == reflect.Slice || held.Kind() == reflect.Pointer {
			held = held.Elem()
		}
		switch prefix, isMessage := strings.CutSuffix(f.Name, "ErrorMessage"); {
		case f.Type == tagsType:
			s.tags = append(s.tags, f.Index[0])
		case f.Type == messageType && isMessage:
			code, _ := t.FieldByName(prefix + "ErrorCode")
			s.messages = append(s.messages, messageField{f.Index[0], code.Index})
		case held.Kind() == reflect.Struct:
			s.inner = append(s.inner, innerField{f.Index[0], scrubbingOf(held)})
		}
	}
	return s
}

func (s *scrubbing) apply(v reflect.Value, reword func(string, int16) *string) {
	for _, i := range s.tags {
		v.Field(i).SetZero()
	}
	for _, m := range s.messages {
		if text := v.Field(m.text); !text.IsNil() {
			var code int16
			if m.code != nil {
				code = int16(v.FieldByIndex(m.code).Int())
			}
			text.Set(reflect.ValueOf(reword(text.Elem().String(), code)))
		}
	}
	for _, inner := range s.inner {
		f := reflect.Indirect(v.Field(inner.index))
		if f.Kind() == reflect.Slice {
			for i := range f.Len() {
				inner.apply(f.Index(i), reword)
			}
		} else if f.IsValid() {
			inner.apply(f, reword)
		}
	}
}

// bareHost returns a broker's host if that is telling by itself. Without a dot
// it can be a word such as "kafka".
func bareHost(b *topology.Broker) (host string, telling bool) {
	host, _, _ = transport.ParseHostPort(b.Address)
	return host, strings.Contains(host, ".")
}

func (c *Cluster) namesHost(text string) bool {
	return slices.ContainsFunc(c.topology.Snapshot().Brokers, func(b topology.Broker) bool {
		host, telling := bareHost(&b)
		return strings.Contains(text, b.Address) || telling && strings.Contains(text, host)
	})
}

// placement matches the settings that say where brokers or controllers are.
var placement = regexp.MustCompile(`^((advertised\.)?(listeners|host\.name|port)|controller\.quorum\.(voters|bootstrap\.servers)|zookeeper\.connect)$`)

// isOneBroker is false for the empty name, which is the default of all brokers.
func isOneBroker(kind kmsg.ConfigResourceType, name string) bool {
	return name != "" && (kind == kmsg.ConfigResourceTypeBroker || kind == kmsg.ConfigResourceTypeBrokerLogger)
}

// brokerOf returns the name of a request's resource, and whether that is one broker.
func brokerOf(entry any) (name string, isBroker bool) {
	name = fields(entry).FieldByName("ResourceName").String()
	return name, isOneBroker(fields(entry).FieldByName("ResourceType").Interface().(kmsg.ConfigResourceType), name)
}

func presentCoordinators(a api.Answer, shown func(key string, id int32) wire.Endpoint) {
	req, resp := a.Request.(*kmsg.FindCoordinatorRequest), a.Response.(*kmsg.FindCoordinatorResponse)
	place := func(key string, id int32, code int16) (int32, string, int32) {
		if id < 0 || code != 0 {
			return -1, "", -1
		}
		at := shown(key, id)
		return at.ID, at.Host, at.Port
	}
	resp.NodeID, resp.Host, resp.Port = place(req.CoordinatorKey, resp.NodeID, resp.ErrorCode)
	for i := range resp.Coordinators {
		c := &resp.Coordinators[i]
		c.NodeID, c.Host, c.Port = place(c.Key, c.NodeID, c.ErrorCode)
	}
}
