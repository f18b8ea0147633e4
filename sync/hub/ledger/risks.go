package ledger

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/redis/go-redis/v9"

	"github.com/quotasync/quotasync/sync/bus"
)

// risksEvery is how often each primary's settings are read. They change with a failover, or by hand.
const risksEvery = 2 * time.Second

// The kinds of Risk.
const (
	riskEviction      = "eviction"
	riskNoPersistence = "no_persistence"
	riskUnchecked     = "unchecked"
)

// RiskKinds lists the names of the risks.
var RiskKinds = []string{riskEviction, riskNoPersistence, riskUnchecked}

// A Risk is a setting of a Redis primary that can lose the ledger's data.
type Risk struct {
	Kind    string `json:"risk"`
	Server  string `json:"server"`
	Message string `json:"message"`
	// Accepted means that the operator knows of it, and wants no alert.
	Accepted bool `json:"accepted,omitempty"`
}

// A Primary is what one says of itself. A managed service may leave any of it out.
type Primary struct {
	Server   string `json:"server"`
	Version  string `json:"version,omitempty"`
	Replicas *int   `json:"replicas,omitempty"`
	// Skew is that of its clock against the host's that asked.
	Skew *Skew `json:"skew,omitempty"`

	risks []Risk
}

// A RiskWatch logs each Risk when it appears, and keeps a list and a metric of those that stand.
type RiskWatch struct {
	client                redis.UniversalClient
	name                  string
	logger                *slog.Logger
	accepted              []string
	warnings, acceptances *prometheus.GaugeVec

	mu        sync.Mutex
	risks     []Risk
	primaries []Primary
}

// NewRiskWatch returns a watch that has yet to Run. name stands for a server that is not part of a cluster.
// accepted are among RiskKinds.
func NewRiskWatch(client redis.UniversalClient, name string, accepted []string, registry prometheus.Registerer, logger *slog.Logger) *RiskWatch {
	w := &RiskWatch{client: client, name: name, accepted: accepted, logger: logger}
	w.warnings = promauto.With(registry).NewGaugeVec(prometheus.GaugeOpts{
		Name: "quotasync_ledger_redis_warnings", Help: "Redis primaries that may evict, do not persist, or could not be checked, unless that risk is accepted.",
	}, []string{"risk"})
	w.acceptances = promauto.With(registry).NewGaugeVec(prometheus.GaugeOpts{
		Name: "quotasync_ledger_redis_accepted_risks", Help: "Redis primaries that have a risk which --redis-accept-risk names.",
	}, []string{"risk"})
	w.publish(nil)
	return w
}

// Risks returns those last found.
func (w *RiskWatch) Risks() []Risk {
	w.mu.Lock()
	defer w.mu.Unlock()
	return append([]Risk{}, w.risks...)
}

// Primaries returns them as they were last read.
func (w *RiskWatch) Primaries() []Primary {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.primaries)
}

// Run checks until ctx ends.
func (w *RiskWatch) Run(ctx context.Context) {
	for running := true; running; running = bus.Pause(ctx, risksEvery) {
		w.Refresh(ctx)
	}
}

// Refresh checks once. While a primary is away, the last findings stand.
func (w *RiskWatch) Refresh(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	primaries, err := AskPrimaries(ctx, w.client, w.name, readPrimary)
	if err == nil {
		w.publish(slices.SortedFunc(maps.Values(primaries), func(a, b Primary) int { return cmp.Compare(a.Server, b.Server) }))
	}
}

// readPrimary asks INFO, since managed services forbid CONFIG.
func readPrimary(ctx context.Context, primary redis.UniversalClient, server string) (p Primary, err error) {
	add := func(kind, format string, args ...any) {
		p.risks = append(p.risks, Risk{Kind: kind, Server: server, Message: fmt.Sprintf(format, args...)})
	}
	asked := time.Now()
	info := redis.NewInfoCmd(ctx, "info")
	err = primary.Process(ctx, info)
	if err != nil && !Forbidden(err) {
		return p, err
	}
	p.Server, p.Version = server, info.Item("Server", "redis_version")
	if micros, err := strconv.ParseInt(info.Item("Server", "server_time_usec"), 10, 64); err == nil {
		p.Skew = new(SkewOf(time.UnixMicro(micros), asked, time.Now()))
	}
	if replicas, err := strconv.Atoi(info.Item("Replication", "connected_slaves")); err == nil {
		p.Replicas = &replicas
	}
	policy, appendOnly := info.Item("Memory", "maxmemory_policy"), info.Item("Persistence", "aof_enabled")
	if policy != "" && policy != "noeviction" {
		add(riskEviction, "Redis may evict keys (%s), which resets limits and loses usage; set maxmemory-policy noeviction", policy)
	}
	if appendOnly == "0" {
		add(riskNoPersistence, "Redis does not persist each write, so a restart loses usage since its last snapshot, if any; set appendonly yes")
	}
	if policy == "" || appendOnly == "" {
		add(riskUnchecked, "Redis does not say whether it evicts and persists; allow INFO, or check maxmemory-policy and appendonly by hand")
	}
	return p, nil
}

func (w *RiskWatch) publish(primaries []Primary) {
	var risks []Risk
	for _, p := range primaries {
		risks = append(risks, p.risks...)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	open, accepted := map[string]float64{}, map[string]float64{}
	for i := range risks {
		risk, counts, level := &risks[i], open, slog.LevelWarn
		if slices.Contains(w.accepted, risk.Kind) {
			risk.Accepted, counts, level = true, accepted, slog.LevelInfo
		}
		counts[risk.Kind]++
		if !slices.Contains(w.risks, *risk) {
			w.logger.Log(context.Background(), level, risk.Message, "risk", risk.Kind, "server", risk.Server, "accepted", risk.Accepted)
		}
	}
	for _, kind := range RiskKinds {
		w.warnings.WithLabelValues(kind).Set(open[kind])
		w.acceptances.WithLabelValues(kind).Set(accepted[kind])
	}
	w.risks, w.primaries = risks, primaries
}
