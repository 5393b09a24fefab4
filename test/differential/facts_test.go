package differential

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// fact is one value in a response, whatever the order of its lists.
type fact struct {
	path, field, value string
	subject
}

// subject is the partition, group or transactional id that a fact is about.
type subject struct {
	partition int32
	key       string
}

func (f fact) String() string { return fmt.Sprintf("%s.%s = %s", f.path, f.field, f.value) }

// identity are the fields that tell the elements of a list apart.
var identity = strings.Fields(`Topic TopicID Partition Group GroupID TransactionalID Key ResourceType ResourceName Name User`)

func factsOf(resp kmsg.Response) (facts []fact) {
	collect(reflect.ValueOf(resp).Elem(), fact{path: kmsg.NameForKey(resp.Key())}, &facts)
	return facts
}

func collect(v reflect.Value, at fact, facts *[]fact) {
	for _, name := range identity {
		id := v.FieldByName(name)
		if !id.IsValid() {
			continue
		}
		at.path += "[" + show(id) + "]"
		switch name {
		case "Partition":
			at.partition = int32(id.Int())
		case "Group", "GroupID", "TransactionalID":
			at.key = id.String()
		}
	}
	for field, value := range v.Fields() {
		inner := at
		inner.path += "." + field.Name
		switch value = reflect.Indirect(value); {
		case slices.Contains(identity, field.Name), field.Name == "UnknownTags":
		case value.Kind() == reflect.Struct:
			collect(value, inner, facts)
		case value.Kind() == reflect.Slice && value.Type().Elem().Kind() == reflect.Struct:
			for _, element := range value.Seq2() {
				collect(element, inner, facts)
			}
		default:
			at.field, at.value = field.Name, show(value)
			*facts = append(*facts, at)
		}
	}
}

func show(v reflect.Value) string {
	switch v = reflect.Indirect(v); {
	case !v.IsValid():
		return "null"
	case v.Kind() == reflect.Array, v.Type() == reflect.TypeFor[[]byte]():
		return fmt.Sprintf("%x", v)
	default:
		return fmt.Sprint(v)
	}
}

// normalise applies the rewrites that docs/kafka-apis.md lists, to both sides,
// and returns the facts in order.
func normalise(facts []fact, names *strings.Replacer) (lines []string) {
	for _, f := range facts {
		f.path, f.value = names.Replace(f.path), names.Replace(f.value)
		// Brokers answer a repeated partition once or twice, depending on the API.
		// Culvert's own errors do not follow them in that.
		if !rewritten(&f) && (!f.unknown() || !slices.Contains(lines, f.String())) {
			lines = append(lines, f.String())
		}
	}
	slices.Sort(lines)
	return lines
}

// rewritten reduces a fact to what Culvert must keep of it, or reports that this is nothing.
func rewritten(f *fact) bool {
	switch {
	// Ids and addresses are virtual, but "none" stays and lists keep their length.
	case strings.Contains(f.path, ".Brokers"):
		return true
	case slices.Contains([]string{"NodeID", "Port", "Leader", "LeaderID", "ControllerID"}, f.field) && !strings.Contains(f.path, "CurrentLeader"):
		f.value = fmt.Sprint(f.value != "-1")
	case f.field == "Host":
		f.value = fmt.Sprint(f.value != "")
	case f.field == "Replicas", f.field == "ISR":
		f.value = fmt.Sprint(len(strings.Fields(f.value)))
	// Leader hints are virtual, or dropped.
	case strings.Contains(f.path, "CurrentLeader"):
		return true
	// The lookup's error comes before a broker's complaint about a repeated partition.
	case f.field == "ErrorCode" && f.value == "42" && strings.HasPrefix(f.path, "ListOffsets") && f.unknown():
		f.value = "3"
	}
	return false
}

// unknown reports whether a fact is about a partition that does not exist.
func (f *fact) unknown() bool {
	known := (strings.Contains(f.path, "[topic-") || strings.Contains(f.path, "[id-")) && f.partition >= 0 && f.partition < partitions
	return strings.Contains(f.path, ".Partitions[") && !known
}

// differences returns the lines that only one of two sorted lists has.
func differences(direct, proxied []string) (diff []string) {
	for len(direct) > 0 || len(proxied) > 0 {
		switch {
		case len(proxied) == 0 || len(direct) > 0 && direct[0] < proxied[0]:
			diff, direct = append(diff, fmt.Sprintf("direct:  %.200s", direct[0])), direct[1:]
		case len(direct) == 0 || proxied[0] < direct[0]:
			diff, proxied = append(diff, fmt.Sprintf("Culvert: %.200s", proxied[0])), proxied[1:]
		default:
			direct, proxied = direct[1:], proxied[1:]
		}
	}
	return diff
}
