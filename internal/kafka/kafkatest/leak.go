package kafkatest

import (
	"bytes"
	"fmt"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// brokerField matches the names of the fields that can hold a broker's id or port.
var brokerField = regexp.MustCompile(`^(Port|ResourceName|Name|Value|ISR|LastKnownELR)$|(Node|Leader|Broker|Replica|Controller|Coordinator)(ID|s)?$`)

var brokerFields sync.Map // field name to whether it matches

// findRealBroker returns an error if a response gives a real broker away.
func findRealBroker(frame []byte, response kmsg.Response, orItsID bool) error {
	if bytes.Contains(frame, []byte(brokerDomain)) {
		return fmt.Errorf("%T v%d holds a real broker's host name", response, response.GetVersion())
	}
	if path := findRealID(reflect.ValueOf(response), false); path != "" && (orItsID || strings.HasSuffix(path, strconv.Itoa(brokerPort))) {
		return fmt.Errorf("%T v%d names a real broker: %s", response, response.GetVersion(), path)
	}
	return nil
}

func findRealID(v reflect.Value, suspect bool) (path string) {
	var number int64
	switch v.Kind() {
	case reflect.Pointer:
		return findRealID(v.Elem(), suspect)
	case reflect.Slice:
		for i := 0; i < v.Len() && path == "" && v.Type().Elem().Kind() != reflect.Uint8; i++ {
			path = findRealID(v.Index(i), suspect)
		}
		return path
	case reflect.Struct:
		for i := range v.NumField() {
			name := v.Type().Field(i).Name
			if path := findRealID(v.Field(i), isBrokerField(name)); path != "" {
				return "." + name + path
			}
		}
	case reflect.Int32:
		number = v.Int()
	case reflect.String:
		number, _ = strconv.ParseInt(v.String(), 10, 32)
	default:
	}
	const spareIDs = 50
	if suspect && (number == brokerPort || FirstBrokerID <= number && number < FirstBrokerID+spareIDs) {
		return fmt.Sprint(" = ", number)
	}
	return ""
}

func isBrokerField(name string) bool {
	matches, known := brokerFields.Load(name)
	if !known {
		matches = brokerField.MatchString(name)
		brokerFields.Store(name, matches)
	}
	return matches.(bool)
}
