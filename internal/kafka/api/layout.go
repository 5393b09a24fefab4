package api

import (
	"encoding/binary"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kbin"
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

// walk calls visit with each entry, which it then reuses for the next.
func (l *layout) walk(message any, s side, visit func(entry)) {
	if len(l.lists) > 0 {
		l.descend(fields(message), s, make(entry, len(l.lists)), 0, visit)
	}
}

func (l *layout) descend(parent reflect.Value, s side, path entry, depth int, visit func(entry)) {
	elements := member(parent, l.lists[depth].names[s])
	for i := range elements.Len() {
		path[depth] = elements.Index(i)
		if depth == len(path)-1 {
			visit(path)
		} else {
			l.descend(path[depth], s, path, depth+1, visit)
		}
	}
}

// entries returns those of a request or a response, all in one piece of memory.
func (l *layout) entries(message any, s side) []entry {
	count := 0
	l.walk(message, s, func(entry) { count++ })
	entries, elements := make([]entry, 0, count), make(entry, 0, count*len(l.lists))
	l.walk(message, s, func(e entry) {
		elements = append(elements, e...)
		entries = append(entries, slices.Clip(elements[len(elements)-len(e):]))
	})
	return entries
}

// field returns one field of an element's identity.
func field(element reflect.Value, name string) reflect.Value {
	if element.Kind() != reflect.Struct {
		return element
	}
	return member(element, name)
}

func (l list) appendIdentity(id []byte, element reflect.Value) []byte {
	for _, name := range l.identity {
		switch f := field(element, name); {
		case f.CanInt():
			id = binary.AppendVarint(id, f.Int())
		case f.Kind() == reflect.String:
			id = kbin.AppendCompactString(id, f.String())
		default:
			id = kbin.AppendCompactString(id, fmt.Sprint(f))
		}
	}
	return id
}

// appendIdentity appends what is equal for an entry of a request and the one that answers it.
func (l *layout) appendIdentity(id []byte, e entry) []byte {
	for depth, element := range e {
		id = l.lists[depth].appendIdentity(id, element)
	}
	return id
}

// fill replaces the lists of parent with copies of the given entries.
func (l *layout) fill(parent reflect.Value, s side, depth int, entries []entry) {
	if depth == len(l.lists) {
		return
	}
	elements := member(parent, l.lists[depth].names[s])
	if depth == len(l.lists)-1 {
		elements.Set(reflect.MakeSlice(elements.Type(), len(entries), len(entries)))
		for i, e := range entries {
			elements.Index(i).Set(e[depth])
		}
		return
	}
	groups := l.group(entries, s, depth)
	elements.Set(reflect.MakeSlice(elements.Type(), len(groups), len(groups)))
	for i, group := range groups {
		elements.Index(i).Set(group[0][depth])
		l.fill(elements.Index(i), s, depth+1, group)
	}
}

// group sorts entries by the element that holds them at a depth. A request keeps
// its own grouping, and a response has each topic once.
func (l *layout) group(entries []entry, s side, depth int) (groups [][]entry) {
	index := map[string]int{}
	var key []byte
	for len(entries) > 0 {
		holder, run := entries[0][depth], 1
		for run < len(entries) && entries[run][depth].UnsafeAddr() == holder.UnsafeAddr() {
			run++
		}
		if s == asked {
			key = binary.AppendUvarint(key[:0], uint64(holder.UnsafeAddr()))
		} else {
			key = l.lists[depth].appendIdentity(key[:0], holder)
		}
		if i, known := index[string(key)]; known {
			groups[i] = append(groups[i], entries[:run]...)
		} else {
			index[string(key)], groups = len(groups), append(groups, entries[:run:run])
		}
		entries = entries[run:]
	}
	return groups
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
			assign(member(answer[depth], name), field(element, name))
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
	code := member(v, "ErrorCode")
	if !code.IsValid() {
		return
	}
	code.SetInt(int64(f.Code))
	if message := member(v, "ErrorMessage"); message.IsValid() && f.Message != "" {
		message.Set(reflect.ValueOf(&f.Message))
	}
	for _, name := range unknownNumbers {
		if number := member(v, name); number.IsValid() {
			number.SetInt(-1)
		}
	}
}

// errorCode returns the code of a response or of an element of one, or zero.
func errorCode(v reflect.Value) int16 {
	if code := member(v, "ErrorCode"); code.IsValid() {
		return int16(code.Int())
	}
	return 0
}
