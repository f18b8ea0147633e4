package region

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/region/cluster/transport"
	"github.com/quotasync/quotasync/region/state/journal"
	"github.com/quotasync/quotasync/sync/admin"
	"github.com/quotasync/quotasync/sync/audit"
	"github.com/quotasync/quotasync/sync/hub/usage"
	"github.com/quotasync/quotasync/sync/uplink"
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("quotasync_"+name, help, labels, nil)
}

func (a *Agent) newRegistry() *prometheus.Registry {
	registry := admin.NewRegistry()
	registry.MustRegister(a.keys, a.config.NATS.Tally, prometheus.CollectorFunc(a.collect))
	return registry
}

// collect reads each part's own counts when Prometheus asks. A part that is turned off shows zeros.
func (a *Agent) collect(out chan<- prometheus.Metric) {
	s := scrape(out)
	status := a.Status()
	out <- prometheus.MustNewConstMetric(describe("agent_info", "The agent's identity. Always 1.", "region", "name", "version"),
		prometheus.GaugeValue, 1, a.self.Region, a.self.Name, a.config.Version)
	out <- prometheus.MustNewConstMetric(describe("rules_info", "The version of the rules in force. Always 1.", "version"),
		prometheus.GaugeValue, 1, status.Rules.Version)
	s.flag("ready", "Whether the agent has rules and serves its socket.", status.Ready)
	s.gauge("degraded", "Reasons for attention that the status lists.", len(status.Degraded))

	s.gauge("members", "Live agents in the gossip pool, this one included.", len(status.Members))
	s.gauge("outsiders", "Agents of this region that are not in its gossip pool.", len(status.outsiders))
	s.counter("rules_reloads_total", "Rule sets put in force, the first included.", a.rulesLoaded.Load())
	s.counter("rules_reload_errors_total", "Rule sets refused.", a.rulesRefusals.Load())
	s.flag("rules_stale", "Whether the latest rules were refused, so that an older set is in force.", status.Rules.Error != "")
	s.flag("xds_disconnected", "Whether the agent has --xds, and no stream that brings it rules.", status.XDS != nil && !status.XDS.Connected)

	doors := a.doors.Stats()
	s.gauge("connections", "Open connections of clients.", doors.Open)
	s.counter("connections_evicted_total", "Connections closed or turned away at a bound.", int64(doors.Evicted))
	s.counter("connections_timed_out_total", "Connections closed as idle or slow.", int64(doors.TimedOut))
	s.counter("listen_handshake_errors_total", "TLS handshakes on --listen that failed.", int64(doors.FailedHandshakes))
	s.flag("listen_tls_stale", "Whether a TLS file of --listen is refused, so that an older one is in force.", a.tls.stale())

	a.metrics.collect(s)
	a.collectEngine(s)
	a.collectLinks(s)
	a.collectAdmission(s)
	a.collectAudit(s)
}

func (a *Agent) collectEngine(s scrape) {
	stats := a.stats()
	s.gauge("keys", "Buckets that are decided here.", stats.Keys)
	byRule := describe("rule_keys", "Those buckets by rule, removed rules included.", "rule")
	for rule, keys := range a.engine.KeysByRule() {
		s <- prometheus.MustNewConstMetric(byRule, prometheus.GaugeValue, float64(keys), strings.ToValidUTF8(rule, "?"))
	}
	s.gauge("max_keys", "The bound on buckets that are decided here.", a.config.MaxKeys)
	s.counter("evictions_total", "Buckets dropped from memory.", stats.Evictions)
	s.counter("overflows_total", "Claims of new keys that found no room for their rule in the table.", stats.Overflows)
	s.gauge("debt_buckets", "Buckets that the ledger last showed spent beyond their limit.", stats.Debts)
	s.gauge("waiters", "Requests that wait in line, for a peer or for the ledger.", stats.Waiters)

	s.gauge("holds", "Open holds whose id has its home here.", stats.Holds)
	s.gauge("ids", "Ids that are kept here: of open holds, and of calls that ended in the last 10 min.", stats.IDs)
	s.counter("holds_expired_total", "Holds that were neither committed nor released in time.", stats.ExpiredHolds)
	s.counter("ids_forgotten_total", "Ids that were dropped early for lack of room.", stats.ForgottenIDs)

	s.gauge("fair_buckets", "Buckets with fair that are running low, so that their tenants are counted. At most 1,024.", stats.FairBuckets)
	s.gauge("fair_tenants", "Tenants that are told apart in those buckets. At most 131,072.", stats.FairTenants)

	s.flag("ledger_connected", "Whether the ledger answers. Always 1 for an agent without NATS.", ledgerState(stats) != uplink.Unreachable)
	s.seconds("ledger_round_trip_seconds", "Smoothed time from a flush to its reply.", stats.RoundTrip)
	s.seconds("flush_lag_seconds", "Age of the latest batch that the ledger answered.", stats.FlushLag)
	s.gauge("flush_backlog", "Buckets that wait to be reported.", stats.Backlog)
	s.counter("flushes_total", "Batches for the ledger, heartbeats included.", stats.Flushes)
	s.counter("flush_errors_total", "Batches that failed or got no reply in time.", stats.FlushErrors)
	s.counter("reports_total", "Reports of single buckets in those batches.", stats.Reports)
	s.counter("report_errors_total", "Reports that the ledger could not settle.", stats.FailedReports)
	s.counter("reports_refused_total", "Reports of new buckets whose rule had no room in Redis.", stats.RefusedReports)
	s.counter("restores_total", "Times that the ledger was found to have lost data.", stats.Restores)

	s.gauge("loans", "Buckets in use here whose home is another agent.", stats.Remotes)
	s.counter("peer_asks_total", "Local leases asked of other agents, and requests that waited for a recall.", stats.Asks)
	s.counter("peer_recalls_total", "Times that other agents were told to ask for a bucket that is low, renewals and restored buckets included.", stats.Recalls)
	s.seconds("peer_timeout_seconds", "How long a home may now be silent before its buckets fail over.", stats.PeerTimeout)
	s.counter("peer_pass_overs_total", "Times that a slow or dead home was passed over.", stats.Failovers)
	s.counter("handovers_total", "Buckets handed to a new home.", stats.Handovers)
}

