package api

import (
	"net"
	"reflect"
	"regexp"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Scrub removes from a response what could name a real broker although no field
// says so: tags that we cannot read, and error messages.
func Scrub(env *Env, resp kmsg.Response) { scrub(env, fields(resp)) }

var (
	tagsType    = reflect.TypeFor[kmsg.Tags]()
	messageType = reflect.TypeFor[*string]()
)

func scrub(env *Env, v reflect.Value) {
	for i := range v.NumField() {
		switch f := v.Field(i); {
		case f.Type() == tagsType:
			f.SetZero()
		case f.Type() == messageType:
			if !f.IsNil() {
				scrubMessage(env, v, v.Type().Field(i).Name)
			}
		case f.Kind() == reflect.Slice && f.Type().Elem().Kind() == reflect.Struct:
			for j := range f.Len() {
				scrub(env, f.Index(j))
			}
		case reflect.Indirect(f).Kind() == reflect.Struct:
			scrub(env, reflect.Indirect(f))
		}
	}
}

// scrubMessage replaces an error message that names a broker with the standard words for its code.
func scrubMessage(env *Env, v reflect.Value, name string) {
	prefix, isMessage := strings.CutSuffix(name, "ErrorMessage")
	if isMessage && namesBroker(env, v.FieldByName(name).Elem().String()) {
		var words *string
		if err := kerr.TypedErrorForCode(int16(v.FieldByName(prefix + "ErrorCode").Int())); err != nil {
			words = new(err.Description)
		}
		v.FieldByName(name).Set(reflect.ValueOf(words))
	}
}

// brokerID matches the ways in which brokers write ids: "broker 3",
// "nodeId=3", "Replicas [1, 2]", "ISR Set(1)".
var brokerID = regexp.MustCompile(`(?i)\b(broker|node|replica|controller|leader|voter|isr)s?[ ._]?(ids?)?(\W{1,4}(set|list))?\W{1,4}\d`)

func namesBroker(env *Env, message string) bool {
	return brokerID.MatchString(message) || namesHost(env, message)
}

func namesHost(env *Env, message string) bool {
	brokers := env.Topology.Snapshot().Brokers
	for i := range brokers {
		// A bare host can be a word such as "kafka", so it counts only in an
		// address or when it has a dot.
		host, _, _ := net.SplitHostPort(brokers[i].Address)
		if strings.Contains(message, brokers[i].Address) || strings.Contains(host, ".") && strings.Contains(message, host) {
			return true
		}
	}
	return false
}
