package api

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/wire"
)

// layout tells how a request and its response correspond, in the names of
// kmsg's fields. That is all that splitting, merging and failing need to know,
// so they are written once, by reflection.
type layout struct {
	// key is the request's field that names its group or transactional id.
	key string
	// lists are the nested lists that the response answers entry by entry,
	// outermost first. Without any, it has just one error code.
	lists []list
	// unit is set when each entry has a destination of its own.
	unit string

	// older applies to the versions below since.
	older *layout
	since int16
}

// list is a list of the request and its counterpart in the response.
type list struct {
	names [2]string // by side
	// identity are the fields that both sides' elements share. Where the request
	// lists bare names or numbers, the first one holds those.
	identity []string
}

type side int

const (
	asked side = iota
	answered
)

// each describes a list. Its name is "Request>Response" where the two differ.
func each(name string, identity ...string) list {
	request, response, differ := strings.Cut(name, ">")
	if !differ {
		response = request
	}
	return list{[2]string{request, response}, identity}
}

var (
	eachTopic     = each("Topics", "Topic")
	eachTopicOrID = each("Topics", "Topic", "TopicID")
	eachPartition = each("Partitions", "Partition")

	byPartition = splitBy("partition", eachTopic, eachPartition)
)

// whole is the layout of a request that goes to one broker.
func whole(lists ...list) layout { return layout{lists: lists} }

// keyedBy is the layout of a request that goes to the coordinator of one key.
func keyedBy(key string, lists ...list) layout { return layout{key: key, lists: lists} }

// splitBy is the layout of a request whose entries each have their own broker.
func splitBy(unit string, lists ...list) layout { return layout{unit: unit, lists: lists} }

// below returns l with another layout for the versions below the given one.
func (l layout) below(version int16, older layout) layout {
	l.since, l.older = version, &older
	return l
}

func (l *layout) of(version int16) *layout {
	if version < l.since {
		return l.older.of(version)
	}
	return l
}

// entry is an element of the innermost list, after the elements that hold it.
type entry []reflect.Value

func (e entry) leaf() reflect.Value { return e[len(e)-1] }

func fields(message any) reflect.Value { return reflect.ValueOf(message).Elem() }

// walk calls visit with each entry until it returns false.
func (l *layout) walk(parent reflect.Value, s side, path entry, visit func(entry) bool) bool {
	if len(path) == len(l.lists) {
		return len(path) == 0 || visit(path)
	}
	elements := parent.FieldByName(l.lists[len(path)].names[s])
	for i := range elements.Len() {
		element := elements.Index(i)
		goOn := l.walk(element, s, append(slices.Clip(path), element), visit)
		if !goOn {
			return false
		}
	}
	return true
}

// asked returns the entries of a request.
func (l *layout) asked(req kmsg.Request) ([]entry, error) {
	var entries []entry
	complete := l.walk(fields(req), asked, nil, func(e entry) bool {
		entries = append(entries, e)
		return len(entries) <= wire.MaxPartitions
	})
	if !complete {
		return nil, fmt.Errorf("%v has more than %d entries", wire.APIOf(req), wire.MaxPartitions)
	}
	return entries, nil
}

// answered yields the entries of a response.
func (l *layout) answered(resp kmsg.Response) func(func(entry) bool) {
	return func(yield func(entry) bool) { l.walk(fields(resp), answered, nil, yield) }
}

// field returns one field of an element's identity.
func field(element reflect.Value, name string) reflect.Value {
	if element.Kind() != reflect.Struct {
		return element
	}
	return element.FieldByName(name)
}

func (l list) appendIdentity(id []byte, element reflect.Value) []byte {
	for _, name := range l.identity {
		switch f := field(element, name); {
		case f.CanInt():
			id = strconv.AppendInt(id, f.Int(), 10)
		case f.Kind() == reflect.String:
			id = strconv.AppendQuote(id, f.String())
		default:
			id = fmt.Append(id, f)
		}
		id = append(id, '/')
	}
	return id
}

// identity is equal for an entry of a request and the one that answers it.
func (l *layout) identity(e entry) string {
	var id []byte
	for depth, element := range e {
		id = l.lists[depth].appendIdentity(id, element)
	}
	return string(id)
}

// fill replaces the lists of parent with copies of the given entries. A request
// keeps its own grouping, and a response has each topic once.
func (l *layout) fill(parent reflect.Value, s side, depth int, entries []entry) {
	if depth == len(l.lists) {
		return
	}
	var groups [][]entry
	index := map[any]int{}
	for i, e := range entries {
		if depth == len(l.lists)-1 {
			groups = append(groups, entries[i:i+1])
			continue
		}
		var key any = e[depth].Addr().UnsafePointer()
		if s == answered {
			key = string(l.lists[depth].appendIdentity(nil, e[depth]))
		}
		if _, known := index[key]; !known {
			index[key], groups = len(groups), append(groups, nil)
		}
		groups[index[key]] = append(groups[index[key]], e)
	}
	elements := parent.FieldByName(l.lists[depth].names[s])
	elements.Set(reflect.MakeSlice(elements.Type(), len(groups), len(groups)))
	for i, group := range groups {
		elements.Index(i).Set(group[0][depth])
		l.fill(elements.Index(i), s, depth+1, group)
	}
}

// fail returns the entry of a response of this type that answers e with an error.
func (l *layout) fail(parent reflect.Type, e entry, f Failure) entry {
	answer := make(entry, len(e))
	for depth, element := range e {
		elements, _ := parent.FieldByName(l.lists[depth].names[answered])
		parent = elements.Type.Elem()
		blank := reflect.New(parent)
		blank.Interface().(interface{ Default() }).Default()
		answer[depth] = blank.Elem()
		for _, name := range l.lists[depth].identity {
			assign(answer[depth].FieldByName(name), field(element, name))
		}
	}
	f.mark(answer.leaf())
	return answer
}

// assign copies a field of a request to the like field of a response.
func assign(to, from reflect.Value) {
	switch {
	case from.CanConvert(to.Type()):
		to.Set(from.Convert(to.Type()))
	case to.Kind() == reflect.Slice:
		to.Set(reflect.MakeSlice(to.Type(), from.Len(), from.Len()))
		for i := range from.Len() {
			assign(to.Index(i), from.Index(i))
		}
	case from.Kind() == reflect.String:
		to.Set(reflect.ValueOf(new(from.String())))
	}
}

// unknownNumbers are the fields that are -1 beside an error.
var unknownNumbers = []string{"NodeID", "Port", "Offset", "LowWatermark", "NumPartitions", "ReplicationFactor"}

// mark puts the failure into a response, or an element of one, if it has a code.
func (f Failure) mark(v reflect.Value) {
	code := v.FieldByName("ErrorCode")
	if !code.IsValid() {
		return
	}
	code.SetInt(int64(f.Code))
	if message := v.FieldByName("ErrorMessage"); message.IsValid() && f.Message != "" {
		message.Set(reflect.ValueOf(&f.Message))
	}
	for _, name := range unknownNumbers {
		if number := v.FieldByName(name); number.IsValid() {
			number.SetInt(-1)
		}
	}
}

// errorCode returns the code of a response or of an element of one, or zero.
func errorCode(v reflect.Value) int16 {
	if code := v.FieldByName("ErrorCode"); code.IsValid() {
		return int16(code.Int())
	}
	return 0
}
