package ledger

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/quotasync/quotasync/sync/wire"
)

// Metrics are a worker's Prometheus metrics. No label comes from a message.
type Metrics struct {
	registry prometheus.Registerer

	batches, notices prometheus.Counter
	reports          [wire.Refused + 1]prometheus.Counter
	scripts          *prometheus.HistogramVec
	errors           *prometheus.CounterVec
}

// NewMetrics registers the metrics of one worker.
func NewMetrics(registry prometheus.Registerer) *Metrics {
	f := promauto.With(registry)
	m := &Metrics{
		registry: registry,
		batches:  f.NewCounter(prometheus.CounterOpts{Name: "quotasync_ledger_batches_total", Help: "Batches answered, heartbeats included."}),
		notices:  f.NewCounter(prometheus.CounterOpts{Name: "quotasync_ledger_notices_total", Help: "Notices sent about buckets that run low."}),
		errors: f.NewCounterVec(prometheus.CounterOpts{
			Name: "quotasync_ledger_errors_total", Help: "Messages that were not answered in full, by cause.",
		}, []string{"cause"}),
		scripts: f.NewHistogramVec(prometheus.HistogramOpts{
			Name: "quotasync_ledger_script_duration_seconds", Help: "Time of a batch's calls to a Redis script, with the round trip.",
			Buckets: []float64{.00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2},
		}, []string{"script"}),
	}
	reports := f.NewCounterVec(prometheus.CounterOpts{
		Name: "quotasync_ledger_reports_total", Help: "Reports on buckets, by what became of them.",
	}, []string{"status"})
	for status, name := range [...]string{wire.Skipped: "skipped", wire.Settled: "settled", wire.Failed: "failed", wire.Refused: "refused"} {
		m.reports[status] = reports.WithLabelValues(name)
	}
	return m
}

// ObserveScript is the observer for [NewRedis].
func (m *Metrics) ObserveScript(script string, took time.Duration) {
	m.scripts.WithLabelValues(script).Observe(took.Seconds())
}

// watch adds the gauges that are read from a running worker.
func (m *Metrics) watch(w *Worker) {
	if m.registry != nil {
		m.registry.MustRegister(w.tally)
	}
	flag := func(name, help string, read func() bool) {
		promauto.With(m.registry).NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 {
			if read() {
				return 1
			}
			return 0
		})
	}
	flag("quotasync_ledger_nats_up", "1 while connected to NATS.", w.bus.Connected)
	flag("quotasync_ledger_redis_up", "1 if the latest call to Redis succeeded.", func() bool { return w.store.problem() == nil })
	flag("quotasync_ledger_standby", "1 while the worker leaves all work to the others.", func() bool { return w.standby() != nil })
	flag("quotasync_ledger_degraded", "1 while the worker can use only a part of Redis.", func() bool { return w.flaw() != nil })
	promauto.With(m.registry).NewGaugeFunc(prometheus.GaugeOpts{Name: "quotasync_ledger_queued_batches", Help: "Batches waiting for their turn."},
		func() float64 { return float64(w.batches.Waiting()) })
}
