package view

import (
	"reflect"
	"regexp"
	"slices"
	"strings"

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
	scrubStruct(fields(resp), reword)
}

func scrubStruct(v reflect.Value, reword func(string, int16) *string) {
	for i := range v.NumField() {
		switch f := v.Field(i); {
		case f.Type() == tagsType:
			f.SetZero()
		case f.Type() == messageType && !f.IsNil():
			if prefix, isMessage := strings.CutSuffix(v.Type().Field(i).Name, "ErrorMessage"); isMessage {
				f.Set(reflect.ValueOf(reword(f.Elem().String(), int16(v.FieldByName(prefix+"ErrorCode").Int()))))
			}
		case f.Kind() == reflect.Slice && f.Type().Elem().Kind() == reflect.Struct:
			for j := range f.Len() {
				scrubStruct(f.Index(j), reword)
			}
		case reflect.Indirect(f).Kind() == reflect.Struct:
			scrubStruct(reflect.Indirect(f), reword)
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
