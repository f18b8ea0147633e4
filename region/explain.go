package region

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/valyala/fasthttp"

	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/region/door"
	"github.com/quotasync/quotasync/region/door/httpdoor"
	"github.com/quotasync/quotasync/region/observe/page"
)

// ExplainPath takes the body of /v1/check on the socket, spends nothing, and answers with an Explained.
const ExplainPath = "/v1/explain"

// Explained says what each rule makes of a request, or why that cannot be told.
type Explained struct {
	Rules []rules.Explanation `json:"rules"`
	Error string              `json:"error,omitempty"`
}

func (a *Agent) explain(body []byte) ([]rules.Explanation, error) {
	attributes, cost, err := httpdoor.ParseCheck(body)
	if err != nil {
		return nil, err
	}
	set, err := door.NewChecker(a.rules.Load, nil, nil).Validate(attributes, cost)
	if err != nil {
		return nil, err
	}
	all := append(set.Explain(attributes, cost), set.ExplainEnvoy(attributes, cost)...)
	for _, e := range all {
		if e.Tenant == nil {
			continue
		}
		if rate, enforced := a.engine.ShareOf(a.world.now(), []byte(e.Key), e.Tenant.Class); enforced {
			e.Tenant.Share = &rate
		}
	}
	return all, nil
}

func (a *Agent) serveExplain(request *fasthttp.Request, response *fasthttp.Response) {
	explanations, err := a.explain(request.Body())
	reply := Explained{Rules: explanations}
	if err != nil {
		reply.Error = err.Error()
		response.SetStatusCode(fasthttp.StatusBadRequest)
		if errors.Is(err, door.ErrNoRules) {
			response.SetStatusCode(fasthttp.StatusServiceUnavailable)
		}
	}
	response.Header.SetContentType("application/json")
	_ = json.NewEncoder(response.BodyWriter()).Encode(reply) // it writes to memory
}

// LookUp implements [page.Source].
func (a *Agent) LookUp(ctx context.Context, body []byte) ([]page.Finding, error) {
	explanations, err := a.explain(body)
	if err != nil {
		return nil, err
	}
	findings, byKey := make([]page.Finding, len(explanations)), map[string]*page.Finding{}
	var keys []string
	for i, e := range explanations {
		findings[i].Explanation = e
		if e.Key == "" {
			continue
		}
		keys, byKey[e.Key] = append(keys, e.Key), &findings[i]
		now := a.ledgerNow()
		if until := a.board.BannedUntil(now, []byte(e.Key)); until != 0 && e.Policy.Ban != nil {
			findings[i].BannedMS = (until - now).Duration().Milliseconds()
		}
	}
	for _, standing := range a.overview.BucketStates(ctx, keys) {
		if finding := byKey[standing.Key]; finding != nil {
			finding.Standings = append(finding.Standings, standing)
		}
	}
	return findings, nil
}
