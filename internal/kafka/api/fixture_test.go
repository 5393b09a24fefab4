package api_test

import (
	"fmt"
	"reflect"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/api"
	"culvert/internal/kafka/kafkatest"
	"culvert/internal/kafka/wire"
)

// fixture is a cluster that speaks every version of every API, in which broker
// i leads partition i and coordinates keys[i].
type fixture struct {
	*kafkatest.Cluster
	topic *kafkatest.Topic
	keys  []string
}

func run(t *testing.T, test func(*testing.T, *fixture)) {
	t.Helper()
	kafkatest.Run(t, func(t *testing.T, c *kafkatest.Cluster) {
		f := &fixture{Cluster: c, topic: c.CreateTopic("orders", 3)}
		for _, b := range c.Brokers {
			f.keys = append(f.keys, c.KeyOn(b, "key"))
		}
		native := kafkatest.Ask[*kmsg.ApiVersionsResponse](c.Brokers[0].Connect(), kmsg.NewPtrApiVersionsRequest())
		c.Intercept(kafkatest.AnyKey, func(call *kafkatest.Call) kmsg.Response { return speakEverything(native, call) })
		test(t, f)
	})
}

// speakEverything gives kfake a request in the nearest version that it knows,
// and answers by itself where it knows none.
func speakEverything(native *kmsg.ApiVersionsResponse, call *kafkatest.Call) kmsg.Response {
	original := call.Request
	oldest, newest, known := wire.Range(native, original.Key())
	if !known {
		resp := original.ResponseKind()
		if req, ok := original.(*kmsg.StreamsGroupDescribeRequest); ok {
			for _, group := range req.Groups {
				described := resp.(*kmsg.StreamsGroupDescribeResponse)
				described.Groups = append(described.Groups, kmsg.StreamsGroupDescribeResponseGroup{Group: group})
			}
		}
		return resp
	}
	nearest := *call
	nearest.Request = kmsg.RequestForKey(original.Key())
	reflect.ValueOf(nearest.Request).Elem().Set(reflect.ValueOf(original).Elem())
	nearest.Request.SetVersion(min(max(original.GetVersion(), oldest), newest))
	resp := nearest.Execute()
	if offered, ok := resp.(*kmsg.ApiVersionsResponse); ok {
		offered.ApiKeys = nil
		for key := range int16(kmsg.MaxKey + 1) {
			offered.ApiKeys = append(offered.ApiKeys, kmsg.ApiVersionsResponseApiKey{ApiKey: key, MaxVersion: kmsg.RequestForKey(key).MaxVersion()})
		}
	}
	if resp != nil {
		resp.SetVersion(original.GetVersion())
	}
	return resp
}

// versions returns those that Culvert offers. Under the race detector, to which
// they are all alike, it is just the newest.
func versions(key kmsg.Key) (all []int16) {
	d := api.Lookup(key.Int16())
	for version := d.Min; version <= d.Max; version++ {
		all = append(all, version)
	}
	return all[len(all)-max(kafkatest.Many(len(all)), 1):]
}

// sample returns a request that names every partition and every key where it has
// a list of them, and keys[1] where it has one.
func (f *fixture) sample(key kmsg.Key, version int16) kmsg.Request {
	req := key.Request()
	f.fill(reflect.ValueOf(req).Elem(), "", 1)
	req.SetVersion(version)
	if fetch, ok := req.(*kmsg.OffsetFetchRequest); ok && version < 8 {
		fetch.Groups = nil
	}
	return req
}

var (
	keyFields = []string{"Group", "GroupID", "Groups", "GroupIDs", "TransactionalID", "TransactionalIDs", "CoordinatorKey", "CoordinatorKeys", "Key"}
	leftEmpty = []string{"ReplicaAssignment", "Assignment", "Configs", "ConfigNames", "Cursor", "StatesFilter", "TypesFilter", "StateFilters", "Topology", "UnknownTags"}
)

func (f *fixture) fill(v reflect.Value, name string, position int) {
	switch {
	case slices.Contains(leftEmpty, name):
	case v.Kind() == reflect.Struct:
		v.Addr().Interface().(interface{ Default() }).Default()
		for field, value := range v.Fields() {
			f.fill(value, field.Name, position)
		}
	case v.Kind() == reflect.Slice && (name == "Partitions" || slices.Contains(keyFields, name)):
		v.Set(reflect.MakeSlice(v.Type(), 3, 3))
		for i := range 3 {
			f.fill(v.Index(i), name, i)
		}
	case v.Kind() == reflect.Slice && (v.Type().Elem().Kind() == reflect.Struct || name == "TopicNames"):
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		f.fill(v.Index(0), name, position)
	case name == "Partition" || name == "Partitions":
		v.SetInt(int64(position))
	case slices.Contains(keyFields, name):
		setString(v, f.keys[position])
	case name == "Topic" || name == "TopicNames" || name == "ResourceName":
		setString(v, f.topic.Name)
	case name == "TopicID":
		v.Set(reflect.ValueOf(f.topic.ID))
	case name == "ResourceType":
		v.SetInt(int64(kmsg.ConfigResourceTypeTopic))
	case name == "EndpointType":
		v.SetInt(1)
	}
}

func setString(v reflect.Value, s string) {
	if v.Kind() == reflect.Pointer {
		v.Set(reflect.ValueOf(&s))
	} else {
		v.SetString(s)
	}
}

// leaves calls visit with each number and string in a message, and the name of its field.
func leaves(v reflect.Value, name string, visit func(name string, v reflect.Value)) {
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		if !v.IsNil() {
			leaves(v.Elem(), name, visit)
		}
	case reflect.Slice:
		for _, element := range v.Seq2() {
			leaves(element, name, visit)
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() {
				leaves(value, field.Name, visit)
			}
		}
	default:
		visit(name, v)
	}
}

// values returns what the fields with the given names hold, in order.
func values(message any, names ...string) (found []string) {
	leaves(reflect.ValueOf(message), "", func(name string, v reflect.Value) {
		if value := fmt.Sprint(v); slices.Contains(names, name) && value != "" {
			found = append(found, value)
		}
	})
	return found
}

// errorCodes returns the distinct codes in a response, other than zero.
func errorCodes(resp kmsg.Response) (codes []int16) {
	leaves(reflect.ValueOf(resp), "", func(name string, v reflect.Value) {
		if name == "ErrorCode" && v.Int() != 0 && !slices.Contains(codes, int16(v.Int())) {
			codes = append(codes, int16(v.Int()))
		}
	})
	return codes
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
