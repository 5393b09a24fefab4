package api

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var errNoMetadata = errors.New("no broker answers, and any answer to this request would be taken for a fact")

// hangUp is the Refine of an API whose errors a client takes for the cluster's state.
func hangUp(Answer, int16) error { return errNoMetadata }

const noAnswerNote = "With no broker in reach, the connection is closed."

var (
	_ = define(kmsg.Metadata, rules{
		Max: 13, Route: Any, Down: down(kerr.LeaderNotAvailable, nil), Repeatable: always, ReadOnly: allowed,
		Layout: whole(eachTopicOrID), Refine: hangUp,
		Note: noAnswerNote + " Read-only, it creates no topic.",
	})
	_ = define(kmsg.DescribeTopicPartitions, rules{
		Max: 0, Route: Any, Down: down(kerr.LeaderNotAvailable, nil), Repeatable: always, ReadOnly: allowed,
		Refine: hangUp, Note: noAnswerNote,
	})
	_ = define(kmsg.FindCoordinator, rules{
		Max: 6, Route: Any, Down: down(kerr.CoordinatorNotAvailable, nil), Repeatable: always, ReadOnly: allowed,
		Layout: whole(each("CoordinatorKeys>Coordinators", "Key")).below(4, whole()),
	})
	_ = define(kmsg.DescribeCluster, rules{Max: 2, Route: Any, Down: noAnswer, Repeatable: always, ReadOnly: allowed})
)
