package controllers

import (
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tidewire/tidewire/api/v1alpha1"
	"github.com/tidewire/tidewire/internal/status"
)

const undeliverableShownFor = 10 * time.Minute

// warnings returns the conditions that do not affect Ready. Messages hold no running counts or ages,
// so that they stay the same while the cause does.
func warnings(relays []relay) []metav1.Condition {
	var reports []*status.Report
	for _, r := range relays {
		if r.polling() {
			reports = append(reports, r.report)
		}
	}
	var conditions []metav1.Condition
	check := func(conditionType string, find func(*status.Report) *cause) {
		if found := first(reports, find); found != nil {
			conditions = append(conditions, condition(conditionType, metav1.ConditionTrue, found))
		}
	}
	check(v1alpha1.PublisherOpen, openPublisher)
	check(v1alpha1.RowsUndeliverable, undeliverableRows)
	check(v1alpha1.ConsumerLagging, laggingConsumer)
	check(v1alpha1.InitializerMissing, missingInitializer)
	check(v1alpha1.UpkeepFailing, failingUpkeep)
	return conditions
}

func openPublisher(report *status.Report) *cause {
	if len(report.Log.Publishers) == 0 {
		return nil
	}
	publisher := report.Log.Publishers[0]
	holder := fmt.Sprintf("backend %d (user %q, application %q)", publisher.PID, publisher.User, publisher.Application)
	if publisher.PID == 0 {
		holder = fmt.Sprintf("prepared transaction %q", publisher.Prepared)
	}
	return wait.because(v1alpha1.ReasonLongTransaction,
		"%s has been publishing for longer than lateCommitWindow; only its own messages wait, until it commits or rolls back", holder)
}

func undeliverableRows(report *status.Report) *cause {
	for _, cause := range slices.Sorted(maps.Keys(report.Undeliverable)) {
		if rows := report.Undeliverable[cause]; time.Since(rows.LastAt) < undeliverableShownFor {
			return wait.because(v1alpha1.ReasonRowsSkipped, "rows were skipped (%s), most recently id %d; correct their publisher", cause, rows.LastID)
		}
	}
	return nil
}

func laggingConsumer(report *status.Report) *cause {
	return first(report.Log.Consumers, func(consumer status.Consumer) *cause {
		switch {
		case !consumer.Valid:
			return stall.because(v1alpha1.ReasonCursorInvalid, "the cursor of consumer %q no longer belongs to the log; drop it and start again", consumer.Name)
		case consumer.HoldsRetention:
			return wait.because(v1alpha1.ReasonConsumerBehind, "consumer %q keeps expired messages from being deleted; run it or drop it", consumer.Name)
		case consumer.Lagging():
			return wait.because(v1alpha1.ReasonConsumerBehind, "consumer %q is over %v behind; run it or drop it", consumer.Name, status.MaxConsumerLag)
		}
		return nil
	})
}

func missingInitializer(report *status.Report) *cause {
	if report.Rails == nil || !report.Rails.InitializerMissing {
		return nil
	}
	return wait.because(v1alpha1.ReasonStreamsInRails, "%s", status.WithoutInitializer)
}

func failingUpkeep(report *status.Report) *cause {
	if report.Log.UpkeepError == "" {
		return nil
	}
	return wait.because(v1alpha1.ReasonTrimFailed, "expired messages are not being deleted: %s", report.Log.UpkeepError)
}
