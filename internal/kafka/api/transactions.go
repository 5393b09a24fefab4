package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var (
	toTransaction  = keyedBy("TransactionalID")
	noTransactions = refused(kerr.TransactionalIDAuthorizationFailed)
)

var (
	_ = define(kmsg.InitProducerID, rules{
		Max: 5, Route: Transaction, Layout: toTransaction, Down: noCoordinator, Write: true,
		Repeatable: when("without a transactional id", func(r *kmsg.InitProducerIDRequest) bool { return r.TransactionalID == nil }),
		ReadOnly: refusedIf(kerr.TransactionalIDAuthorizationFailed, "with a transactional id",
			func(r *kmsg.InitProducerIDRequest) bool { return r.TransactionalID != nil }),
		Refine: func(a Answer, _ int16) error {
			if a.Request.(*kmsg.InitProducerIDRequest).TransactionalID == nil {
				a.Response.(*kmsg.InitProducerIDResponse).ErrorCode = kerr.CoordinatorLoadInProgress.Code
			}
			return nil
		},
		Note: "Without a transactional id it goes to any broker, and fails with 14.",
	})
	_ = define(kmsg.AddPartitionsToTxn, rules{
		Max: 5, Route: Transaction, Down: noCoordinator, Write: true, Repeatable: always, ReadOnly: noTransactions,
		Layout: splitBy("transactional id", each("Transactions", "TransactionalID"), eachTopic, eachPartition).
			below(4, keyedBy("TransactionalID", eachTopic, eachPartition)),
	})
	_ = define(kmsg.AddOffsetsToTxn, rules{
		Max: 4, Route: Transaction, Layout: toTransaction, Down: noCoordinator, Write: true, Repeatable: always, ReadOnly: noTransactions,
	})
	_ = define(kmsg.TxnOffsetCommit, rules{
		Max: 6, Route: Group, Layout: keyedBy("Group", eachTopicOrID, eachPartition), Down: noCoordinator,
		Write: true, Repeatable: always, ReadOnly: noTransactions,
	})
	// As a barrier, it cannot overtake the records that it commits.
	_ = define(kmsg.EndTxn, rules{
		Max: 5, Route: Transaction, Layout: toTransaction, Down: noCoordinator, Write: true, Barrier: true, Repeatable: always, ReadOnly: noTransactions,
	})
	_ = define(kmsg.WriteTxnMarkers, rules{
		Max: 2, Route: Leader, Layout: splitBy("partition", each("Markers", "ProducerID"), eachTopic, eachPartition), Down: noLeaderEdit,
		Write: true, Barrier: true, Repeatable: never, ReadOnly: refused(kerr.ClusterAuthorizationFailed),
	})
	_ = define(kmsg.DescribeTransactions, rules{
		Max: 0, Route: Transaction, Layout: splitBy("transactional id", each("TransactionalIDs>TransactionStates", "TransactionalID")),
		Down: noCoordinator, Repeatable: always, ReadOnly: allowed,
	})
	_ = define(kmsg.ListTransactions, rules{Max: 2, Route: All, Down: noListing, Repeatable: always, ReadOnly: allowed})
)