func (a *Agent) collectLinks(s scrape) {
	var dropped int64
	conn := a.world.ledger.Load()
	if conn != nil {
		dropped = conn.Dropped()
	}
	s.flag("nats_connected", "Whether there is a connection to NATS.", conn != nil && conn.Connected())
	s.counter("nats_dropped_batches_total", "Batches that could not be sent.", dropped)

	s.counter("gossip_refusals_total", "Gossip that had a wrong key or could not be read.", a.gossipRefusals.Load())
	var peers transport.Stats
	if transport := a.world.peers.Load(); transport != nil {
		peers = transport.Stats()
	}
	s.gauge("peer_connections", "Open connections to other agents.", peers.Open)
	s.counter("peer_connection_errors_total", "Connections to other agents that ended or were refused.", peers.Broken)
	s.counter("peer_refusals_total", "Connections to the peer port that were turned away.", peers.Refused)
	s.counter("peer_bad_messages_total", "Messages from other agents that could not be read.", peers.BadMessages)

	var disk journal.Stats
	if a.journal != nil {
		disk = a.journal.Stats()
	}
	s.gauge("journal_bytes", "Size of the usage journal.", int(disk.Bytes))
	s.counter("journal_write_errors_total", "Writes of the usage journal that failed.", disk.WriteErrors)
}

func (a *Agent) collectAdmission(s scrape) {
	var metered usage.Stats
	if a.usage != nil {
		metered = a.usage.Stats()
	}
	s.gauge("bans", "Buckets that are banned.", a.board.Bans())
	s.gauge("usage_backlog", "Metered totals and ids that the ledger has not acknowledged.", metered.Backlog)
	s.counter("usage_overflows_total", "Metered charges whose rule had no room for their bucket, in the agent or in Redis.", metered.Overflows)
	s.counter("usage_unjudged_total", "Ids that were billed without the ledger's guard against repeats.", metered.Unjudged)
}

func (a *Agent) collectAudit(s scrape) {
	var trail audit.Stats
	if log := a.auditor.log.Load(); log != nil {
		trail = log.Stats()
	}
	s.counter("audit_stored_total", "Decisions that JetStream has stored in the audit trail.", trail.Stored)
	s.counter("audit_dropped_total", "Decisions that the audit trail had no room for, and records as gaps.", trail.Dropped)
	s.gauge("audit_backlog_bytes", "Compressed decisions that wait for JetStream.", int(trail.BacklogBytes))
	s.counter("audit_send_failures_total", "Attempts to store a batch that JetStream refused or did not confirm.", trail.Failures)
}

// A scrape sends metrics that have no labels.
type scrape chan<- prometheus.Metric

func (s scrape) send(name, help string, kind prometheus.ValueType, value float64) {
	s <- prometheus.MustNewConstMetric(describe(name, help), kind, value)
}

func (s scrape) counter(name, help string, n int64) {
	s.send(name, help, prometheus.CounterValue, float64(n))
}

func (s scrape) gauge(name, help string, n int) {
	s.send(name, help, prometheus.GaugeValue, float64(n))
}

func (s scrape) seconds(name, help string, span bucket.Micros) {
	s.send(name, help, prometheus.GaugeValue, span.Duration().Seconds())
}

func (s scrape) flag(name, help string, on bool) {
	n := 0
	if on {
		n = 1
	}
	s.gauge(name, help, n)
}
